"""Two stripes that copy the same weights: the case that broke TVM's own pass."""

import numpy as np
import pytest
import tvm
from tvm import tirx
from tvm.script import ir as I  # noqa: N812
from tvm.script import tirx as T  # noqa: N812

from npu_encode.npu.operations import Convolution, Copy
from npu_encode.passes import EncodeConstants, encode_constants
from npu_encode.vela import compressor
from tests.support.handwritten import bytes_read, program_of, random_records
from tests.support.programs import U55_AND_U65
from tests.support.vela import vela_streams

WEIGHTS = (np.arange(256) % 255).astype(np.int8).reshape(8, 1, 1, 32)
CONSTANTS = {1: WEIGHTS, 2: random_records(8)}


def stripes(count):
    @I.ir_module
    class Module:
        @T.prim_func(s_tir=True)
        def main(
            image: T.Buffer((1, 16, 8 * count, 32), "int8"),
            weights: T.Buffer((256,), "int8"),
            scales: T.Buffer((80,), "uint8"),
            result: T.Buffer((1, 16, 8 * count, 8), "int8"),
        ):
            ifm = T.decl_buffer((4096 * count,), "int8", data=image.data)
            ofm = T.decl_buffer((1024 * count,), "int8", data=result.data)
            near_weights = T.alloc_buffer((256,), "int8")
            near_scales = T.alloc_buffer((80,), "uint8")
            for stripe in range(count):
                column = stripe * 8
                T.call_extern("handle", "ethosu_copy", weights[0], 256, near_weights[0])
                T.call_extern("handle", "ethosu_copy", scales[0], 80, near_scales[0])
                T.call_extern(
                    "handle", "ethosu_conv2d",
                    "int8", 16, 8, 32, 16, 0, 8, ifm[column * 32], 0, 0, 0, 0.5, 10, "NHWC", 256 * count, 32, 1,
                    "int8", 16, 8, 8, 16, 0, 8, ofm[column * 8], 0, 0, 0, 0.25, 14, "NHWC", 64 * count, 8, 1,
                    1, 1, 1, 1, 1, 1,
                    near_weights[0], 256, T.int8(-1), T.int8(-1), 12,
                    near_scales[0], 80, T.int8(-1), T.int8(-1),
                    0, 0, 0, 0, "NONE", 0, 0, "TFL", "NONE", 0, 0, 0,
                )  # fmt: skip

    return Module


@pytest.mark.parametrize(
    ("accelerator", "lengths"),
    [
        ("ethos-u55-128", {"weights": 304, "scales": 80}),
        ("ethos-u65-512", {"weights": 192, "weights1": 176, "scales": 48, "scales1": 48}),
    ],
)
def test_both_stripes_refer_to_one_weight_stream_and_one_scale_stream(accelerator, lengths):
    mod, const_dict = encode_constants(stripes(2), CONSTANTS, accelerator)
    program = program_of(mod, const_dict)
    totals = [
        sum(length for name, length in lengths.items() if name.startswith(kind)) for kind in ("weights", "scales")
    ]
    assert [len(array) for array in const_dict.values()] == totals
    assert [{name: len(data) for name, data in seen.items()} for seen in bytes_read(program)] == [lengths] * 2
    copies = [operation for operation in program.operations if isinstance(operation, Copy)]
    assert copies[:2] == copies[2:]
    assert [copy.length for copy in copies[:2]] == [copy.destination.buffer.size_bytes for copy in copies[:2]] == totals
    assert [op.ifm.tiles[0].offset for op in program.operations if isinstance(op, Convolution)] == [0, 256]


@pytest.mark.parametrize("accelerator", U55_AND_U65)
def test_the_streams_are_those_of_velas_api(accelerator):
    program = program_of(*encode_constants(stripes(2), CONSTANTS, accelerator))
    expected = vela_streams(WEIGHTS.astype(np.int16) - 12, accelerator, program.operations[2].block.depth)
    for seen in bytes_read(program):
        assert [seen[name] for name in ("weights", "weights1") if name in seen] == expected
        for core, name in enumerate(("scales", "scales1")[: len(expected)]):
            assert seen[name].rstrip(b"\0") == CONSTANTS[2][core :: len(expected)].tobytes()


def test_a_thousand_stripes_run_the_compressor_once(monkeypatch):
    runs, compress = [], compressor.compress
    monkeypatch.setattr(compressor, "compress", lambda weights: runs.append(weights) or compress(weights))
    mod, const_dict = encode_constants(stripes(1000), CONSTANTS, "ethos-u55-128")
    assert len(runs) == 1
    assert len(program_of(mod, const_dict).operations) == 3000


def test_the_result_is_well_formed_parses_back_and_is_a_fixed_point():
    mod, const_dict = encode_constants(stripes(2), CONSTANTS, "ethos-u65-512")
    assert tirx.analysis.verify_well_formed(mod)
    tvm.ir.assert_structural_equal(mod, tvm.script.from_source(mod.script(show_meta=True)))
    again, same_dict = encode_constants(mod, const_dict, "ethos-u65-512")
    tvm.ir.assert_structural_equal(again, mod)
    np.testing.assert_equal(same_dict, const_dict)


def test_the_arguments_are_left_untouched():
    mod, const_dict = stripes(2), {index: array.copy() for index, array in CONSTANTS.items()}
    encode_constants(mod, const_dict, "ethos-u55-128")
    tvm.ir.assert_structural_equal(mod, stripes(2))
    np.testing.assert_equal(const_dict, CONSTANTS)


def test_it_composes_in_a_sequential_and_obeys_the_pass_context():
    @tvm.instrument.pass_instrument
    class Recorder:
        def __init__(self):
            self.names = []

        def run_before_pass(self, _module, info):
            self.names.append(info.name)

    mod = stripes(2)
    mod["main"] = mod["main"].with_attr(
        "ethosu.constants", {str(n): tvm.runtime.tensor(a) for n, a in CONSTANTS.items()}
    )
    mod["main"] = mod["main"].with_attr("mine", "kept")
    mod["other"] = tirx.PrimFunc([], tirx.Evaluate(0))
    pipeline = tvm.transform.Sequential([tirx.transform.RemoveNoOp(), EncodeConstants("ethos-u55-128")])
    recorder = Recorder()
    with tvm.transform.PassContext(instruments=[recorder]):
        result = pipeline(mod)
    assert recorder.names[-1] == "EncodeConstants"
    assert [tensor.shape for tensor in result["main"].attrs["ethosu.constants"].values()] == [(304,), (80,)]
    assert result["main"].attrs["mine"] == "kept"
    tvm.ir.assert_structural_equal(result["other"], mod["other"])
    with tvm.transform.PassContext(disabled_pass=["EncodeConstants"]):
        assert len(pipeline(mod)["main"].attrs["ethosu.constants"]["1"].shape) == 4

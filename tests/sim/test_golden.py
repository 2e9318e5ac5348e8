"""Published inputs and outputs, and public models against LiteRT 1.2.0 and TFLite Micro."""

from types import SimpleNamespace

import pytest

import npu_encode
from npu_encode.constants.encode import encode_programs
from npu_encode.constants.link import link_constants
from npu_encode.containers.container import NpuCall, caller_region
from npu_encode.containers.detect import open_model
from npu_encode.containers.payload import Payload
from npu_encode.npu.accelerators import ACCELERATORS
from npu_encode.npu.memory import encoded_constant
from npu_encode.sim.device import Memory
from npu_encode.sim.simulator import Simulator
from tests.support.builds import BUILDS, cases, in_ci_if
from tests.support.oracles import largest_error, old_litert, seeded_runs, simulated, tflite_micro
from tests.support.paths import shared, shared_files
from tests.support.programs import write_stream

SMALL_SETS = ("kws_cnn_small", "kws_dnn", "zoo_kws")


@pytest.mark.parametrize(
    ("name", "is_compiled_again"),
    [
        in_ci_if(not again or any(part in name for part in SMALL_SETS), name, again)
        for name in shared_files("golden/*/model.tflite")
        for again in (False, True)
    ],
)
def test_golden_models_before_and_after_compile(name, is_compiled_again):
    model = shared(name)
    build = npu_encode.compile(model).data if is_compiled_again else model
    [output] = npu_encode.run(build, [model.with_name("input.bin")]).outputs
    assert output.values.tobytes() == model.with_name("expected.bin").read_bytes()


def test_the_golden_bare_stream_before_and_after_the_pass():
    files = SimpleNamespace(
        **{path.stem: path.read_bytes() for path in shared("golden/cp_raw_conv_u55-128").glob("*.bin")}
    )

    def call(commands, constants):
        regions = {
            0: encoded_constant("constants", constants, 0),
            1: caller_region(1, len(files.arena), [(1024, 1152)]),
        }
        return NpuCall("main", Payload(b"", commands, ACCELERATORS["ethos-u55-128"]), regions)

    before = call(files.cmd, files.weights)
    constants, [program] = link_constants(encode_programs([before.stream.program()]))
    for each in (before, call(write_stream(program), constants)):
        arena = Memory.undefined(len(files.arena))
        arena.store(0, files.input)
        Simulator().run(each, [{1: arena}])
        assert arena.content[1024:1152].tobytes() == files.expected


@pytest.mark.parametrize(("name", "build"), cases("models/source/*.tflite", *BUILDS))
def test_source_models_equal_the_reference(name, build):
    source = shared(name).read_bytes()
    model, runs = open_model(source), seeded_runs(source)
    has_lstm = any(operator.kind == "UNIDIRECTIONAL_SEQUENCE_LSTM" for operator in model.cpu_operators)
    # LiteRT refuses a bias that is quantised along an axis that it does not have.
    odd_axis = any(
        t.quantization and t.quantization.quantizedDimension >= max(len(t.shape), 1)
        for t in model.model.subgraphs[0].tensors
        if t.shape is not None
    )
    expected = (tflite_micro if has_lstm or odd_axis else old_litert)(source, runs)
    compiled = npu_encode.compile(source, **BUILDS[build]).data
    assert largest_error(simulated(compiled, runs), expected) == 0
    assert npu_encode.verify(source, compiled).equal


@pytest.mark.parametrize(("name", "_build"), cases("models/compiled/*.tflite", None))
def test_vendors_files_run_without_hazard_and_the_same_after_compile(name, _build):
    assert npu_encode.verify(shared(name), npu_encode.compile(shared(name)).data).equal

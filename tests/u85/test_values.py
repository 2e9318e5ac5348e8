"""Ethos-U85's results, against published outputs and LiteRT's reference kernels."""

from dataclasses import replace
from itertools import product

import pytest

import npu_encode
from npu_encode.containers.detect import open_model
from npu_encode.npu import operations as ops
from npu_encode.npu.chains import members
from npu_encode.sim.simulator import Simulator
from tests.support.builds import in_ci_if
from tests.support.graphs import EXACT_LAYERS, side_by_side
from tests.support.oracles import largest_error, old_litert, seeded_runs, simulated
from tests.support.paths import SHARED, shared, shared_files
from tests.support.u85_graphs import MODES, SIZES, options_of, single
from tests.support.vela import build

# A layer, a seed, and what Vela must have made of them, so that each operation is really tried.
LOWERINGS = [
    ("select", 0, "binary AND_NOT"),
    ("logic", 1, "unary NOT"),
    ("any", 2, "binary GREATER"),
    ("div", 3, "binary DIV"),
    ("wide_transpose", 1, "pooling PASS"),
    ("argmax", 4, "pooling ARGMAX_X"),
    ("reduce_min", 0, "pooling MIN"),
    ("gather", 1, "indexed copy"),
    ("gather", 3, "indexed copy"),
    ("gather_best", 2, "indexed copy"),
    ("scatter", 3, "indexed copy"),
    ("reverse_channels", 4, "reverse C"),
    ("any_resize", 0, "resize BILINEAR"),
    ("matmul", 1, "matrix product"),
    ("long_stride", 1, "start KEPT"),
    ("large_pool", 2, "pooling MAX"),
    ("chain", 3, "chain"),
    ("sparse", 4, "SPARSE"),
]


def features(data):
    found = set()
    for each in (each for call in open_model(data).calls for each in call.stream.operations):
        found |= {ops.kind_name(each), "chain" * bool(getattr(each, "chain", ()))}
        for kernel in members(each) if isinstance(each, ops.Kernel) else ():
            found |= {ops.kind_name(kernel), kernel.engine.weight_format.name}
            found |= {f"start {kernel.engine.start.name}", f"reverse {kernel.routing.reverse.name}"}
    return found


def golden():
    quick = ("kws", "rnnoise")
    return [in_ci_if(any(part in name for part in quick), name) for name in shared_files("golden/u85/*/model.tflite")]


@pytest.mark.parametrize("name", golden())
def test_golden_models_before_and_after_compile(name):
    model = shared(name)
    for each in (model, npu_encode.compile(model).data):
        outputs = npu_encode.run(each, sorted(model.parent.glob("input*.bin"))).outputs
        assert b"".join(output.values.tobytes() for output in outputs) == model.with_name("expected.bin").read_bytes()


@pytest.mark.parametrize(("layer", "seed", "feature"), LOWERINGS)
def test_what_only_this_family_can_do_equals_the_reference(layer, seed, feature):
    source = single(seed, "int8", layer)
    runs = seeded_runs(source, 2, seed)
    compiled = npu_encode.compile(source, accelerator_config=SIZES[seed % 5], placement=False).data
    assert feature in features(compiled)
    assert largest_error(simulated(compiled, runs), old_litert(source, runs)) == 0


@pytest.mark.parametrize("group", range(10))
def test_the_common_operators_on_every_size_and_memory_mode(group):
    dtype = ("int8", "int16")[group // 5]
    source = side_by_side(group, dtype, [name for name in EXACT_LAYERS[dtype][group % 5 :: 5] if name != "abs"])
    runs = seeded_runs(source, 2)
    compiled = npu_encode.compile(source, **options_of(SIZES[group % 5], MODES[group % 3])).data
    assert largest_error(simulated(compiled, runs), old_litert(source, runs)) == 0


def source_builds():
    """Every model in the usual build, and the small ones in all of them."""
    return [
        (name, size, mode)
        for name, size, mode in product(shared_files("models/source/*.tflite"), SIZES, MODES)
        if (size, mode) == (SIZES[1], MODES[0]) or ((SHARED / name).is_file() and (SHARED / name).stat().st_size < 1e5)
    ]


@pytest.mark.exhaustive
@pytest.mark.parametrize(("name", "size", "mode"), source_builds())
def test_source_models_equal_the_reference(name, size, mode):
    assert npu_encode.verify(shared(name), npu_encode.compile(shared(name), **options_of(size, mode)).data).equal


@pytest.mark.parametrize(
    ("layer", "change", "name"),
    [
        ("argmax", {"mode": ops.PoolingMode.ARGMAX_Y}, "pooling ARGMAX_Y"),
        ("any_resize", {"mode": ops.ResizeMode.REPLICATE}, "resize REPLICATE"),
        ("add", {"mode": ops.BinaryMode.LSR}, "binary LSR"),
        ("add", {"rounding": ops.Rounding.ASYMMETRIC}, "the rounding ASYMMETRIC"),
        ("conv", {"upscale": ops.Upscale.ZEROS}, "upscaling by ZEROS"),
    ],
)
def test_what_no_reference_confirms_is_refused_by_name(layer, change, name):
    stream = open_model(build(single(0, "int8", layer), "ethos-u85-256")).calls[0].stream
    steps = tuple(replace(each, **change) if isinstance(each, ops.Kernel) else each for each in stream.steps)
    with pytest.raises(npu_encode.InputError, match=f"cannot run {name} on ethos-u85-256.*--backend fvp"):
        Simulator().run(type("Call", (), {"name": "main", "stream": replace(stream, steps=steps)}), [{}])


def test_a_gather_that_vela_gets_wrong_becomes_plain_copies():
    source = single(0, "int8", "wide_batched_gather")
    result = npu_encode.compile(source, accelerator_config="ethos-u85-256")
    assert not result.cpu_operators and "Vela miscompiles GATHER" in result.notices[0]
    assert npu_encode.verify(source, result.data).equal

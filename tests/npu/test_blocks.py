"""Each family's rule for which blocks fit, against the blocks that Vela chose and against its allocator."""

from dataclasses import replace

import pytest
from ethosu.vela import architecture_allocator, architecture_features
from ethosu.vela.ethos_u55_regs.ethos_u55_regs import resampling_mode
from ethosu.vela.operation import Kernel as VelaKernel
from ethosu.vela.operation import NpuBlockType
from ethosu.vela.shape4d import Shape4D
from hypothesis import given, settings
from hypothesis import strategies as st

from npu_encode.containers.detect import open_model
from npu_encode.npu import operations as ops
from npu_encode.npu.accelerators import ACCELERATORS
from npu_encode.npu.blocks import is_fitted, reblocked
from npu_encode.npu.memory import Span
from tests.support.paths import MODELS, shared
from tests.support.programs import POOL, dense_map
from tests.support.vela import example

SHRAM_PARTS = [name for name, each in ACCELERATORS.items() if each.family_package == "u55"]


def kernels_of(model):
    return [step for call in model.calls for step in call.stream.steps if isinstance(step, ops.Kernel)]


def misfits(model):
    return [(ops.kind_name(k), k.block) for k in kernels_of(model) if not is_fitted(k, model.accelerator)]


@pytest.mark.parametrize("accelerator", ACCELERATORS)
@pytest.mark.parametrize("name", ["keyword", "mixed", "striped"])
def test_every_block_of_velas_fits(name, accelerator):
    assert not misfits(example(name, accelerator))


@pytest.mark.parametrize("folder", ["models/compiled", "models/compiled_u85", "fvp/builds", "fvp/u85/builds"])
def test_every_block_in_the_public_builds_fits(folder):
    paths = sorted(shared(folder).glob("*.tflite"))
    assert paths and not [(path.name, found) for path in paths if (found := misfits(open_model(path.read_bytes())))]


@pytest.mark.parametrize("accelerator", ["ethos-u55-128", "ethos-u85-128", "ethos-u85-256", "ethos-u85-2048"])
def test_a_block_far_larger_than_velas_or_off_the_grid_does_not_fit(accelerator):
    model = example("striped", accelerator)
    for kernel in kernels_of(model):
        assert not reblocked(kernel, ops.Block(32, 64, 128), model.accelerator)
        assert not reblocked(kernel, kernel.block._replace(depth=kernel.block.depth + 1), model.accelerator)


def test_a_layout_for_another_block_is_not_fitted():
    model = open_model((MODELS / "striped_vela.tflite").read_bytes())
    kernel = kernels_of(model)[0]
    assert not is_fitted(replace(kernel, shram=kernel.shram._replace(ifm_end=3)), model.accelerator)


@settings(max_examples=300)
@given(
    name=st.sampled_from(SHRAM_PARTS),
    block=st.tuples(st.integers(1, 6), st.integers(1, 6), st.integers(1, 8)),
    shape=st.tuples(st.sampled_from([1, 20]), st.integers(1, 40), st.integers(1, 70)),
    window=st.tuples(*[st.integers(1, 9)] * 2, *[st.integers(1, 3)] * 2, *[st.integers(1, 2)] * 2),
    dtype=st.sampled_from(["int8", "int16"]),
    kind=st.sampled_from([ops.Convolution, ops.Depthwise]),
    traversal=st.sampled_from(ops.Traversal),
    upscale=st.sampled_from(ops.Upscale),
    has_table=st.booleans(),
)
def test_shram_is_divided_as_velas_allocator_divides_it(
    name, block, shape, window, dtype, kind, traversal, upscale, has_table
):
    accelerator, block, fm = ACCELERATORS[name], ops.Block(2 * block[0], 2 * block[1], 8 * block[2]), dense_map
    kernel = kind(
        ifm=fm(0, shape, dtype=dtype),
        ofm=fm(0, shape, dtype=dtype),
        activation=ops.Activation(ops.Function.LUT if has_table else ops.Function.CLIP, 0, 0),
        weights=(Span(POOL, 0, 16),),
        window=ops.Window(*window),
        traversal=traversal,
        upscale=upscale,
    )
    theirs = architecture_allocator.try_block_config(
        architecture_features.Block(block.width, block.height, block.depth),
        architecture_features.create_default_arch(architecture_features.Accelerator(name)),
        NpuBlockType.ConvolutionMxN if kind is ops.Convolution else NpuBlockType.ConvolutionDepthWise,
        *(Shape4D(1, *shape), Shape4D(1, *shape), None, False, 8 * kernel.ifm.element_bytes),
        *(bool(traversal), VelaKernel(*window), 2 * has_table, True, resampling_mode(upscale)),
    )
    ours = reblocked(kernel, block, accelerator)
    assert (ours and ours.shram[:2]) == (theirs and (theirs.layout.ib_end, theirs.layout.ab_start))

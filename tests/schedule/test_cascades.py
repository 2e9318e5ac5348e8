"""Our own stripes and cascades: they are proved, keep to Vela's forms, and are undone when there is room."""

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import npu_encode
from npu_encode.containers.detect import open_model
from npu_encode.layers.rewrites.draft import Draft
from npu_encode.layers.rewrites.ordering import lower_the_peak
from npu_encode.npu import operations as ops
from npu_encode.npu.accelerators import ACCELERATORS
from npu_encode.npu.program import feature_maps
from npu_encode.schedule.memories import fast_memory
from tests.support import files
from tests.support.cascading import deep_network, proved_cascades
from tests.support.graphs import RandomNetwork
from tests.support.planning import kernels_of, recovered_from
from tests.support.tosa_graphs import random_tosa
from tests.support.vela import build

SHARED_SRAM = "--memory-mode=Shared_Sram"


def tiled_layouts(model):
    maps = (each for kernel in kernels_of(model) for each in feature_maps(kernel).values())
    return {each.layout for each in maps if each.tile_height_0 < each.height and each.tiles[0].buffer.region}


@settings(max_examples=16)
@given(
    seed=st.integers(0, 2**16),
    dtype=st.sampled_from(["int8", "int8", "int16"]),
    accelerator=st.sampled_from(list(ACCELERATORS)),
    flags=st.sampled_from([[SHARED_SRAM], [SHARED_SRAM, "--optimise=Size"], []]),
)
def test_every_cascade_is_proved_and_wraps_only_in_bricks(seed, dtype, accelerator, flags):
    source = deep_network(seed, dtype)
    assume((model := open_model(build(source, accelerator, *flags))).is_readable)
    theirs = tiled_layouts(model)
    for result in proved_cascades(source, accelerator, *flags):
        assert tiled_layouts(result) <= {ops.Layout.NHCWB16, *theirs}


def test_a_rolling_buffer_holds_both_ends_of_a_copy_within_one_tensor():
    """The graph joins a tensor with itself, and then slices that."""
    flags = "--config=Arm/vela.ini", "--system-config=Ethos_U85_SYS_DRAM_Mid", "--memory-mode=Dedicated_Sram"
    given = files.pte(build(random_tosa(89), "ethos-u85-128", *flags, "--output-format=raw"), True)
    assert npu_encode.verify(given, npu_encode.compile(given, sram_budget="200K").data).equal


def inverted_residuals():
    net = RandomNetwork(1)
    x = net.conv(net.input(1, 48, 32, 3), 16)
    for _ in range(3):
        x = net.add(x, net.conv(net.conv(net.conv(x, 96, (1, 1)), None), 16, (1, 1)))
    return net.serialise(net.conv(x, 8, stride=(2, 2)))


@pytest.mark.parametrize("accelerator", ["ethos-u55-128", "ethos-u85-256"])
def test_a_cascade_runs_through_a_residual_and_is_undone_again(accelerator):
    [least] = proved_cascades(source := inverted_residuals(), accelerator, SHARED_SRAM, shares=[0])
    assert least.sram_bytes < 2 * 48 * 32 * 16  # less than the two operands of one ADD
    [ours], [theirs] = (recovered_from(each) for each in (least, open_model(build(source, accelerator, SHARED_SRAM))))
    assert len(ours.whole.program.operations) <= len(theirs.striped.program.operations) + 1  # for a gather


def test_branches_run_in_the_order_that_keeps_least_alive():
    net = RandomNetwork(1)
    x = net.input(1, 16, 16, 16)
    source = net.serialise(net.add(*(net.conv(net.conv(x, 64, (1, 1)), 16) for _ in range(2))))
    model = open_model(build(source, "ethos-u55-128"))
    [recovered] = recovered_from(model)
    network, memory = recovered.striped, fast_memory(model.programs(), 1, None)
    draft = Draft(network, memory, 1)
    wide = [n for n, each in enumerate(draft.operations) if isinstance(each, ops.Kernel) and each.ofm.depth == 64]
    draft.operations.insert(wide[0] + 1, draft.operations.pop(wide[1]))
    crowded = draft.finished()
    lower_the_peak(draft := Draft(crowded, memory, 1))
    assert draft.finished().bytes_in_use.max() == network.bytes_in_use.max() < 0.8 * crowded.bytes_in_use.max()

import pytest
from hypothesis import given
from hypothesis import strategies as st

from npu_encode.npu import operations as ops
from npu_encode.npu.accelerators import ACCELERATORS
from npu_encode.npu.memory import TABLES
from npu_encode.npu.waits import Queue, Wait, with_waits
from npu_encode.proof.races import find_races
from tests.support.programs import ARENA, dma, pooling, stream_of
from tests.support.vela import example

LOOKUP = ops.Activation(ops.Function.LUT, -128, 127)


@pytest.mark.parametrize(
    ("accelerator", "steps"),
    [
        ("ethos-u55-128", [dma(0, 0), Wait(Queue.DMA, 0), pooling(0, 64)]),
        ("ethos-u55-128", [dma(0, 128), pooling(0, 64)]),
        ("ethos-u55-128", [dma(0, 0), Wait(Queue.DMA, 0), dma(0, 128), pooling(0, 64)]),
        ("ethos-u55-128", [dma(0, 128), pooling(0, 64), Wait(Queue.DMA, 0), dma(0, 256), pooling(128, 64)]),
        ("ethos-u65-256", [dma(0, 0), dma(0, 128), dma(0, 256), pooling(0, 64)]),
        ("ethos-u65-256", [dma(0, 0), dma(0, 128), Wait(Queue.DMA, 1), pooling(0, 64)]),
        ("ethos-u65-256", [dma(0, 0), Wait(Queue.DMA, 0), dma(0, 128, buffer=ARENA)]),
        ("ethos-u55-128", [pooling(0, 64), pooling(64, 128), Wait(Queue.KERNEL, 1), dma(0, 0)]),
        ("ethos-u55-128", [pooling(0, 64), pooling(64, 128), pooling(128, 192), dma(0, 0)]),
        ("ethos-u55-128", [pooling(0, 64), dma(0, 128, buffer=ARENA)]),
        (
            "ethos-u55-128",
            [pooling(0, 64), dma(0, 0, 256, to=TABLES), Wait(Queue.DMA, 0), pooling(0, 64, activation=LOOKUP)],
        ),
        ("ethos-u55-64", [pooling(0, 64), Wait(Queue.KERNEL, 0), dma(0, 0, 256, to=TABLES)]),
    ],
)
def test_exactly_the_needed_waits_are_derived(accelerator, steps):
    operations = [step for step in steps if not isinstance(step, Wait)]
    assert list(with_waits(operations, ACCELERATORS[accelerator])) == steps


PLACES = st.integers(0, 5).map(lambda number: 64 * number)


@given(st.lists(st.builds(dma, PLACES, PLACES) | st.builds(pooling, PLACES, PLACES), max_size=12))
def test_on_ethos_u55_a_wait_stands_between_a_copy_and_the_next_copy_or_a_kernel_that_reads_it(operations):
    stream, unawaited = stream_of(operations), []
    for step in stream.steps:
        if step == Wait(Queue.DMA, 0):
            unawaited = []
        elif isinstance(step, ops.Copy):
            assert not unawaited
            unawaited.append(step.destination.offset)
        elif isinstance(step, ops.Kernel):
            assert step.ifm.tiles[0].offset not in unawaited
    assert not list(find_races(stream))


@pytest.mark.parametrize(
    "flags", [["ethos-u55-128", "--optimise=Size"], ["ethos-u65-512"], ["ethos-u85-256", "--optimise=Size"]], ids=str
)
def test_velas_own_operations_get_velas_own_waits(flags):
    def outline(steps):
        return [step[:2] if isinstance(step, Wait) else type(step) for step in steps]

    stream = example("striped", *flags).calls[0].stream
    assert any(isinstance(step, Wait) for step in stream.steps)
    assert outline(with_waits(stream.operations, stream.accelerator)) == outline(stream.steps)

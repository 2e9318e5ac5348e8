import pytest

from npu_encode.npu import operations as ops
from npu_encode.npu.accelerators import ACCELERATORS
from npu_encode.npu.memory import TABLES
from npu_encode.npu.waits import Queue, Wait, with_waits
from tests.support.programs import ARENA, dma, pooling

LOOKUP = ops.Activation(ops.Function.LUT, -128, 127)


@pytest.mark.parametrize(
    ("accelerator", "steps"),
    [
        ("ethos-u55-128", [dma(0, 0), Wait(Queue.DMA, 0), pooling(0, 64)]),
        ("ethos-u55-128", [dma(0, 128), pooling(0, 64)]),
        ("ethos-u55-128", [dma(0, 0), dma(0, 128), pooling(0, 64)]),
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

"""The exact rewrites of layers, in the order in which they are tried."""

from collections.abc import Callable, Iterator
from functools import partial

from npu_encode.cycles.alone import FastMemory
from npu_encode.layers.draft import Draft
from npu_encode.layers.forwarding import drop_idle_copies, forward_copies, narrow_bricks, stage_slow_inputs
from npu_encode.layers.gates import batch_steps, fuse_gates

Rewrite = Callable[[Draft], None]
_SHARES = (1, 0.85, 0.7, 0.5, 0.3)  # of the free bytes, which no layout can use to the last


def rewrites_for(memory: FastMemory, room_bytes: int) -> Iterator[list[Rewrite]]:
    """Yields each rewrite in its forms, from the one that needs most SRAM. The first that fits is taken."""
    yield [drop_idle_copies]
    yield [narrow_bricks]
    yield [forward_copies]
    yield [fuse_gates]
    yield [partial(batch_steps, room_bytes=room_bytes, share=share) for share in _SHARES]
    yield [partial(stage_slow_inputs, memory=memory, room_bytes=room_bytes)]

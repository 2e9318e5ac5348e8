"""The exact rewrites of layers, in the order in which they are tried."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from npu_encode.layers.rewrites.averages import widen_global_averages
from npu_encode.layers.rewrites.channels import drop_dead_channels, order_channels
from npu_encode.layers.rewrites.constant_maps import broadcast_constants
from npu_encode.layers.rewrites.draft import Draft
from npu_encode.layers.rewrites.exchanging import exchange_axes
from npu_encode.layers.rewrites.forwarding import (
    align_rows,
    drop_idle_copies,
    forward_copies,
    narrow_bricks,
    stage_slow_inputs,
)
from npu_encode.layers.rewrites.gates import batch_steps, fuse_gates
from npu_encode.layers.rewrites.lanes import fill_lanes
from npu_encode.layers.rewrites.loops import join_loops
from npu_encode.layers.rewrites.maxima import split_maxima
from npu_encode.layers.rewrites.ordering import lower_the_peak
from npu_encode.layers.rewrites.transposes import speed_up_transposes

Change = Callable[[Draft], None]
_SHARES = (1, 0.85, 0.7, 0.5, 0.3)  # of the free bytes, which no layout can use to the last


class Rewrite(NamedTuple):
    """A change to which sums are formed. The search keeps it if it pays, and the summary names it."""

    title: str
    change: Change
    lets_tensors_roll: bool = True
    is_lowering: bool = False  # whether it may add a little to the file


_LANES, _TRANSPOSES = "idle MAC lanes filled", "transposes made faster"
# These only take commands and constants away, and the others rely on them.
ALWAYS: tuple[Change, ...] = drop_idle_copies, join_loops, broadcast_constants
# Of those with one title, the first that pays is kept.
OF_SUMS = (
    Rewrite(_TRANSPOSES, speed_up_transposes, lets_tensors_roll=False, is_lowering=True),
    Rewrite(_TRANSPOSES, partial(speed_up_transposes, may_stage=False), is_lowering=True),
    Rewrite("dead channels dropped", drop_dead_channels),
    Rewrite("channels ordered", order_channels),
    Rewrite("rows and columns exchanged", exchange_axes, lets_tensors_roll=False),
    Rewrite(_LANES, fill_lanes, lets_tensors_roll=False),
    Rewrite(_LANES, partial(fill_lanes, may_reshape=False)),
    Rewrite(_LANES, partial(fill_lanes, may_gather=False, may_reshape=False)),
    Rewrite("global averages widened", widen_global_averages),
    Rewrite("large maxima split", split_maxima),
)
# These only move or keep fewer bytes, or take fewer commands.
OF_MOVEMENT: tuple[Change, ...] = drop_idle_copies, narrow_bricks, forward_copies, fuse_gates, lower_the_peak
FOR_CASCADES: tuple[Change, ...] = *OF_MOVEMENT, align_rows


def with_rolling_tensors(rewrites: Sequence[Rewrite]) -> tuple[Rewrite, ...]:
    """Replaces each rewrite that may keep a tensor from rolling by the next of its title, or drops it."""
    others = {each.title: each for each in OF_SUMS[::-1] if each.lets_tensors_roll}
    return tuple(filter(None, (each if each.lets_tensors_roll else others.get(each.title) for each in rewrites)))


def within_room(room_bytes: int) -> Iterator[list[Change]]:
    """Yields each change of movement in its forms, from the one that needs most SRAM. The first that fits is taken."""
    yield from ([each] for each in OF_MOVEMENT)
    yield [partial(batch_steps, room_bytes=room_bytes, share=share) for share in _SHARES]
    yield [partial(stage_slow_inputs, room_bytes=room_bytes)]

"""The exact rewrites, in the order in which they are tried.

Each returns a rough guess at its gain, as shares of the flash and of the cycles added up, or 0 if it changed nothing.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from npu_encode.graph.channels import drop_dead_channels, order_channels
from npu_encode.graph.editing import Graph
from npu_encode.graph.lanes import fill_lanes
from npu_encode.graph.purpose import Purpose
from npu_encode.graph.softmax import tabulate_softmax


class Rewrite(NamedTuple):
    title: str
    apply: Callable[[Graph, Purpose], float]


# Of those with one title, the first that pays is kept.
REWRITES = (
    Rewrite("dead channels dropped", drop_dead_channels),
    Rewrite("channels ordered", order_channels),
    Rewrite("softmax as a table", tabulate_softmax),
    Rewrite("idle MAC lanes filled", fill_lanes),
    Rewrite("idle MAC lanes filled", partial(fill_lanes, may_gather=False)),
    Rewrite("idle MAC lanes filled", partial(fill_lanes, may_gather=False, may_repeat=False)),
)

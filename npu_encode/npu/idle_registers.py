"""Lets registers that a kernel does not use keep their last value, so that they need no command.

Each case has a precedent. Vela gives an axis of length 1 any stride, since it may be a slice of any tensor. Its
source says that NHWC ignores the channel stride. And TVM's backend left the height of an idle second tile at 0.
"""

from dataclasses import replace
from functools import lru_cache
from typing import Any

from npu_encode.npu.memory import ALIGNMENT
from npu_encode.npu.operations import BRICK_DEPTH, FeatureMap, Kernel, Layout
from npu_encode.npu.program import Program, input_maps

Geometry = tuple[Any, ...]  # a feature map's fields without its tiles


def reuse_idle_registers(program: Program, start: int = 0) -> Program:
    """Operations before `start` keep their own values."""
    last: dict[str, Geometry] = {}
    operations = list(program.operations)
    for index, kernel in enumerate(operations):
        if isinstance(kernel, Kernel):
            changes: dict[str, Any] = {}
            for operand, feature_map in (*input_maps(kernel).items(), ("ofm", kernel.ofm)):
                own = feature_map[:-1]
                last[operand] = _following(last.get(operand, own), own) if index >= start else own
                if last[operand] != own:
                    changes[operand] = FeatureMap._make((*last[operand], feature_map.tiles))
            if changes:
                operations[index] = replace(kernel, **changes)
    return replace(program, operations=tuple(operations))


@lru_cache(maxsize=4096)
def _following(previous: Geometry, own: Geometry) -> Geometry:
    old, new = FeatureMap._make((*previous, ())), FeatureMap._make((*own, ()))
    is_bricked = new.layout is Layout.NHCWB16
    is_idle = {
        "stride_y_bytes": new.height == 1,
        "stride_x_bytes": new.width == 1 and not is_bricked,
        "stride_c_bytes": new.depth <= BRICK_DEPTH or not is_bricked,
    }
    step = ALIGNMENT if is_bricked else new.element_bytes
    kept = {name: value for name, idle in is_idle.items() if idle and (value := getattr(old, name)) > 0 == value % step}
    if new.width <= new.tile_width_0:
        kept["tile_height_1"] = old.tile_height_1
    return new._replace(**kept)[:-1]

"""Fills a layer's lookup table with the reference kernel's results, where Vela works out others.

The table is found in the build by its content, which is what Vela makes for the layer alone.
"""

import math
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from npu_encode.constants.trace import trace_constants
from npu_encode.containers.container import CallContent, Container
from npu_encode.containers.detect import open_model
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.errors import InputError
from npu_encode.graph.editing import EditableModel, Layer
from npu_encode.graph.excerpts import excerpt_of
from npu_encode.npu.joining import joined
from npu_encode.npu.memory import Buffer, Span
from npu_encode.sim.graph import GraphRunner
from npu_encode.sim.operands import looked_up
from npu_encode.sim.runner import complete
from npu_encode.sim.simulator import Simulator
from npu_encode.source.inputs import type_range, usable_range
from npu_encode.source.lowerings.lowering import Lowering, Risk, Work, by_layer
from npu_encode.source.pieces import is_table, on_every_value
from npu_encode.vela.compiler import run_vela
from npu_encode.vela.options import VelaOptions

_SEGMENT = 128  # values of int16 that share an entry, which is a base and a slope


def _risk(layer: Layer, options: VelaOptions) -> Risk | None:
    if not is_table(layer):
        return None
    x, y = layer.graph.info(layer.inputs[0]), layer.graph.info(layer.outputs[0])
    if x.dtype != y.dtype:
        return None
    # Vela's table wraps where a result leaves the range of int32.
    wraps = layer.kind == "EXP" and (type_range(x)[1] - x.zero_point) * x.scale > math.log(y.scale * 2**30)
    is_misrounded = x.dtype == np.int16 and layer.kind == ("EXP" if options.uses_old_core else "LOG")
    return Risk.LIKELY if wraps or is_misrounded else Risk.UNKNOWN


def _mend(layers: Sequence[Layer], work: Work) -> None:
    swaps = {}
    for layer in layers:
        alone = excerpt_of([on_every_value(layer)]).model
        tables = {span.content for span in _tables(open_model(run_vela(alone.data, work.options.for_pieces()).model))}
        if len(tables) == 1 and (right := _right_table(layer, alone)) and len(right) == len(wrong := tables.pop()):
            swaps[wrong] = right
    work.finishes[RIGHT_TABLE] = partial(_with_tables, swaps)


def _tables(build: Container) -> set[Span]:
    programs = joined(build.programs()) if build.calls else []
    return {read.origin for program in programs for read in trace_constants(program).tables}


def _right_table(layer: Layer, alone: TfliteModel) -> bytes | None:
    """Returns None if no table gives the reference's result for every value."""
    [x] = alone.inputs
    low, high = type_range(x)
    values = np.arange(low, high + 1).clip(*usable_range(layer.graph, layer.inputs[0]) or (low, high))
    try:
        [[results]] = complete([GraphRunner(alone).infer([values.astype(x.dtype).reshape(x.shape)])], Simulator())
    except InputError:
        return None
    if x.dtype.itemsize == 1:
        return results.tobytes()
    segments = results.astype(np.int64).reshape(-1, _SEGMENT)
    rises = segments - segments[:, :1]
    # The least slope with which each value's interpolation rounds to its result.
    slopes = np.ceil((rises[:, 1:] * _SEGMENT - _SEGMENT // 2) / np.arange(1, _SEGMENT)).max(axis=1)
    table = np.stack([segments[:, 0], slopes], axis=1).astype("<i2")
    is_exact = (looked_up(np.arange(low, high + 1), "int16", table.ravel(), "int16") == results.ravel()).all()
    return table.tobytes() if is_exact else None


def _with_tables(swaps: Mapping[bytes, bytes], build: Container) -> Container:
    pools: dict[Buffer, bytearray] = {}
    for span in _tables(build):
        if span.content in swaps:
            pools.setdefault(span.buffer, bytearray(span.buffer.content))[span.offset : span.end] = swaps[span.content]
    if not pools:
        return build
    if not isinstance(build, TfliteModel):
        [call] = build.calls
        return open_model(build.rewritten({call: CallContent(call.payload.commands, bytes(pools[call.constants]))}))
    model = EditableModel(build)  # each subgraph has a pool of its own
    changed = {old.content: bytes(new) for old, new in pools.items()}
    model.contents[:] = [changed.get(content, content) for content in model.contents]
    return TfliteModel(model.serialise())


RIGHT_TABLE = Lowering("its table would be wrong", "has a table of the reference's results", by_layer(_risk), _mend)

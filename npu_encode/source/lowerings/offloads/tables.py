"""Turns any function of one 8-bit tensor into a table: an island of floats, a DEQUANTIZE, a CAST, or a swish.

The reference kernels fill the table. It holds bytes, or for a float its 32 bits.
"""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from npu_encode.errors import InputError
from npu_encode.graph.editing import Graph, Layer
from npu_encode.graph.excerpts import Piece
from npu_encode.layers.views import binary, copy_of, view
from npu_encode.npu import operations as ops
from npu_encode.sim.cpu.quantised import bounds, fused_activation
from npu_encode.source.lowerings.lowering import Work
from npu_encode.source.lowerings.offloads.offload import Layers, offload, reference_results
from npu_encode.source.pieces import RESHAPING
from npu_encode.source.routines.routine import Routine

# Every CPU gives the same bits for these. The others depend on its maths library, or on its compiler.
_EXACT = (
    "ABS ADD CAST CEIL DEQUANTIZE DIV EQUAL FLOOR FLOOR_DIV GREATER GREATER_EQUAL LEAKY_RELU LESS LESS_EQUAL MAXIMUM"
)
_EXACT += " MINIMUM MUL NEG NOT_EQUAL QUANTIZE RELU RELU6 RELU_N1_TO_1 ROUND SIGN SQRT SQUARE SQUARED_DIFFERENCE SUB"
_INEXACT = frozenset("COS ELU EXP GELU HARD_SWISH LOG LOGISTIC POW RSQRT SIN TANH".split())
_KINDS = frozenset([*_EXACT.split(), *_INEXACT, *RESHAPING])
_CANCELLING = ("ELU", "GELU", "TANH")  # their error is that of a number near 1, however small the result
_LIBRARY_ERROR, _MOST_INEXACT = 2.0**-21, 5  # four units in the last place; layers in one island
_BYTES = np.arange(-128, 128, dtype=np.int8)  # in the order of a table's entries
_TABLE = ops.Activation(ops.Function.LUT, -128, 127)
_FULL_DEPTH, _WIDEST = 16, 256

Values = Mapping[int, np.ndarray]  # by tensor


def _variables(layer: Layer) -> set[int] | None:
    """Returns the feature maps of a layer that treats each element by itself, and takes no constants but scalars."""
    graph = layer.graph
    if layer.kind not in _KINDS or len(layer.outputs) != 1 or not graph.is_feature_map(layer.outputs[0]):
        return None
    operands = layer.inputs[:1] if layer.kind in RESHAPING else layer.inputs
    maps = set(filter(graph.is_feature_map, operands))
    constants = [graph.values(each) if each >= 0 else None for each in operands if each not in maps]
    return maps if maps and all(each is not None and each.size == 1 for each in constants) else None


def _is_byte(graph: Graph, tensor: int) -> bool:
    return graph.info(tensor).dtype.name in ("int8", "uint8")


def _starts_island(layer: Layer, source: int) -> bool:
    return layer.kind not in RESHAPING and _variables(layer) == {source} and not _is_byte(layer.graph, layer.outputs[0])


def _island(first: Layer) -> list[Layer]:
    """Returns the layers that follow from one byte, up to those that give bytes again."""
    graph, [source, *others] = first.graph, _variables(first) or [-1, -1]
    if others or not _is_byte(graph, source) or first.kind in RESHAPING:
        return []
    layers = [first]
    if _starts_island(first, source):
        layers = [each for each in graph.readers(source) if _starts_island(each, source)]
    wide = {each.outputs[0] for each in layers if not _is_byte(graph, each.outputs[0])}
    for layer in graph.layers if layers[0] is first else ():
        if wide.intersection(layer.inputs) and (_variables(layer) or {-1}) <= wide:
            layers.append(layer)
            wide.update(each for each in layer.outputs if not _is_byte(graph, each))
    return _without_unfit_ends(sorted(layers, key=graph.layers.index)) if layers[0] is first else []


def _self_gated(first: Layer) -> list[Layer]:
    """Returns the layers that make a gate from some bytes, and the MUL of those bytes with it."""
    graph, [source, *others], layers = first.graph, _variables(first) or [-1, -1], [first]
    while not others and _is_byte(graph, source) and layers[-1].kind not in RESHAPING:
        [gate] = layers[-1].outputs
        if len(readers := graph.readers(gate)) != 1 or gate in graph.outputs or not _is_byte(graph, gate):
            break
        if readers[0].kind == "MUL" and _variables(readers[0]) == {source, gate}:
            return [*layers, *readers] if graph.info(readers[0].outputs[0]).dtype == graph.info(source).dtype else []
        if _variables(readers[0]) != {gate}:
            break
        layers += readers
    return []


def _without_unfit_ends(layers: list[Layer]) -> list[Layer]:
    """A table cannot hand on a float whose last bits depend on the CPU, or more than 32 bits."""
    while layers:
        graph, uncertain = layers[0].graph, set[int]()
        for layer in layers:
            if layer.kind in _INEXACT or uncertain.intersection(layer.inputs):
                uncertain.update(layer.outputs)
        sizes = {tensor: graph.info(tensor).dtype.itemsize for tensor in Piece(tuple(layers)).outputs}
        unfit = {tensor for tensor, size in sizes.items() if size != 1 and (size != 4 or tensor in uncertain)}
        if not unfit:
            break
        for layer in layers:
            if unfit.intersection(layer.inputs):
                unfit.update(layer.outputs)
        layers = [layer for layer in layers if layer.outputs[0] not in unfit]
    return layers


def _evaluated(layers: Layers, source: int, errors: Mapping[Layer, int]) -> Values:
    """Runs the layers on every byte. `errors` has the direction in which a layer's floats are to be off."""
    graph = layers[0].graph
    values = {source: _BYTES.view(graph.info(source).dtype)}
    for layer in layers:
        [result] = layer.outputs
        if layer.kind in RESHAPING:
            values[result] = values[layer.inputs[0]]
            continue
        shapes = dict.fromkeys(layer.inputs, (1,)) | dict.fromkeys([*(_variables(layer) or ()), result], (256,))
        piece = Piece((layer,), shapes=shapes, has_every_output=True)
        [[values[result]]] = reference_results(piece, [[values[each] for each in piece.inputs]])
        if layer in errors:
            with np.errstate(invalid="ignore"):
                size = np.nan_to_num(np.abs(values[result]), posinf=0) + (layer.kind in _CANCELLING)
                values[result] = (values[result] + errors[layer] * _LIBRARY_ERROR * size).astype(np.float32)
    return values


def _require_defined(layers: Layers, values: Values, reached: np.ndarray) -> None:
    """C leaves it to the CPU what becomes of a NaN, and of a float that is too large for an integer."""
    graph = layers[0].graph
    for layer in layers:
        given, result = values[min(_variables(layer) or ())][reached], graph.info(layer.outputs[0])
        if result.dtype.kind == "f":
            is_defined = layer.outputs[0] not in Piece(tuple(layers)).outputs
            is_defined |= not np.isnan(values[layer.outputs[0]][reached]).any()
        elif given.dtype.kind != "f" or result.dtype.kind == "b":
            continue
        elif layer.kind == "CAST":
            is_defined = bool(
                ((given > np.iinfo(result.dtype).min - 1) & (given < np.iinfo(result.dtype).max + 1)).all()
            )
        else:
            is_defined = bool((given < 2.0**30 * result.scale).all())
        if not is_defined:
            raise InputError("some of its inputs give a NaN or an overflow, whose result depends on the CPU")


def _tabulate(layers: Layers, work: Work) -> None:
    graph, source = layers[0].graph, min(_variables(layers[0]) or ())
    values, results, writer = _evaluated(layers, source, {}), Piece(tuple(layers)).outputs, graph.writer(source)
    info, activation = graph.info(source), writer and fused_activation(writer.operator)
    low, high = bounds(info, activation if activation and info.scale else "NONE")
    reached = (values[source] >= low) & (values[source] <= high)
    _require_defined(layers, values, reached)
    inexact = [each for each in layers if each.kind in _INEXACT and graph.info(each.outputs[0]).dtype.kind == "f"]
    if len(inexact) > _MOST_INEXACT:
        raise InputError("too many of its operators depend on the maths library")
    for directions in itertools.product((-1, 1), repeat=len(inexact)) if inexact else ():
        other = _evaluated(layers, source, dict(zip(inexact, directions, strict=True)))
        if any(other[each][reached].tobytes() != values[each][reached].tobytes() for each in results):
            raise InputError("a value lies so near a rounding tie that the maths library decides it")
    for result in results:
        before = graph.writer(result)
        assert before
        _add_lookup(work.routine(before, [source], [result]), info.shape, values[result])


def _add_lookup(routine: Routine, shape: tuple[int, ...], table: np.ndarray) -> None:
    """A table of words is read by a SUB of 0, as in Vela's softmax."""
    x, y = (routine.start(tensor) for tensor in routine.layer.inputs + routine.layer.outputs)
    routine.load_table(table.tobytes())
    for first, part in _parts(shape):
        ifm = view("int8", x.plus(first), part)
        if table.itemsize == 1:
            routine.add(replace(copy_of(ifm, view("int8", y.plus(first), part)), activation=_TABLE))
        else:
            kernel = binary(ops.BinaryMode.SUB, ifm, 0, view("int32", y.plus(4 * first), part))
            routine.add(replace(kernel, activation=_TABLE, clip_range=ops.ClipRange.INT8))


def _parts(shape: tuple[int, ...]) -> Iterator[tuple[int, tuple[int, int, int]]]:
    """Yields the first element and the shape of each kernel. A shallow tensor is reshaped to fill the NPU's lanes."""
    size, (width, depth) = math.prod(shape), (1, 1, *shape)[-2:]
    if depth % 8 == 0 and max(size // (width * depth), width, depth) <= 1 << 15:
        yield 0, (size // (width * depth), width, depth)
        return
    pixels, rest = divmod(size, _FULL_DEPTH)
    rows, columns = divmod(pixels, _WIDEST)
    parts = (rows, _WIDEST, _FULL_DEPTH), (1, columns, _FULL_DEPTH), (1, 1, rest)
    firsts = itertools.accumulate(map(math.prod, parts), initial=0)
    yield from ((first, part) for first, part in zip(firsts, parts, strict=False) if all(part))


TABLES = offload("is a table on the NPU", _island, _tabulate)
GATES = offload("", _self_gated, _tabulate, lambda _layers: True)._replace(title="swish as a table")

"""Folds layers that only move values, such as a channel shuffle, into one movement for each of their results.

The reference kernels say where each element goes: they are run on inputs that spell out each element's position.
"""

import numpy as np

from npu_encode.errors import InputError
from npu_encode.graph.editing import Layer
from npu_encode.graph.excerpts import Piece
from npu_encode.sim.cpu.quantised import is_quantised
from npu_encode.source.lowerings.lowering import Work
from npu_encode.source.lowerings.offloads.offload import Layers, offload, reference_results
from npu_encode.source.pieces import RESHAPING, likeness
from npu_encode.source.routines.moving import add_movement

_MOVING = "BATCH_TO_SPACE_ND BROADCAST_TO DEPTH_TO_SPACE GATHER GATHER_ND MIRROR_PAD RESIZE_NEAREST_NEIGHBOR REVERSE_V2"
_MOVING += " SLICE SPACE_TO_DEPTH SPLIT SPLIT_V STRIDED_SLICE TILE TRANSPOSE UNPACK"
_KINDS = frozenset([*_MOVING.split(), *RESHAPING])
_POSITIONS: dict[object, list[np.ndarray]] = {}  # of the latest layers, since networks repeat them
_LAYERS_REMEMBERED = 64


def _moved_tensor(layer: Layer) -> int | None:
    """Returns the one feature map that the layer moves, if all else that it takes is constant."""
    if layer.kind not in _KINDS or not layer.outputs:
        return None
    graph = layer.graph
    variable = [tensor for tensor in layer.inputs if tensor >= 0 and graph.values(tensor) is None]
    if variable != [layer.input(int(layer.kind == "SPLIT"))] or not graph.is_feature_map(variable[0]):
        return None
    return variable[0] if all(is_quantised(graph.tensors[each]) for each in variable + layer.outputs) else None


def _tree(first: Layer) -> list[Layer]:
    """Returns the moving layers that follow from one which follows no other."""
    if (source := _moved_tensor(first)) is None:
        return []
    if (before := first.graph.writer(source)) and _moved_tensor(before) is not None:
        return []
    layers, tensors = [first], set(first.outputs)
    for layer in first.graph.layers:
        if tensors.intersection(layer.inputs) and _moved_tensor(layer) in tensors:
            layers.append(layer)
            tensors.update(layer.outputs)
    return layers if any(layer.kind not in RESHAPING for layer in layers) else []


def _is_slow(layers: Layers) -> bool:
    """A lone transpose is made faster later, in compiled files too."""
    kinds = [layer.kind for layer in layers if layer.kind not in RESHAPING]
    return len(kinds) > 1 and "TRANSPOSE" in kinds


def _positions(layer: Layer) -> list[np.ndarray]:
    """Returns, for each element of each output, where the input has it."""
    source = _moved_tensor(layer)
    assert source is not None
    info, piece = layer.graph.info(source), Piece((layer,), has_every_output=True)
    places = np.arange(info.size_bytes // info.dtype.itemsize)
    if layer.kind in RESHAPING:
        return [places]
    if (key := likeness(piece)) not in _POSITIONS:
        shifts = range(0, max(len(places).bit_length(), 1), 7)
        runs = [[(places >> shift & 127).astype(info.dtype).reshape(info.shape)] for shift in shifts]
        digits = zip(*reference_results(piece, runs), strict=True)
        if len(_POSITIONS) >= _LAYERS_REMEMBERED:
            _POSITIONS.clear()
        _POSITIONS[key] = [(1 << np.array(shifts, np.int32)) @ np.reshape(own, (len(shifts), -1)) for own in digits]
    return _POSITIONS[key]


def _fold(layers: Layers, work: Work) -> None:
    graph, root = layers[0].graph, _moved_tensor(layers[0])
    assert root is not None
    found: dict[int | None, np.ndarray] = {}
    for layer in layers:
        earlier = found.get(_moved_tensor(layer))
        for tensor, own in zip(layer.outputs, _positions(layer), strict=True):
            if own.size * graph.info(tensor).dtype.itemsize != graph.size_bytes(tensor):
                raise InputError("its output has another shape than its operands give it")
            found[tensor] = own if earlier is None else earlier[own]
    for tensor in Piece(tuple(layers)).outputs:
        writer = graph.writer(tensor)
        assert writer
        add_movement(writer, root, tensor, found[tensor], work)


MOVEMENT = offload("is a direct movement on the NPU", _tree, _fold, _is_slow)

"""Recovers the layers that move values: reshapes, transposes, slices, padding and resizing."""

from dataclasses import replace
from typing import Any

import numpy as np
from tvm import ir, relax

from npu_encode.frontend.graph import Graph, Quantisation, UnsupportedError, dtype_of, operator_name, shape_of
from npu_encode.frontend.layers import Activations, Constant, Layer
from npu_encode.frontend.operands import dequantised, integers

_RESHAPING = ("reshape", "flatten", "squeeze", "expand_dims")
_OTHERS = ("permute_dims", "strided_slice", "nn.pad", "image.resize2d")
_REFLECT, _SYMMETRIC = 0, 1
_COORDINATE_STEPS = 1024  # in which TFLite's bilinear kernel counts a pixel
_ROUNDINGS = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
}
# TFLite's options for each way to find where an output lies in the input.
_COORDINATES = {
    "asymmetric": {"alignCorners": False, "halfPixelCenters": False},
    "half_pixel": {"alignCorners": False, "halfPixelCenters": True},
    "align_corners": {"alignCorners": True, "halfPixelCenters": False},
}


def moved_value(graph: Graph, value: Any) -> Any:
    """Returns what an operator moves to make `value`, or None if it is of another kind."""
    definition = graph.definition(value)
    if isinstance(definition, relax.TupleGetItem):
        call = graph.call(definition.tuple_value, "split")
    else:
        call = graph.call(value, *_RESHAPING, *_OTHERS)
    return None if call is None else call.args[0]


def move_of_integers(graph: Graph, output: ir.Var) -> Layer:
    return _move(graph, graph.definition(output), integers(graph, moved_value(graph, output)), output)


def move_of_reals(graph: Graph, value: Any, output: ir.Var, quantisation: Quantisation) -> Layer:
    """It lies between a `dequantize` and a `quantize`, which may differ."""
    call, moved = graph.definition(value), moved_value(graph, value)
    while operator_name(call) in _RESHAPING and (earlier := graph.call(moved, *_RESHAPING)) is not None:
        moved = earlier.args[0]
    source = dequantised(graph, moved)
    is_kept = (dtype_of(source.variable), source.quantisation) == (dtype_of(output), quantisation)
    inner = None if is_kept else source.quantisation
    return replace(_move(graph, call, source, output), quantisation=quantisation, inner=inner)


def _move(graph: Graph, call: Any, source: Activations, output: ir.Var) -> Layer:
    name, shape = operator_name(call), shape_of(source.variable)
    layer = Layer("RESHAPE", (source,), output, source.quantisation)
    if name in _RESHAPING:
        return layer
    if name == "permute_dims":
        axes = tuple(int(axis) % len(shape) for axis in call.attrs.axes or reversed(range(len(shape))))
        return replace(layer, kind="TRANSPOSE", axes=axes)
    if name == "nn.pad":
        return _pad(call, layer)
    if name == "image.resize2d":
        return _resize(call, layer)
    slices = _slices(graph, call) if name == "strided_slice" else _part(graph, call)
    by_axis = {axis % len(shape): each for axis, each in slices.items()}
    picks = tuple(range(length)[by_axis.get(axis, slice(None))] for axis, length in enumerate(shape))
    return replace(layer, kind="SLICE", picks=picks)


def _slices(graph: Graph, call: Any) -> dict[int, slice]:
    columns = [graph.definition(each).fields for each in call.args[1:]]
    if not all(hasattr(number, "value") for column in columns for number in column):
        raise UnsupportedError("its bounds are not known at compile time")
    return {int(axis.value): slice(*(int(n.value) for n in bounds)) for axis, *bounds in zip(*columns, strict=True)}


def _part(graph: Graph, item: Any) -> dict[int, slice]:
    split = graph.definition(item.tuple_value)
    axis = int(split.attrs.axis)
    lengths = [shape_of(relax.Var("part", each))[axis] for each in split.ty.fields]
    return {axis: slice(sum(lengths[: item.index]), sum(lengths[: item.index + 1]))}


def _pad(call: Any, layer: Layer) -> Layer:
    [source], mode, value = layer.inputs, call.attrs.pad_mode, call.attrs.pad_value
    widths = np.array([int(width) for width in call.attrs.pad_width], np.int32).reshape(-1, 2)
    if widths.min() < 0:
        raise UnsupportedError("its padding is negative")
    layer = replace(layer, operands=(source, Constant(widths)))
    if mode == "reflect" or (mode == "replicate" and widths.max() <= 1):
        return replace(layer, kind="MIRROR_PAD", options={"mode": _REFLECT if mode == "reflect" else _SYMMETRIC})
    if source.quantisation:
        value = np.round(value / source.quantisation.scale) + source.quantisation.zero_point
    limits = np.iinfo(dtype_of(source.variable))
    if mode != "constant" or not limits.min <= value <= limits.max:
        raise UnsupportedError("padding must reflect, repeat the edge once, or add a constant of the tensor's type")
    return replace(layer, kind="PAD", options={"value": int(value)})


def _resize(call: Any, layer: Layer) -> Layer:
    attrs, [source] = call.attrs, layer.inputs
    order = tuple(map(attrs.layout.find, "NHWC"))
    mode = attrs.coordinate_transformation_mode
    lengths = [(shape_of(source.variable)[axis], shape_of(layer.output)[axis]) for axis in order[1:3]]
    if mode == "pytorch_half_pixel" and all(new > 1 or old == 1 for old, new in lengths):
        mode = "half_pixel"
    if mode not in _COORDINATES or sorted(order) != [0, 1, 2, 3]:
        raise UnsupportedError(f"it resizes {attrs.layout} with the coordinates {mode}")
    sizes = Constant(np.array([new for _, new in lengths], np.int32))
    layer = replace(layer, operands=(source, sizes), order=order)
    if attrs.method == "linear" and source.quantisation:
        spans = [(old - 1, new - 1) if mode == "align_corners" else (old, 2 * new) for old, new in lengths if old > 1]
        if any(old * _COORDINATE_STEPS % max(new, 1) for old, new in spans):
            raise UnsupportedError("a linear resize must space its outputs by powers of two")
        return replace(layer, kind="RESIZE_BILINEAR", options=_COORDINATES[mode])
    rounding = _ROUNDINGS.get(attrs.rounding_method)
    for own_mode, options in _COORDINATES.items() if attrs.method == "nearest_neighbor" and rounding else ():
        own_rounding = _ROUNDINGS["floor" if own_mode == "asymmetric" else "round_prefer_ceil"]
        if all(_nearest(mode, rounding, *each) == _nearest(own_mode, own_rounding, *each) for each in lengths):
            return replace(layer, kind="RESIZE_NEAREST_NEIGHBOR", options=options)
    raise UnsupportedError(f"TFLite has no resize that is {attrs.method} with {mode} and {attrs.rounding_method}")


def _nearest(mode: str, rounding: Any, old: int, new: int) -> list[int]:
    outputs = np.arange(new)
    if mode == "align_corners":
        places = outputs * (old - 1) / max(new - 1, 1)
    else:
        places = outputs * old / new if mode == "asymmetric" else (outputs + 0.5) * old / new - 0.5
    return list(rounding(places).clip(0, old - 1).tolist())

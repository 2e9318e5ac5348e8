"""Reads an ONNX file into a Relax graph, with TVM's own frontend."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from tvm import ir, relax
from tvm.relax.frontend.onnx.onnx_frontend import ONNXGraphImporter

from npu_encode.errors import InputError, located
from npu_encode.files import admit
from npu_encode.frontend.graph import Graph, shape_of
from npu_encode.frontend.onnx.folding import FoldedGraph
from npu_encode.frontend.onnx.quantising import CONVERTED, quantise_the_rest

_PAD_MODES = {b"constant": "constant", b"reflect": "reflect", b"edge": "replicate", b"wrap": "circular"}


class Imported(NamedTuple):
    graph: Graph
    inputs: dict[str, ir.Var]
    outputs: dict[str, Any]
    nodes: dict[ir.Var, str]  # the kind of each ONNX node, by the variable of its result
    names: dict[ir.Var, str]  # of the ONNX tensors
    model: Any  # as it was given, with its external data
    output_steps: dict[str, float]  # of the outputs that were not quantised in it
    others: list[str]  # the kinds of its nodes for which we have no conversion of their own


def import_onnx(data: bytes, path: Path | None, shapes: Mapping[str, Sequence[int]]) -> Imported:
    """`shapes` has those of some inputs. Without one, a first axis of any length gets the length 1."""
    try:
        model = onnx.load_from_string(data)
        folder = path.parent if path else Path()
        for name in dict.fromkeys(_external_files(model)):
            with located(name):
                admit(folder / name)
        onnx.load_external_data_for_model(model, str(folder))
        onnx.checker.check_model(model)
    except InputError:
        raise
    except Exception as error:  # protobuf and ONNX raise several kinds, of no common base
        raise InputError(f"this ONNX file is damaged or incomplete ({first_line(error)})", "export it again") from None
    constants = {each.name for each in model.graph.initializer}
    known = {each.name: _shape(each, shapes) for each in model.graph.input if each.name not in constants}
    importer = _Importer(known, "float32", sanitize=False)
    try:
        with warnings.catch_warnings(), redirect_stdout(None):
            warnings.simplefilter("ignore")
            steps = quantise_the_rest(folded := FoldedGraph(model, known))
            function = importer.from_onnx(folded.as_onnx(), folded.opset)["main"]
        [block] = function.body.blocks
        *bindings, last = block.bindings
    except InputError:
        raise
    except Exception as error:  # TVM's converters raise whatever comes to hand
        remedy = "quantise it in the QDQ format, with only the operators that the manual lists"
        raise InputError(f"TVM cannot import it ({first_line(error)})", remedy) from None
    results = list(last.value.fields) if isinstance(last.value, ir.Tuple) else [last.value]
    outputs = dict(zip((each.name for each in model.graph.output), results, strict=True))
    graph = Graph(bindings, [each for each in results if isinstance(each, ir.Var)])
    own = {name for node in model.graph.node for name in node.output}
    names = {each: name for name, each in reversed(importer._nodes.items()) if isinstance(each, ir.Var) and name in own}
    others = list(dict.fromkeys(node.op_type for node in folded.nodes if node.op_type not in CONVERTED))
    inputs = dict(zip(known, function.params, strict=True))
    return Imported(graph, inputs, outputs, importer.kinds, names, model, steps, others)


def _external_files(message: Any) -> Iterator[str]:
    """Names the file of each tensor that has one, be it in a graph, an attribute or a function."""
    if isinstance(message, onnx.TensorProto):
        yield from (entry.value for entry in message.external_data if entry.key == "location")
        return
    for field, value in message.ListFields():
        if field.message_type:
            for each in [value] if hasattr(value, "ListFields") else value:
                yield from _external_files(each)


def first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0][:200]


def _shape(value: Any, given: Mapping[str, Sequence[int]]) -> list[int]:
    own = [each.dim_value for each in value.type.tensor_type.shape.dim]
    wanted = list(given.get(value.name, [size or int(not axis) for axis, size in enumerate(own)]))
    if not wanted or not all(wanted):
        raise InputError(
            f"the input {value.name!r} has no fixed shape", "export it with one, or give tvmc --input-shapes"
        )
    return [size or other for size, other in zip(own, wanted, strict=True)] if len(own) == len(wanted) else own


class _Importer(ONNXGraphImporter):  # type: ignore[misc]
    """Names each result after its node, and keeps as Relax operators what TVM would lower to loops at once."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.kinds: dict[ir.Var, str] = {}

    def _convert_operator(self, kind: str, inputs: Any, attributes: dict[str, Any], opset: int) -> Any:
        name, settings = attributes["tvm_custom"]["name"] or kind, [_value(each) for each in list(inputs)[1:]]
        is_static = not any(each is ... for each in settings)
        if kind in ("Conv", "MaxPool", "AveragePool") and attributes.get("auto_pad", b"").startswith(b"SAME"):
            attributes |= {"pads": _same_padding(inputs, attributes), "ceil_mode": 0}
        if kind == "ConvTranspose" and "output_shape" in attributes:
            attributes["pads"] = _padding_for_shape(inputs, attributes)
        if kind == "Clip" and is_static and opset >= 11:
            pairs = zip([*settings, None, None], (-np.inf, np.inf), strict=False)
            result = relax.op.clip(inputs[0], *(limit if bound is None else bound.item() for bound, limit in pairs))
        elif kind == "Pad" and is_static:
            result = _pad(inputs[0], attributes, *settings)
        elif kind == "Resize" and is_static and opset >= 11:
            result = _resize(inputs[0], attributes, *settings)
        else:
            result = super()._convert_operator(kind, inputs, attributes, opset)
        if isinstance(result, ir.Call):
            result = self.bb.emit(result, name)
        if isinstance(result, ir.Var):
            self.kinds.setdefault(result, kind)
        return result


def _value(operand: Any) -> Any:
    """Returns None for an operand that was left out, and an ellipsis for one that is no constant."""
    return None if operand is None else operand.value.numpy() if isinstance(operand, ir.GenericConst) else ...


def _pad(x: Any, attributes: dict[str, Any], widths: Any = None, value: Any = None, axes: Any = None) -> Any:
    """Before opset 11, the widths and the value are attributes."""
    pairs = np.zeros((len(shape_of(x)), 2), int)
    pairs[slice(None) if axes is None else axes] = np.reshape(attributes.get("pads", widths), (2, -1)).T
    value = attributes.get("value", 0) if value is None else value.item()
    return relax.op.nn.pad(x, pairs.ravel().tolist(), _PAD_MODES[attributes.get("mode", b"constant")], float(value))


def _resize(x: Any, attributes: dict[str, Any], _region: Any = None, scales: Any = None, sizes: Any = None) -> Any:
    """TVM's own takes no empty operands, and overlooks a change of the first two axes."""
    old = np.array(shape_of(x))
    new, axes = old.astype(np.float32), list(attributes.get("axes", range(len(old))))
    new[axes] = new[axes] * scales if np.size(scales) and scales is not None else sizes
    layout = "NCHW" if (new[:2] == old[:2]).all() else "NHWC"
    plane = [layout.index(axis) for axis in "HW"]
    is_plain = not attributes.get("antialias") and attributes.get("keep_aspect_ratio_policy", b"stretch") == b"stretch"
    if len(old) != 4 or not is_plain or (np.delete(new - old, plane) != 0).any() or (new % 1).any():
        cause = "npu-encode converts a Resize only of an image's rows and columns, to whole sizes, without antialiasing"
        raise InputError(cause, "give that one its sizes, or change it")
    mode, coordinates, rounding = (
        attributes.get(name, default).decode()
        for name, default in (
            ("mode", b"nearest"),
            ("coordinate_transformation_mode", b"half_pixel"),
            ("nearest_mode", b"round_prefer_floor"),
        )
    )
    method, size = mode.replace("nearest", "nearest_neighbor"), new[plane].astype(int).tolist()
    return relax.op.image.resize2d(x, size, None, layout, method, coordinates, rounding)


def _same_padding(inputs: Any, attributes: dict[str, Any]) -> list[int]:
    """TVM's own rounds the size of some results down, where ONNX rounds it up."""
    lengths = np.array(shape_of(inputs[0])[2:])
    sizes = np.array(attributes["kernel_shape"] if "kernel_shape" in attributes else shape_of(inputs[1])[2:])
    steps, gaps = (np.array(attributes.get(name, 1)) for name in ("strides", "dilations"))
    totals = np.maximum((lengths - 1) // steps * steps + (sizes - 1) * gaps + 1 - lengths, 0)
    before = (totals + (attributes.pop("auto_pad") == b"SAME_LOWER")) // 2
    return [*before.tolist(), *(totals - before).tolist()]


def _padding_for_shape(inputs: Any, attributes: dict[str, Any]) -> list[int]:
    """TVM's own overlooks the shape that a transposed convolution asks for."""
    lengths, sizes = (np.array(shape_of(each)[2:]) for each in list(inputs)[:2])
    steps, gaps = (np.array(attributes.get(name, 1)) for name in ("strides", "dilations"))
    whole = (lengths - 1) * steps + (sizes - 1) * gaps + 1 + np.array(attributes.get("output_padding", 0))
    totals = whole - np.array(attributes["output_shape"])[-len(lengths) :]
    before = (totals + (attributes.pop("auto_pad", b"") != b"SAME_UPPER")) // 2
    return [*before.tolist(), *(totals - before).tolist()]

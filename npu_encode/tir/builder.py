"""Makes TIR of the dialect from tensors and NumPy weights."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import numpy as np
import tvm
from numpy.typing import ArrayLike, DTypeLike

from npu_encode.arguments import checked
from npu_encode.errors import InputError
from npu_encode.layers.handwritten.scales import integer_scale, result_step
from npu_encode.npu import operations as ops
from npu_encode.npu.accelerators import accelerator_named
from npu_encode.npu.memory import TABLES, Address, Buffer, Space, Span
from npu_encode.npu.program import Program
from npu_encode.tir.aliases import with_aliases
from npu_encode.tir.layer_values import ActivationChoice, activation_of, ohwi_weights, scale_records
from npu_encode.tir.origin import with_quantisation
from npu_encode.tir.stripes import WHOLE, PaddingChoice, Pair, Sliding, StripeShape, integers, stripes
from npu_encode.tir.views import Tensor
from npu_encode.tir.writer import to_module

_TYPES = ("int8", "uint8", "int16", "int32")

# The builder writes the calls that every NPU has.
_LAST_MODES = {type(last): last for last in (ops.PoolingMode.SUM, ops.BinaryMode.SHL, ops.UnaryMode.CLZ)}


@checked
class Builder:
    """Collects the calls of one function, in the order in which they run.

    A call takes its inputs, then its output. `stripe` cuts it into one call for each piece of the output of that
    height, width and depth. Weights stay raw, and scales real: `EncodeConstants` and `build` do the rest.
    """

    def __init__(self, accelerator: str, name: str = "main") -> None:
        self._accelerator, self._name = accelerator_named(accelerator), name
        self._buffers: dict[str, Buffer] = {}
        self._parameters: list[Tensor] = []
        self._aliases: dict[str, Span] = {}
        self._operations: list[ops.Operation] = []

    def parameter(
        self, name: str, shape: int | Sequence[int], dtype: DTypeLike = "int8", scale: float = 1.0, zero_point: int = 0
    ) -> Tensor:
        """An output of the model if a call writes it, and an input otherwise."""
        self._parameters.append(self._tensor(name, Space.CALLER, shape, dtype, (scale, zero_point)))
        return self._parameters[-1]

    def allocate(
        self, name: str, shape: int | Sequence[int], dtype: DTypeLike = "int8", scale: float = 1.0, zero_point: int = 0
    ) -> Tensor:
        return self._tensor(name, Space.ALLOCATION, shape, dtype, (scale, zero_point))

    def constant(self, name: str, values: np.ndarray, scale: float = 1.0, zero_point: int = 0) -> Tensor:
        own = np.array(values, order="C", ndmin=1)
        return self._tensor(name, Space.CONSTANT, own.shape, own.dtype, (scale, zero_point), own)

    def alias(self, name: str, view: Tensor) -> Tensor:
        """Declares a view without gaps as a TIR buffer of its own, on the same memory."""
        self._require_own(view)
        view.require_dense("an alias")
        self._aliases[self._unused(name)] = view.address.span(view.size_bytes)
        return view

    def copy(self, source: Tensor, destination: Tensor) -> None:
        """A DMA. On Ethos-U55, offsets and lengths are multiples of 16 bytes."""
        for tensor in (source, destination):
            self._require_own(tensor)
            tensor.require_dense("copied")
        if (source.dtype, source.size_bytes) != (destination.dtype, destination.size_bytes):
            raise InputError(f"{source.name!r} and {destination.name!r} differ in type or size", "a copy keeps both")
        self._add([ops.Copy(source=source.address, length=source.size_bytes, destination=destination.address)])

    def conv2d(
        self,
        ifm: Tensor,
        ofm: Tensor,
        weights: ArrayLike,
        weight_scale: ArrayLike,
        bias: ArrayLike = 0,
        *,
        weight_zero_point: int = 0,
        stride: Pair = 1,
        dilation: Pair = 1,
        padding: PaddingChoice = "VALID",
        activation: ActivationChoice = None,
        stripe: StripeShape = WHOLE,
        depthwise: bool = False,
        copy_weights: bool = False,
    ) -> None:
        """Weights are OHWI, `(O, I)` for a fully connected layer, or `(C, H, W, 1)` if `depthwise`.

        With `copy_weights`, each stripe first copies its weights and scale records to SRAM.
        """
        common = self._common([ifm], ofm, activation)
        channels, depth = ofm.with_rank(1).shape[-1], ifm.with_rank(1).shape[-1]
        if depthwise and depth != channels:
            raise InputError(f"{ofm.name!r} has {channels} channels, but a depthwise call keeps the input's {depth}")
        values = ohwi_weights(weights, channels, 1 if depthwise else depth)
        records = scale_records(ifm, result_step(common["activation"], ofm.scale), weight_scale, bias, channels)
        sliding = Sliding(ifm, ofm, values.shape[1:3], stride, dilation, padding)
        stored = {"weights": self._own_constant("weights", values), "scales": self._own_constant("scales", records)}
        near: dict[str, Address] = {}
        calls: list[ops.Operation] = []
        for part in stripes(ofm, stripe):
            for operand, constant in stored.items():
                view = Tensor.of(constant)[part.channels]
                common[operand] = (view.address.span(view.size_bytes),)
                if copy_weights:
                    if operand not in near:  # the first stripe is the largest
                        buffer = Buffer(f"near_{constant.name}", Space.ALLOCATION, (view.size_bytes,))
                        near[operand] = Address(buffer, 0)
                    calls.append(ops.Copy(source=view.address, length=view.size_bytes, destination=near[operand]))
                    common[operand] = (near[operand].span(view.size_bytes),)
            read, margins = sliding.read_by(part, all_channels=not depthwise)
            calls.append(
                (ops.Depthwise if depthwise else ops.Convolution)(
                    ifm=read.feature_map(),
                    ofm=part.of(ofm).feature_map(),
                    window=sliding.window,
                    padding=margins,
                    weight_zero_point=integers(weight_zero_point, 1, -255, "weight_zero_point")[0],
                    rounding=ops.Rounding.NATURAL if ifm.dtype == "int16" else ops.Rounding.TFL,
                    **common,
                )
            )
        self._add(calls, activation)

    def pooling(
        self,
        mode: Literal["MAX", "AVG", "SUM"],
        ifm: Tensor,
        ofm: Tensor,
        size: Pair = 1,
        *,
        stride: Pair = 1,
        padding: PaddingChoice = "VALID",
        activation: ActivationChoice = None,
        stripe: StripeShape = WHOLE,
    ) -> None:
        """`SUM` adds up the channels."""
        common = self._common([ifm], ofm, activation) | {"mode": _mode(ops.PoolingMode, mode)}
        channels = (1,) if mode == "SUM" else ifm.shape[-1:]
        if ofm.shape[-1:] != channels:
            raise InputError(f"{ofm.name!r} has shape {ofm.shape}, but this call gives {channels[0]} channel(s)")
        sliding = Sliding(ifm, ofm, size, stride, 1, padding)
        common |= {"window": sliding.window, "rounding": ops.Rounding.NATURAL}
        calls = []
        for part in stripes(ofm, stripe):
            read, margins = sliding.read_by(part, all_channels=mode == "SUM")
            calls.append(ops.Pooling(ifm=read.feature_map(), ofm=part.of(ofm).feature_map(), padding=margins, **common))
        self._add(calls, activation)

    def identity(
        self, ifm: Tensor, ofm: Tensor, *, activation: ActivationChoice = None, stripe: StripeShape = WHOLE
    ) -> None:
        """Copies any view, and requantises it. A table is indexed by the input as it is."""
        common = self._common([ifm], ofm, activation) | {"mode": ops.PoolingMode.AVG}
        if isinstance(activation, np.ndarray):
            if ifm.dtype != ofm.dtype:
                raise InputError(f"a table keeps the type, but {ifm.name!r} and {ofm.name!r} differ in theirs")
            ofm = ofm.quantised(ifm.scale, ifm.zero_point)
        self._add(_elementwise(ops.Identity, {"ifm": ifm, "ofm": ofm}, stripe, common), activation)

    def binary(
        self,
        mode: Literal["ADD", "SUB", "MUL", "MIN", "MAX", "SHL", "SHR"],
        a: Tensor,
        b: Tensor,
        ofm: Tensor,
        *,
        activation: ActivationChoice = None,
        stripe: StripeShape = WHOLE,
    ) -> None:
        """Either input may be broadcast as in NumPy, but not both."""
        common = self._common([a, b], ofm, activation) | {"mode": _mode(ops.BinaryMode, mode)}
        if mode == "SHR":
            common["rounding"] = ops.Rounding.NATURAL
        if not _same_shape(a, ofm):  # the NPU broadcasts only its second input
            a, b, common["reversed_operands"] = b, a, True
        self._add(_elementwise(ops.Binary, {"ifm": a, "ifm2": b, "ofm": ofm}, stripe, common), activation)

    def unary(
        self,
        mode: Literal["ABS", "LRELU", "CLZ"],
        ifm: Tensor,
        ofm: Tensor,
        *,
        slope: float | None = None,
        activation: ActivationChoice = None,
        stripe: StripeShape = WHOLE,
    ) -> None:
        """`LRELU` multiplies negative values by `slope`."""
        common = self._common([ifm], ofm, activation) | {"mode": _mode(ops.UnaryMode, mode)}
        if (mode == "LRELU") != (slope is not None):
            raise InputError("LRELU needs a slope, and the other modes take none")
        if slope is not None:
            if ifm.scale != ofm.scale:
                raise InputError("LRELU cannot rescale", f"give {ifm.name!r} and {ofm.name!r} one scale")
            common["ofm_scale"] = integer_scale(slope)
        self._add(_elementwise(ops.Unary, {"ifm": ifm, "ofm": ofm}, stripe, common), activation)

    def module(self) -> tvm.IRModule:
        """The function so far. Its parameters are in the order of their making, and its constants follow them."""
        parameters = tuple(tensor.address.buffer for tensor in self._parameters)
        module = to_module([Program(self._name, self._accelerator, parameters, tuple(self._operations))])
        pairs = {tensor.name: (tensor.scale, tensor.zero_point) for tensor in self._parameters}
        module[self._name] = with_quantisation(with_aliases(module[self._name], self._aliases), pairs)
        return module

    def _unused(self, name: str) -> str:
        # The writer names a buffer's bytes after it.
        taken = {other.removesuffix("_bytes") for other in (*self._buffers, *self._aliases)}
        if not name or name.removesuffix("_bytes") in taken:
            raise InputError(f"the name {name!r} is empty or in use", "give each tensor its own")
        return name

    def _tensor(
        self,
        name: str,
        space: Space,
        shape: int | Sequence[int],
        dtype: DTypeLike,
        quantisation: tuple[float, int],
        values: np.ndarray | None = None,
    ) -> Tensor:
        kind = next((known for known in _TYPES if _is_type(dtype, known)), None)
        if kind is None:
            raise InputError(f"{name!r} is {' '.join(str(dtype).split())}, but the NPU takes {', '.join(_TYPES)}")
        sizes = integers(shape, np.size(shape) or 1, 1, f"the shape of {name!r}")
        tensor = Tensor.of(Buffer(self._unused(name), space, sizes, kind, values=values)).quantised(*quantisation)
        self._buffers[name] = tensor.address.buffer
        return tensor

    def _own_constant(self, kind: str, values: np.ndarray) -> Buffer:
        return Buffer(f"{kind}_{len(self._operations)}", Space.CONSTANT, values.shape, str(values.dtype), values=values)

    def _require_own(self, tensor: Tensor) -> None:
        if self._buffers.get(tensor.name) is not tensor.address.buffer:
            raise InputError("an operand is no tensor of this builder", "make it with parameter, allocate or constant")

    def _common(self, inputs: Sequence[Tensor], ofm: Tensor, activation: ActivationChoice) -> dict[str, Any]:
        for tensor in (*inputs, ofm):
            self._require_own(tensor)
        return {"activation": activation_of(activation, ofm)}

    def _add(self, calls: Iterable[ops.Operation], activation: ActivationChoice = None) -> None:
        """All or none, so that a refused call leaves the builder as it was."""
        operations = list(calls)
        if isinstance(activation, np.ndarray):
            table = Address(self._own_constant("table", activation.copy()), 0)
            operations.insert(0, ops.Copy(source=table, length=activation.nbytes, destination=Address(TABLES, 0)))
        for operation in operations:
            self._accelerator.family.check_operation(operation, self._accelerator)
        self._operations += operations


def _is_type(dtype: DTypeLike, name: str) -> bool:
    try:
        return np.dtype(dtype) == name
    except (TypeError, ValueError, SyntaxError):
        return False


def _mode(modes: Any, name: str) -> Any:
    names = [each.name for each in modes if each <= _LAST_MODES[modes]]
    if name not in names:
        raise InputError(f"the mode must be one of {', '.join(names)}, not {name!r}")
    return modes[name]


def _same_shape(one: Tensor, other: Tensor) -> bool:
    return one.with_rank(len(other.shape)).shape == other.with_rank(len(one.shape)).shape


def _elementwise(
    kind: Callable[..., ops.Kernel], tensors: dict[str, Tensor], stripe: StripeShape, common: dict[str, Any]
) -> list[ops.Kernel]:
    rank = max(len(tensor.shape) for tensor in tensors.values())
    ranked = {name: tensor.with_rank(rank) for name, tensor in tensors.items()}
    ofm = ranked["ofm"]
    broadcasts = all(size in (1, full) for size, full in zip(ranked.get("ifm2", ofm).shape, ofm.shape, strict=True))
    if ranked["ifm"].shape != ofm.shape or not broadcasts:
        shapes = ", ".join(f"{tensor.name!r} {tensor.shape}" for tensor in tensors.values())
        raise InputError(
            f"the shapes do not fit: {shapes}", "one input must have the output's, and any other broadcast"
        )
    return [
        kind(**{name: part.of(tensor).feature_map() for name, tensor in ranked.items()}, **common)
        for part in stripes(ofm, stripe)
    ]

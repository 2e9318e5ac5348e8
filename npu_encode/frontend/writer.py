"""Writes layers as a TFLite model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from tvm import ir

from npu_encode.containers.tflite.builder import GraphBuilder, builtin_options
from npu_encode.frontend.graph import Quantisation, dtype_of, shape_of
from npu_encode.frontend.layers import Activations, Constant, Layer, Order
from npu_encode.frontend.operators import LayerWriter
from npu_encode.frontend.orders import (
    arranged,
    for_flattened,
    in_order,
    is_same_memory,
    natural,
    reading_order,
    reshaped_order,
)
from npu_encode.frontend.unsigned import may_stay_on_the_cpu, with_signed_weights


class Port(NamedTuple):
    """An input or an output of the model. A real one is float32 outside, and is converted on the CPU."""

    variable: ir.Var
    name: str | None = None
    is_real: bool = False


class Stored(NamedTuple):
    """How a variable lies in the model."""

    tensor: int
    order: Order
    shift: int  # by which its values are lower there


def _is_asymmetric(weights: Constant) -> bool:
    return weights.values.dtype == np.uint8 and bool(np.any(np.asarray(weights.zero_point) != 128))


class ModelWriter:
    """Each tensor is named after its Relax variable, so that what Vela says of it can be traced back."""

    def __init__(self, layers: Sequence[Layer], quantisations: Mapping[ir.Var, Quantisation]) -> None:
        self.variables: dict[str, ir.Var] = {}
        self._layers, self._quantisations, self._graph = layers, quantisations, GraphBuilder()
        self._tensors: dict[ir.Var, dict[Order, int]] = {}  # the first is the order in which it was made
        self._flattened: dict[ir.Var, tuple[tuple[int, ...], Order]] = {}
        self._outputs: set[ir.Var] = set()
        self._port_names: set[str | None] = set()
        self.results: dict[ir.Var, Stored] = {}  # the variables that an operator writes as they are
        # TFLite's weights have the type of their layer, and only uint8 ones can have a zero point. So uint8 tensors are
        # kept as int8 if some weights are signed, unless others need uint8. A layer of the other type converts.
        weights = [each.weights for each in layers if dtype_of(each.output) == "uint8" and each.weights]
        self._is_signed = any(each.values.dtype == np.int8 for each in weights) and not any(
            map(_is_asymmetric, weights)
        )

    def model(self, inputs: Sequence[Port], outputs: Sequence[Port]) -> bytes:
        self._outputs, self._port_names = {port.variable for port in outputs}, {p.name for p in (*inputs, *outputs)}
        given: dict[object, int] = {}
        for port in inputs:
            self._input(port, given)
        for layer in self._layers:
            self._write(layer)
        taken = list(given.values())
        for port in outputs:
            taken.append(self._output(port, taken))
        return self._graph.serialise(taken[: len(given)], taken[len(given) :])

    def _shift(self, variable: ir.Var) -> int:
        return 128 * (self._is_signed and dtype_of(variable) == "uint8")

    def _new(self, like: ir.Var, shape: Sequence[int], owner: ir.Var, quantisation: Quantisation | None = None) -> int:
        scale, zero_point = quantisation or self._quantisations[like]
        dtype = "int8" if self._shift(like) else dtype_of(like)
        return self._graph.tensor(shape, dtype, scale, zero_point - self._shift(like), name=self._name(owner))

    def _signed(self, variable: ir.Var, shape: Sequence[int]) -> int:
        """Adds an int8 tensor for the real values of a uint8 variable."""
        scale, zero_point = self._quantisations[variable]
        return self._graph.tensor(shape, "int8", scale, zero_point - 128, name=self._name(variable))

    def _name(self, owner: ir.Var) -> str:
        name = str(owner.name)
        while name in self.variables or name in self._port_names:
            name += "_"
        self.variables[name] = owner
        return name

    def _outside(self, port: Port) -> int:
        variable, name = port.variable, port.name or self._name(port.variable)
        details = ("float32",) if port.is_real else (dtype_of(variable), *self._quantisations[variable])
        return self._graph.tensor(shape_of(variable), *details, name=name)

    def _input(self, port: Port, given: dict[object, int]) -> None:
        variable, shape = port.variable, shape_of(port.variable)
        if (key := port.name or variable) not in given:
            given[key] = self._outside(port)
        tensor = given[key]
        if port.is_real and dtype_of(variable) == "uint8" and not self._is_signed:
            # TFLite Micro quantises floats only to signed types.
            self._graph.operator("QUANTIZE", [given[key]], [tensor := self._signed(variable, shape)])
        if port.is_real or self._shift(variable):
            self._graph.operator("QUANTIZE", [tensor], [tensor := self._new(variable, shape, variable)])
            self.results[variable] = Stored(tensor, natural(len(shape)), self._shift(variable))
        self._tensors[variable] = {natural(len(shape)): tensor}

    def _output(self, port: Port, taken: list[int]) -> int:
        variable, shape = port.variable, shape_of(port.variable)
        tensor = self._read(variable, natural(len(shape)))
        details = self._graph.tensors[tensor]
        if port.is_real or self._shift(variable):
            self._graph.operator(
                "DEQUANTIZE" if port.is_real else "QUANTIZE", [tensor], [tensor := self._outside(port)]
            )
        elif tensor in taken or not self.variables[details.name].same_as(variable):
            self._reshape(tensor, tensor := self._outside(port))
        else:
            details.name = port.name or details.name
        return tensor

    def _reshape(self, source: int, result: int) -> None:
        shape = self._graph.constant(np.array(self._graph.tensors[result].shape, np.int32))
        self._graph.operator("RESHAPE", [source, shape], [result])

    def _own(self, variable: ir.Var) -> tuple[Order, int]:
        return next(iter(self._tensors[variable].items()))

    def _read(self, variable: ir.Var, order: Order) -> int:
        if order not in self._tensors[variable]:
            (own, source), shape = self._own(variable), shape_of(variable)
            result = self._tensors[variable][order] = self._new(variable, arranged(shape, order), variable)
            if is_same_memory(shape, own, order):
                self._reshape(source, result)
            else:
                self._transpose(variable, source, [own.index(axis) for axis in order], result)
        return self._tensors[variable][order]

    def _transpose(self, variable: ir.Var, source: int, axes: list[int], result: int) -> None:
        graph = self._graph
        if dtype_of(variable) != "uint8" or self._is_signed:
            graph.operator("TRANSPOSE", [source, graph.constant(np.array(axes, np.int32))], [result])
            return
        # Vela gets most transposes of uint8 wrong.
        before, after = (self._signed(variable, graph.tensors[each].shape) for each in (source, result))
        graph.operator("QUANTIZE", [source], [before])
        graph.operator("TRANSPOSE", [before, graph.constant(np.array(axes, np.int32))], [after])
        graph.operator("QUANTIZE", [after], [result])

    def _constant(self, constant: Constant) -> int:
        if self._is_signed and constant.values.dtype == np.uint8:
            zero_point = np.asarray(constant.zero_point, np.int64) - 128
            constant = constant._replace(values=(constant.values ^ 128).view(np.int8), zero_point=zero_point)
        return self._graph.constant(*constant)

    def _write(self, layer: Layer) -> None:
        source, output = layer.inputs[0].variable, layer.output
        if layer.kind == "TRANSPOSE":
            self._renumber(layer)
            return
        if source in self._flattened:
            layer = for_flattened(layer, *self._flattened[source])
        order = reading_order(layer, [self._own(each.variable)[0] for each in layer.inputs])
        made = natural(len(shape_of(output)))
        if layer.kind == "RESHAPE":
            order, made = self._reshaping_orders(layer)
        inputs = {each: self._read(each, order or natural(len(shape_of(each)))) for each, _ in layer.inputs}
        if layer.kind not in ("RESHAPE", "FULLY_CONNECTED"):
            layer, made = in_order(layer, order or natural(max(len(shape_of(each)) for each in (source, output))))
        shape = arranged(shape_of(output), made)
        result = self._new(output, shape, output)
        self._tensors[output] = {made: result}
        if output not in self._flattened:
            self.results[output] = Stored(result, made, self._shift(output))
        if not self._needs_int8(layer):
            self._compute(layer, inputs, result)
            return
        if layer.weights and layer.weights.values.dtype == np.uint8:
            layer = with_signed_weights(layer, self._graph.tensors[inputs[source]].shape[3])
        given, signed = self._signed(source, self._graph.tensors[inputs[source]].shape), self._signed(output, shape)
        self._graph.operator("QUANTIZE", [inputs[source]], [given])
        self._is_signed = True  # for this layer alone
        self._compute(layer, {source: given}, signed)
        self._is_signed = False
        self._graph.operator("QUANTIZE", [signed], [result])

    def _renumber(self, layer: Layer) -> None:
        """A transpose is the same memory, with its axes numbered anew."""
        source, output = layer.inputs[0].variable, layer.output
        tensors = self._tensors[source]
        if layer.inner or layer.bounds:
            order, given = self._own(source)
            tensors = {order: self._new(output, self._graph.tensors[given].shape, output)}
            self._compute(replace(layer, kind="QUANTIZE", inner=None), {source: given}, tensors[order])
        self._tensors[output] = {tuple(map(layer.axes.index, order)): tensor for order, tensor in tensors.items()}

    def _needs_int8(self, layer: Layer) -> bool:
        """Whether a layer must work on int8 among others that work on uint8."""
        if self._is_signed or not dtype_of(layer.inputs[0].variable) == dtype_of(layer.output) == "uint8":
            return False
        return may_stay_on_the_cpu(layer) or bool(layer.weights and layer.weights.values.dtype == np.int8)

    def _compute(self, layer: Layer, inputs: Mapping[ir.Var, int], result: int) -> None:
        graph = self._graph
        operands = [inputs[e.variable] if isinstance(e, Activations) else self._constant(e) for e in layer.operands]
        if layer.copies > 1:
            (*outer, depth), given = graph.tensors[operands[0]].shape, operands[0]
            operands[0] = self._new(layer.inputs[0].variable, (*outer, depth * layer.copies), layer.output)
            options = builtin_options("ConcatenationOptions", axis=3)
            graph.operator("CONCATENATION", [given] * layer.copies, operands[:1], options)
        LayerWriter(graph, layer, partial(self._name, layer.output)).write(operands, result)

    def _reshaping_orders(self, layer: Layer) -> tuple[Order | None, Order]:
        """Returns the input's and the result's. Before fully connected layers, the weights can move instead."""
        source, output = layer.inputs[0].variable, layer.output
        own, shape, plain = self._own(source)[0], shape_of(source), natural(len(shape_of(output)))
        if made := reshaped_order(shape, own, shape_of(output)):
            return own, made
        readers = {each.kind for each in self._layers if output in {read.variable for read in each.inputs}}
        keeps_batches = own[0] == 0 and shape_of(output)[:-1] == shape[:1]
        if readers != {"FULLY_CONNECTED"} or output in self._outputs or not keeps_batches:
            return None, plain
        self._flattened[output] = shape, own
        return own, plain

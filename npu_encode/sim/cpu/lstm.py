"""UNIDIRECTIONAL_SEQUENCE_LSTM as TFLite Micro computes it, which is what Vela's lowering follows."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from npu_encode.containers.tflite.schema import indices, schema, tensor_info
from npu_encode.npu.operations import Rounding
from npu_encode.npu.scaling import rescale
from npu_encode.sim.arithmetic import sigmoid, tanh
from npu_encode.sim.cpu.quantised import finished, product, scaled

# Positions among the operator's inputs. Gates come in the order input, forget, cell, output.
_INPUT_WEIGHTS, _RECURRENT_WEIGHTS, _BIASES, _HIDDEN, _CELL = 1, 5, 12, 18, 19
_BASIC_INPUTS = [*range(9), *range(12, 16), _HIDDEN, _CELL]  # no peepholes, projection or layer normalisation
_GATE_SCALE, _ACTIVATED_SCALE = 2.0**-12, 2.0**-15


def _int16(values: np.ndarray) -> np.ndarray:
    return values.clip(-32768, 32767)


class Lstm:
    @staticmethod
    def accepts(tensors: list[Any], operator: Any) -> bool:
        operands = indices(operator.inputs)
        return (
            [position for position, tensor in enumerate(operands) if tensor >= 0] == _BASIC_INPUTS
            and tensors[operands[0]].type in (schema.TensorType.INT8, schema.TensorType.INT16)
            and operator.builtinOptions is not None
            and operator.builtinOptions.fusedActivationFunction == schema.ActivationFunctionType.TANH
        )

    def __init__(self, _kind: str, tensors: list[Any], operator: Any) -> None:
        self._operands, self._output = indices(operator.inputs), int(operator.outputs[0])
        self.inputs = [self._operands[position] for position in _BASIC_INPUTS]
        self._infos = {position: tensor_info(tensors[self._operands[position]]) for position in _BASIC_INPUTS}
        self._options = operator.builtinOptions

    def __call__(self, values: Mapping[int, np.ndarray]) -> dict[int, np.ndarray]:
        given = {position: values[self._operands[position]] for position in _BASIC_INPUTS}
        steps = given[0] if self._options.timeMajor else given[0].swapaxes(0, 1)
        hidden, cell = (given[state].astype(np.int64).reshape(steps.shape[1], -1) for state in (_HIDDEN, _CELL))
        outputs = []
        for step in steps:
            hidden, cell = self._step(given, step.astype(np.int64), hidden, cell)
            outputs.append(hidden)
        results = {self._output: np.stack(outputs, axis=0 if self._options.timeMajor else 1).astype(given[0].dtype)}
        for state, value in ((_HIDDEN, hidden), (_CELL, cell)):
            results[self._operands[state]] = value.astype(given[state].dtype).reshape(given[state].shape)
        return results

    def _dense(
        self, x: np.ndarray, source: int, weights: int, given: Mapping[int, np.ndarray], bias: int | None
    ) -> np.ndarray:
        info = self._infos[source]
        factor = float(np.float32(info.scale) * np.float32(self._infos[weights].scale)) / _GATE_SCALE
        sums = product(x - info.zero_point, given[weights].T) + (0 if bias is None else given[bias])
        return _int16(scaled(sums, factor, is_wide=info.dtype.itemsize == 2))

    def _step(
        self, given: Mapping[int, np.ndarray], x: np.ndarray, hidden: np.ndarray, cell: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        gates = []
        for gate, curve in enumerate((sigmoid, sigmoid, tanh, sigmoid)):
            fresh = self._dense(x, 0, _INPUT_WEIGHTS + gate, given, _BIASES + gate)
            recurrent = self._dense(hidden, _HIDDEN, _RECURRENT_WEIGHTS + gate, given, None)
            gates.append(curve(3 * _int16(fresh + recurrent)))
        admit, keep, candidate, emit = gates
        cell_scale, hidden_info = self._infos[_CELL].scale, self._infos[_HIDDEN]
        kept, admitted = (
            scaled(keep * cell, _ACTIVATED_SCALE),
            scaled(admit * candidate, _ACTIVATED_SCALE**2 / cell_scale),
        )
        cell = _int16(_int16(kept) + _int16(admitted))
        if self._options.cellClip > 0:
            limit = int(min(self._options.cellClip / cell_scale, 32767))
            cell = cell.clip(-limit, limit)
        power = round(math.log2(cell_scale / _GATE_SCALE))
        squashed = tanh(rescale(cell, 3 << max(power, 0), max(-power, 0), Rounding.NATURAL))
        hidden = finished(scaled(squashed * emit, _ACTIVATED_SCALE**2 / hidden_info.scale), hidden_info)
        return hidden.astype(np.int64), cell

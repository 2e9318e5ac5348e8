"""Random graphs that are hard on Vela: branches, dilation, groups, slices, shared weights, state and CPU operators."""

import math

import numpy as np

from models.layers import NONE, RELU, RELU6, SAME, VALID, Tensor
from npu_encode.containers.detect import open_model
from npu_encode.containers.tflite.builder import builtin_options as options
from npu_encode.containers.tflite.builder import pack_model
from npu_encode.containers.tflite.schema import schema
from tests.support.graphs import RandomNetwork


def joined(*subgraphs):
    """One model of several, each of which has a single subgraph."""
    models = [open_model(data) for data in subgraphs]
    whole, contents = schema.ModelT(), []
    whole.version, whole.subgraphs, whole.operatorCodes = 3, [], []
    for number, each in enumerate(models):
        [graph] = each.model.subgraphs
        graph.name = f"graph_{number}"
        for tensor in graph.tensors:
            tensor.buffer += len(contents) if tensor.buffer else 0
        for operator in graph.operators or ():
            operator.opcodeIndex += len(whole.operatorCodes)
        whole.subgraphs.append(graph)
        whole.operatorCodes += each.model.operatorCodes
        contents += [each.buffer_content(index) for index in range(len(each.model.buffers))]
    return pack_model(whole, contents)


class Tangle(RandomNetwork):
    setup = None  # the network that initialises the variables

    def weights(self, values, scales=0.004, axis=0, zero_point=128):
        if self.dtype == "uint8":
            return self.graph.constant((values + 128).astype(np.uint8), np.ravel(scales)[0], zero_point, axis)
        return self.graph.constant(values.astype(np.int8), scales, 0, axis)

    def bias(self, x, channels, scales=0.004):
        values = self.random.integers(-4000, 4000, channels) * (256 if self.dtype == "int16" else 1)
        scales = np.ravel(scales)[: 1 if self.dtype == "uint8" else None].astype(np.float32)
        return self.graph.constant(values.astype("int64" if self.dtype == "int16" else "int32"), scales * x.scale)

    def convolve(self, x, weights, scales=0.004, stride=(1, 1), dilation=(1, 1), padding=SAME, depthwise=False, **more):
        """A convolution with a new bias. The weights' depth says how many groups it has."""
        shape = self.graph.tensors[weights].shape
        channels, taps = shape[3 if depthwise else 0], math.prod(shape[1 : 3 if depthwise else 4])
        spans = [(shape[1 + n] - 1) * dilation[n] * (padding == VALID) for n in range(2)]
        sizes = [-(-(x.shape[1 + n] - spans[n]) // stride[n]) for n in range(2)]
        output = self.tensor((1, *sizes, channels), x.scale * 0.17 * math.sqrt(taps), name=more.pop("name", None))
        more |= {"strideH": stride[0], "strideW": stride[1], "padding": padding}
        more |= {"dilationHFactor": dilation[0], "dilationWFactor": dilation[1]}
        operands = [x, weights, self.bias(x, channels, scales)]
        if depthwise:
            settings = options("DepthwiseConv2DOptions", depthMultiplier=channels // x.shape[3], **more)
            return self.apply("DEPTHWISE_CONV_2D", operands, output, settings)
        return self.apply("CONV_2D", operands, output, options("Conv2DOptions", **more))

    def strided_slice(self, x, begin, steps, end=None):
        end = end or x.shape
        shape = [len(range(*bounds)) for bounds in zip(begin, end, steps, strict=True)]
        operands = [x, *map(self.integers, (begin, end, steps))]
        return self.apply("STRIDED_SLICE", operands, self.like(x, shape), options("StridedSliceOptions"))

    def concatenate(self, parts, axis):
        shape = [sum(p.shape[n] for p in parts) if n == axis else size for n, size in enumerate(parts[0].shape)]
        return self.apply(
            "CONCATENATION", parts, self.like(parts[0], shape), options("ConcatenationOptions", axis=axis)
        )

    def lstm(self, x, units, time_major=False):
        """`x` has the axes batch, time and features, or time first."""
        batches = x.shape[int(time_major)]
        hidden = self.tensor((batches, units), 1 / self.half_range)
        cell = self.graph.tensor((batches, units), "int16", 2.0**-11)
        self.graph.tensors[hidden.number].isVariable = self.graph.tensors[cell].isVariable = True
        scale = 0.01 / math.sqrt(x.shape[2]) / (x.scale * self.half_range)
        fresh = [self.weights(self.random.integers(-127, 128, (units, x.shape[2])), 4 * scale) for _ in range(4)]
        recurrent = [self.weights(self.random.integers(-127, 128, (units, units))) for _ in range(4)]
        biases = [self.bias(x, units, 4 * scale) for _ in range(4)]
        operands = [x, *fresh, *recurrent, -1, -1, -1, *biases, -1, -1, hidden, cell, -1, -1, -1, -1]
        settings = options("UnidirectionalSequenceLSTMOptions", fusedActivationFunction=4, timeMajor=time_major)
        y = self.apply("UNIDIRECTIONAL_SEQUENCE_LSTM", operands, self.like(hidden, (*x.shape[:2], units)), settings)
        inner = [self.graph.tensor((0,), "float32") for _ in range(4)]
        self.graph.operators[-1].intermediates = [*inner, self.like(hidden, (0,)).number]
        return y

    def handle(self, name):
        resource = self.graph.tensor((), "int32")
        self.graph.tensors[resource].type = schema.TensorType.RESOURCE
        self.graph.operator("VAR_HANDLE", [], [resource], options("VarHandleOptions", container="", sharedName=name))
        return resource

    def with_variables(self):
        self.setup = Tangle(0, self.dtype)
        self.graph.operator("CALL_ONCE", [], [], options("CallOnceOptions", initSubgraphIndex=1))
        return self

    def serialise(self, *outputs):
        main = super().serialise(*outputs)
        return joined(main, self.setup.serialise()) if self.setup else main

    def _random_convolution(self, x, copies):
        """Convolutions of one input that share their weights, and differ in their biases."""
        depth, padding = x.shape[3], self.pick(SAME, SAME, VALID)
        dilation = self.pick((1, 1), (1, 1), (2, 2), (3, 3), (4, 4), self.pair((6, 6), 6))
        limits = [
            (n - 1) // step + 1 if padding == VALID else 4 for n, step in zip(x.shape[1:3], dilation, strict=True)
        ]
        size, stride = self.pair(limits, 4), self.pick((1, 1), (1, 1), (2, 2), self.pair((4, 4), 4))
        form = self.pick("plain", "depthwise", "depthwise" if self.dtype == "uint8" else "grouped")
        groups = self.pick(*(n for n in (1, 2, 3, 4, 8) if depth % n == 0)) if form == "grouped" else 1
        if form == "depthwise":
            values = self.random.integers(-70, 70, (1, *size, depth * self.pick(1, 1, 1, 2, 3)))
        else:
            values = self.random.integers(-70, 70, (groups, self.pick(1, 4, 9), *size, depth // groups))
            values[:] = values[0] if self.pick(True, False, False) else values
            values = values.reshape(-1, *values.shape[2:])
        axis = 3 if form == "depthwise" else 0
        scales = self.pick(0.004, self.random.uniform(0.003, 0.005, values.shape[axis]))
        weights, activation = self.weights(values, scales, axis), self.pick(NONE, NONE, RELU, RELU6)
        return [
            self.convolve(
                x,
                self.pick(weights, self.weights(values, scales, axis, self.pick(128, 128, 120))) if copy else weights,
                *(scales, stride, dilation, padding, form == "depthwise"),
                fusedActivationFunction=activation,
            )
            for copy in range(copies)
        ]

    def random_any_conv(self, x):
        return self._random_convolution(x, 1)[0]

    def random_shared_conv(self, x):
        return self.add(*self._random_convolution(x, 2), "SUB")

    def random_shared_transpose_conv(self, x):
        size, stride, depth = self.pick(2, 3), self.pick(1, 2), self.pick(4, 9)
        weights = self.weights(self.random.integers(-70, 70, (depth, size, size, x.shape[3])))
        shape = (1, x.shape[1] * stride, x.shape[2] * stride, depth)
        settings = options("TransposeConvOptions", padding=SAME, strideH=stride, strideW=stride)
        operands = [[self.integers(shape), weights, x, self.bias(x, depth)] for _ in range(2)]
        scale = x.scale * 0.3 * math.sqrt(x.shape[3])
        return self.add(*(self.apply("TRANSPOSE_CONV", each, self.tensor(shape, scale), settings) for each in operands))

    def _bounds(self, x):
        begin = [self.pick(0, int(self.random.integers(size)) // 2) for size in x.shape]
        return begin, [size - self.pick(0, (size - first) // 3) for first, size in zip(begin, x.shape, strict=True)]

    def random_strided_slice(self, x):
        begin, end = self._bounds(x)
        return self.strided_slice(x, begin, [1, *self.pair((3, 3), 3), self.pick(1, 1, 1, 1, 2)], end)

    def random_plain_slice(self, x):
        begin, end = self._bounds(x)
        shape = np.subtract(end, begin).tolist()
        return self.apply("SLICE", [x, self.integers(begin), self.integers(shape)], self.like(x, shape))

    def random_split(self, x):
        axis = self.pick(1, 2, 3)
        count = next((n for n in (2, 3) if x.shape[axis] % n == 0), 1)
        parts = [
            self.like(x, [size // count if n == axis else size for n, size in enumerate(x.shape)]) for _ in range(count)
        ]
        numbers = [part.number for part in parts]
        self.graph.operator("SPLIT", [self.integers(axis), x.number], numbers, options("SplitOptions", numSplits=count))
        return self.pick(*parts)

    def random_residual(self, x):
        return self.add(x, self.conv(x, self.pick(None, x.shape[3])))

    def random_fork(self, x):
        branch = self.pool(self.pick("MAX", "AVERAGE"), x, self.pair(x.shape[1:3], 3), padding=SAME)
        return self.concatenate([x, branch][:: self.pick(1, -1)], self.pick(1, 2, 3))

    def random_channel_max(self, x):
        return self.concatenate([x, self._reduction("REDUCE_MAX", x, [3], None)][:: self.pick(1, -1)], 3)

    def random_wide_exp(self, x):
        return self.apply("EXP", [x], self.tensor(x.shape, self.pick(8, 500) / self.half_range))

    def random_lstm(self, x):
        rows = self.pick(*(n for n in (1, 2, 3) if x.shape[1] % n == 0))
        steps = self.pick(*(n for n in (1, 2, 3, 4) if x.shape[2] % n == 0))
        flat = self.reshape(x, rows, steps, math.prod(x.shape) // rows // steps)
        y = self.lstm(flat, self.pick(4, 16, 21), self.pick(True, False))
        return self.reshape(y, 1, *y.shape)

    def random_variable(self, x):
        """Joins the input to that of the inference before, as a streaming model does."""
        name = f"state_{len(self.graph.tensors)}"
        start = self.setup.tensor(x.shape, x.scale, x.zero_point, values=self.random.integers(0, 100, x.shape))
        self.setup.graph.operator("ASSIGN_VARIABLE", [self.setup.handle(name), start.number], [])
        resource = self.handle(name)
        both = self.concatenate([self.apply("READ_VARIABLE", [resource], self.like(x)), x], 1)
        kept = self.strided_slice(both, [0, x.shape[1], 0, 0], [1] * 4)
        self.graph.operator("ASSIGN_VARIABLE", [resource, kept.number], [])
        return both

    def random_cpu(self, x):
        """Vela leaves a floating-point detour to the CPU."""
        real, negated = (Tensor(self.graph.tensor(x.shape, "float32"), x.shape, 0, 0) for _ in range(2))
        return self.apply("QUANTIZE", [self.apply("NEG", [self.apply("DEQUANTIZE", [x], real)], negated)], self.like(x))

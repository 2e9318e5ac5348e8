"""Small random graphs of the operators that Vela puts on Ethos-U55 and Ethos-U65."""

import math

import numpy as np

from models.layers import NONE, RELU, RELU6, SAME, VALID, Network
from npu_encode.containers.tflite.builder import builtin_options as options


class RandomNetwork(Network):
    """Each `random_` method takes a feature map of rank 4 and returns another."""

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def pair(self, limits, most):
        return tuple(int(self.random.integers(1, min(limit, most) + 1)) for limit in limits)

    def feature_map(self):
        return self.input(1, *(int(self.random.integers(2, 14)) for _ in range(2)), self.pick(1, 3, 8, 16, 19, 40))

    def values(self, shape, scale):
        limits = np.iinfo(self.dtype)
        return self.tensor(shape, scale, values=self.random.integers(limits.min, limits.max, shape, endpoint=True))

    def operand(self, x):
        shape = self.pick(
            x.shape, x.shape, (1, 1, 1, 1), (1, 1, 1, x.shape[3]), (1, x.shape[1], 1, 1), (1, 1, *x.shape[2:])
        )
        scale = x.scale * self.pick(1, self.random.uniform(0.3, 3))
        if self.pick(True, False):
            return self.values(shape, scale)
        self.inputs.append(self.tensor(shape, scale))
        return self.inputs[-1]

    def operands(self, x):
        return [x, self.operand(x)][:: self.pick(1, -1)]

    def _convolution(self, x, channels):
        padding, dilation = self.pick(SAME, VALID), self.pick((1, 1), (1, 1), (2, 2), (1, 2))
        limits = [
            (size - 1) // step + 1 if padding == VALID else 10
            for size, step in zip(x.shape[1:3], dilation, strict=True)
        ]
        stride = self.pair((3, 3), 3) if dilation == (1, 1) else (1, 1)
        return self.conv(
            x,
            channels,
            self.pair(limits, self.pick(3, 10)),
            stride,
            dilation,
            padding,
            self.pick(NONE, NONE, RELU, RELU6),
        )

    def random_conv(self, x):
        return self._convolution(x, self.pick(1, 5, 16, 37))

    def random_depthwise(self, x):
        return self._convolution(x, None)

    def random_dense(self, x):
        y = self.dense(
            self.reshape(x, x.shape[1], x.shape[2] * x.shape[3]), self.pick(1, 9, 32), self.pick(True, False)
        )
        return self.reshape(y, 1, 1, *y.shape)

    def random_transpose_conv(self, x):
        size, stride, padding, depth = self.pick(2, 3, 4), self.pick(1, 2, 2), self.pick(SAME, VALID), self.pick(4, 17)
        weights, biases, scale = self.parameters(x, (depth, size, size, x.shape[3]), 0)
        shape = (1, *(n * stride + (size - stride) * (padding == VALID) for n in x.shape[1:3]), depth)
        settings = options("TransposeConvOptions", padding=padding, strideH=stride, strideW=stride)
        return self.apply(
            "TRANSPOSE_CONV", [self.integers(shape), weights, x, biases], self.tensor(shape, scale), settings
        )

    def random_max_pool(self, x):
        return self.pool("MAX", x, self.pair(x.shape[1:3], 5), self.pair((3, 3), 3), self.pick(SAME, VALID))

    def random_average_pool(self, x):
        return self.pool("AVERAGE", x, self.pair(x.shape[1:3], 5), self.pair((3, 3), 3), self.pick(SAME, VALID))

    def random_add(self, x):
        return self.add(*self.operands(x))

    def random_sub(self, x):
        return self.add(*self.operands(x), "SUB")

    def random_mul(self, x):
        a, b = self.operands(x)
        return self.apply(
            "MUL", [a, b], self.tensor(x.shape, a.scale * b.scale * self.half_range), options("MulOptions")
        )

    @property
    def half_range(self):
        return 32768 if self.dtype == "int16" else 128

    def random_squared_difference(self, x):
        a, b = self.operands(x)
        return self.apply(
            "SQUARED_DIFFERENCE", [a, b], self.tensor(x.shape, (a.scale + b.scale) ** 2 * self.half_range / 2)
        )

    def _extremum(self, kind, x):
        self.inputs.append(self.like(x))
        return self.apply(kind, [x, self.inputs[-1]], self.like(x))

    def random_minimum(self, x):
        return self._extremum("MINIMUM", x)

    def random_maximum(self, x):
        return self._extremum("MAXIMUM", x)

    def _unary(self, kind, x, settings=None):
        return self.apply(kind, [x], self.tensor(x.shape, x.scale * self.random.uniform(0.7, 1.4)), settings)

    def random_abs(self, x):
        return self._unary("ABS", x)

    def random_relu(self, x):
        return self._unary(self.pick("RELU", "RELU6"), x)

    def random_quantize(self, x):
        return self._unary("QUANTIZE", x)

    def random_hard_swish(self, x):
        return self._unary("HARD_SWISH", x)

    def random_gelu(self, x):
        return self._unary("GELU", x, options("GeluOptions"))

    def random_leaky_relu(self, x):
        settings = options("LeakyReluOptions", alpha=float(self.random.uniform(0.05, 0.9)))
        return self.pick(
            lambda: self._unary("LEAKY_RELU", x, settings),
            lambda: self.apply("LEAKY_RELU", [x], self.like(x), settings),
        )()

    def random_prelu(self, x):
        return self.apply(
            "PRELU", [x, self.values((1, 1, x.shape[3]), 1 / self.half_range)], self.tensor(x.shape, x.scale)
        )

    def random_exp(self, x):
        if x.scale * self.half_range > 8:  # Vela's table wraps where exp() leaves the range of int32
            x = self.apply("QUANTIZE", [x], self.tensor(x.shape, 4 / self.half_range))
        return self.apply("EXP", [x], self.tensor(x.shape, 8 / self.half_range))

    def random_logistic(self, x):
        return self.unit_interval("LOGISTIC", x)

    def random_softmax(self, x):
        return self.unit_interval("SOFTMAX", x)

    def random_tanh(self, x):
        return self.apply("TANH", [x], self.tensor(x.shape, 1 / self.half_range, 128 * (self.dtype == "uint8")))

    def _reduction(self, kind, x, axes, gain):
        shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        output = self.like(x, shape) if gain is None else self.tensor(shape, x.scale * gain)
        return self.apply(kind, [x, self.integers(axes)], output, options("ReducerOptions", keepDims=True))

    def random_mean(self, x):
        return self._reduction("MEAN", x, self.pick([1, 2], [1], [2]), 0.6)

    def random_sum(self, x):
        return self._reduction("SUM", x, [3], math.sqrt(x.shape[3]))

    def random_reduce_max(self, x):
        return self._reduction("REDUCE_MAX", x, [self.pick(1, 2)], None)

    def _padded(self, kind, x, most, settings=None):
        margins = [(0, 0), *(tuple(int(n) for n in self.random.integers(0, limit + 1, 2)) for limit in most)]
        shape = [size + sum(margin) for size, margin in zip(x.shape, margins, strict=True)]
        return self.apply(kind, [x, self.integers(margins)], self.like(x, shape), settings)

    def random_pad(self, x):
        return self._padded("PAD", x, (5, 5, self.pick(0, 9)))

    def random_mirror_pad(self, x):
        limits = (min(x.shape[1] - 1, 2), min(x.shape[2] - 1, 2), 0)
        return self._padded("MIRROR_PAD", x, limits, options("MirrorPadOptions", mode=self.pick(0, 1)))

    def random_concatenation(self, x):
        axis = self.pick(1, 2, 3)
        self.inputs.append(self.like(x))
        shape = [size * (1 + (n == axis)) for n, size in enumerate(x.shape)]
        return self.apply(
            "CONCATENATION", [x, self.inputs[-1]], self.like(x, shape), options("ConcatenationOptions", axis=axis)
        )

    def random_slice(self, x):
        begin = [int(self.random.integers(size)) // 2 for size in x.shape]
        steps = [1, self.pick(1, 2), self.pick(1, 2), 1]
        shape = [len(range(first, size, step)) for first, size, step in zip(begin, x.shape, steps, strict=True)]
        operands = [x, *map(self.integers, (begin, x.shape, steps))]
        return self.apply("STRIDED_SLICE", operands, self.like(x, shape), options("StridedSliceOptions"))

    def random_transpose(self, x):
        order = [0, *map(int, self.random.permutation([1, 2, 3]))]
        return self.apply("TRANSPOSE", [x, self.integers(order)], self.like(x, [x.shape[axis] for axis in order]))

    def random_reverse(self, x):
        return self.apply("REVERSE_V2", [x, self.integers([self.pick(1, 2)])], self.like(x))

    def random_tile(self, x):
        times = self.pick([1, 2, 1, 1], [1, 1, 3, 1], [1, 1, 1, 2])
        return self.apply("TILE", [x, self.integers(times)], self.like(x, np.multiply(x.shape, times).tolist()))

    def _resize(self, kind, x, settings):
        sizes = [size * 2 for size in x.shape[1:3]]
        return self.apply(kind, [x, self.integers(sizes)], self.like(x, (1, *sizes, x.shape[3])), settings)

    def random_resize_nearest(self, x):
        return self._resize("RESIZE_NEAREST_NEIGHBOR", x, options("ResizeNearestNeighborOptions"))

    def random_resize_bilinear(self, x):
        return self._resize(
            "RESIZE_BILINEAR", x, options("ResizeBilinearOptions", halfPixelCenters=self.pick(True, False))
        )

    def random_matmul(self, x):
        self.inputs.append(other := self.tensor((1, x.shape[1], x.shape[3], self.pick(1, 6)), x.scale))
        output = self.tensor((*x.shape[:3], other.shape[3]), x.scale**2 * self.half_range * math.sqrt(x.shape[3]))
        return self.apply("BATCH_MATMUL", [x, other], output, options("BatchMatMulOptions"))

    def on_the_cpu(self, x):
        return self.apply("L2_NORMALIZATION", [x], self.tensor(x.shape, 1 / 128, 128 * (self.dtype == "uint8")))

    def layer(self, name, x):
        return getattr(self, name if name == "on_the_cpu" else f"random_{name}")(x)


LAYERS = [name.removeprefix("random_") for name in vars(RandomNetwork) if name.startswith("random_")]

# What LiteRT 1.2.0 has no kernel for, and what the manual lists as inexact in Vela's lowering.
_LEFT_OUT = {
    "int8": {"sum"},
    "uint8": {"sum", "transpose", "abs", "prelu", "gelu", "exp", "matmul", "squared_difference"},
    "int16": {"sum", "prelu", "gelu", "tile", "hard_swish", "squared_difference"},
}
EXACT_LAYERS = {dtype: [name for name in LAYERS if name not in left_out] for dtype, left_out in _LEFT_OUT.items()}


def chain(seed, dtype, layers):
    """The layers one after another. Some outputs on the way are outputs of the model too."""
    net = RandomNetwork(seed, dtype)
    x, outputs = net.feature_map(), []
    for name in layers:
        if math.prod(x.shape) < 40_000:
            outputs += [x] * (x not in net.inputs and net.pick(False, False, True))
            x = net.layer(name, x)
    return net.serialise(*dict.fromkeys([*outputs, x]))


def side_by_side(seed, dtype, layers):
    net = RandomNetwork(seed, dtype)
    return net.serialise(*[net.layer(name, net.feature_map()) for name in layers])

"""Random TOSA graphs in the forms that ExecuTorch writes, made and judged by tosa-tools."""

import importlib
import importlib.util
import math
from typing import NamedTuple

import numpy as np

from tests.support.paths import require

_TYPES = {"int8": "INT8", "int16": "INT16", "int32": "INT32", "int48": "INT48", "bool": "BOOL"}


def tosa_tool(name):
    package = "tosa_tools." if importlib.util.find_spec("tosa_tools") else ""
    require(importlib.util.find_spec(package + name), "tosa-tools is not installed")
    return importlib.import_module(package + name)


def tosa_reference(model, runs):
    results = [tosa_tool("tosa_reference_model").run(model, inputs) for inputs in runs]
    if any(status.name != "TOSA_VALID" for _, status in results):
        raise RuntimeError("the graph's result is not defined")
    return [outputs for outputs, _ in results]


class Map(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: str
    zero_point: int = 0


class TosaNetwork:
    """Each `random_` method takes a narrow NHWC tensor and returns another."""

    def __init__(self, seed, dtype="int8"):
        self.ts, self.random, self.dtype, self.count = (
            tosa_tool("tosa_serializer"),
            np.random.default_rng(seed),
            dtype,
            0,
        )
        self.file = self.ts.TosaSerializer(targetMajor=1, targetMinor=0, targetPatch=0, targetDraft=False)
        self.block = self.file.currRegion.currBasicBlock
        self.propagate = self.ts.NanPropagationMode.PROPAGATE

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def _name(self):
        self.count += 1
        return f"tensor_{self.count}"

    def _type(self, dtype):
        return getattr(self.ts.DType, _TYPES[dtype])

    def zero_point(self):
        return int(self.random.integers(-30, 30)) if self.dtype == "int8" else 0

    def input(self, *shape):
        x = Map(self._name(), shape, self.dtype, self.zero_point())
        self.file.addInputTensor(self.ts.TosaSerializerTensor(x.name, list(shape), self._type(self.dtype)))
        return x

    def constant(self, values, dtype):
        values = np.array(values, "int64" if dtype == "int48" else dtype, ndmin=1)
        self.file.addConst(list(values.shape), self._type(dtype), values, name := self._name())
        return Map(name, values.shape, dtype)

    def shape(self, values):
        self.file.addConst([len(values)], self.ts.DType.SHAPE, np.array(values, np.int64), name := self._name())
        return Map(name, (len(values),), "shape")

    def apply(self, kind, title, inputs, shape, dtype, zero_point=0, **settings):
        y, attribute = Map(self._name(), tuple(map(int, shape)), dtype, zero_point), self.ts.TosaSerializerAttribute()
        self.block.addTensor(y.name, list(y.shape), self._type(dtype))
        getattr(attribute, f"{title}Attribute")(**settings)
        self.file.addOperator(getattr(self.ts.Op, kind), [each.name for each in inputs], [y.name], attribute)
        return y

    def same(self, kind, title, x, operands=(), shape=None, **settings):
        return self.apply(kind, title, [x, *operands], x.shape if shape is None else shape, *x[2:], **settings)

    def rescale(self, x, factors, dtype=None):
        dtype, is_long = dtype or self.dtype, x.dtype != "int48"
        fractions, exponents = np.frexp(np.array(factors, float, ndmin=1))
        bits, zero_point = 31 if is_long else 15, self.zero_point() if dtype == "int8" else 0
        multipliers = self.constant(np.floor(fractions * 2**bits), "int32" if is_long else "int16")
        ends = self.constant(x.zero_point, x.dtype), self.constant(zero_point, dtype)
        rounding = self.pick("SINGLE_ROUND", "DOUBLE_ROUND" if is_long else "SINGLE_ROUND")
        settings = {"scale32": is_long, "rounding_mode": getattr(self.ts.RoundingMode, rounding)}
        settings |= {"per_channel": len(fractions) > 1, "input_unsigned": False, "output_unsigned": False}
        operands = [x, multipliers, self.constant(bits - exponents, "int8"), *ends]
        return self.apply("RESCALE", "Rescale", operands, x.shape, dtype, zero_point, **settings)

    @property
    def sums(self):
        return "int32" if self.dtype == "int8" else "int48"

    def convolve(self, x, weights, factors, stride=1, dilation=1, depthwise=False):
        taps = weights.shape[:2] if depthwise else weights.shape[1:3]
        channels = math.prod(weights.shape[2:]) if depthwise else len(weights)
        pads, sizes = [], []
        for size, tap in zip(x.shape[1:3], taps, strict=True):
            reach = (tap - 1) * dilation + 1
            before = (reach - 1) // 2
            pads += [before, reach - 1 - before + (1 - size) % stride]
            sizes.append((size + sum(pads[-2:]) - reach) // stride + 1)
        biases = self.constant(self.random.integers(-4000, 4000, channels), self.sums)
        operands = [
            x,
            self.constant(weights, "int8"),
            biases,
            self.constant(x.zero_point, x.dtype),
            self.constant(0, "int8"),
        ]
        settings = {"pad": pads, "stride": [stride] * 2, "dilation": [dilation] * 2, "local_bound": False}
        names = ("DEPTHWISE_CONV2D", "DepthwiseConv2d") if depthwise else ("CONV2D", "Conv2d")
        y = self.apply(*names, operands, (1, *sizes, channels), self.sums, acc_type=self._type(self.sums), **settings)
        return self.rescale(y, factors)

    def _convolutions(self, x, copies):
        taps, depthwise = (self.pick(1, 2, 3), self.pick(1, 3, 4)), self.pick(False, False, True)
        shape = (*taps, x.shape[3], self.pick(1, 1, 2)) if depthwise else (self.pick(1, 8, 19), *taps, x.shape[3])
        weights = self.random.integers(-90, 90, shape)
        channels = math.prod(shape[2:]) if depthwise else shape[0]
        factors = self.random.uniform(0.7, 1.4, self.pick(1, channels)) / 50 / math.sqrt(weights.size / channels)
        stride, dilation = self.pick((1, 1), (1, 1), (2, 1), (3, 1), (1, 2), (1, 3), (4, 1))
        return [self.convolve(x, weights, factors, stride, dilation, depthwise) for _ in range(copies)]

    def random_conv(self, x):
        return self._convolutions(x, 1)[0]

    def random_shared_conv(self, x):
        return self.combine("SUB", *self._convolutions(x, 2))

    def combine(self, kind, a, b):
        room = 2 ** (12 if self.dtype == "int8" else 6)
        wide = [self.rescale(each, room * self.pick(1, self.random.uniform(0.3, 1)), "int32") for each in (a, b)]
        extra = {"nan_mode": self.propagate} if kind.endswith("MUM") else {}
        return self.rescale(self.same(kind, kind.capitalize(), wide[0], wide[1:], **extra), 0.7 / room)

    def random_binary(self, x):
        other = self.input(*self.pick(x.shape, (1, 1, 1, x.shape[3]), (1, 1, 1, 1)))
        return self.combine(self.pick("ADD", "SUB", "MAXIMUM", "MINIMUM"), x, other)

    def random_mul(self, x):
        a, b = (self.rescale(each, 1, "int32") for each in (x, self.input(*x.shape)))
        product = self.same("MUL", "Mul", a, [b, self.constant(0, "int8")])
        return self.rescale(product, 1.3 / np.iinfo(self.dtype).max)

    def random_rescale(self, x):
        return self.rescale(x, self.random.uniform(0.2, 3))

    def random_clamp(self, x):
        limits = np.sort(self.random.integers(np.iinfo(self.dtype).min, np.iinfo(self.dtype).max, 2)).astype(self.dtype)
        low, high = (list(each.tobytes()) for each in limits)
        return self.same("CLAMP", "Clamp", x, min_val=low, max_val=high, nan_mode=self.propagate)

    def random_table(self, x):
        if self.dtype == "int8":
            return self.same("TABLE", "Table", x, [self.constant(self.random.integers(-128, 128, 256), "int8")])
        table = self.constant(np.sin(np.linspace(0, self.pick(3, 20), 513)) * 30000, "int16")
        return self.rescale(self.apply("TABLE", "Table", [x, table], x.shape, "int32"), 1 / 128)

    def random_pool(self, x):
        kernel, stride = [self.pick(1, 2, 3), self.pick(2, 3)], self.pick(1, 2)
        pads, sizes = [], []
        for size, tap in zip(x.shape[1:3], kernel, strict=True):
            step = stride if tap > 2 else 1
            pads += [(tap - 1) // 2, tap // 2 + (1 - size) % step]
            sizes.append((size + sum(pads[-2:]) - tap) // step + 1)
        settings = {"kernel": kernel, "stride": [stride if tap > 2 else 1 for tap in kernel], "pad": pads}
        shape = (1, *sizes, x.shape[3])
        if self.pick(True, False):
            return self.same("MAX_POOL2D", "MaxPool2d", x, shape=shape, nan_mode=self.propagate, **settings)
        ends = [self.constant(x.zero_point, x.dtype) for _ in range(2)]
        return self.same("AVG_POOL2D", "AvgPool2d", x, ends, shape, acc_type=self._type("int32"), **settings)

    def random_transpose(self, x):
        order = [0, *map(int, self.random.permutation([1, 2, 3]))]
        return self.same("TRANSPOSE", "Transpose", x, shape=[x.shape[axis] for axis in order], perms=order)

    def random_slice(self, x):
        start = [int(self.random.integers(size)) // 2 for size in x.shape]
        sizes = [size - first - self.pick(0, (size - first) // 3) for size, first in zip(x.shape, start, strict=True)]
        return self.same("SLICE", "Slice", x, [self.shape(start), self.shape(sizes)], sizes)

    def random_pad(self, x):
        widths = np.array([0, 0, *self.random.integers(0, 3, 4), 0, self.pick(0, 5)])
        operands = [self.shape(widths), self.constant(self.pick(x.zero_point, 7), x.dtype)]
        return self.same("PAD", "Pad", x, operands, x.shape + widths.reshape(4, 2).sum(axis=1))

    def random_concat(self, x):
        axis = self.pick(1, 2, 3)
        shape = [size * (1 + (number == axis)) for number, size in enumerate(x.shape)]
        return self.same("CONCAT", "Concat", x, [self.random_clamp(x)], shape, axis=axis)

    def random_reshape(self, x):
        shape = self.pick((1, x.shape[2], x.shape[1], x.shape[3]), (1, 1, x.shape[1], x.shape[2] * x.shape[3]))
        return self.same("RESHAPE", "Reshape", x, [self.shape(shape)], shape)

    def random_reverse(self, x):
        return self.same("REVERSE", "Reverse", x, axis=self.pick(1, 2))

    def random_reduce(self, x):
        axis = self.pick(1, 2, 3)
        shape = [1 if number == axis else size for number, size in enumerate(x.shape)]
        if self.pick(True, False):
            return self.same("REDUCE_MAX", "ReduceMax", x, shape=shape, axis=axis, nan_mode=self.propagate)
        sums = self.same("REDUCE_SUM", "ReduceSum", self.rescale(x, 1, "int32"), shape=shape, axis=axis)
        return self.rescale(sums, 0.9 / math.sqrt(x.shape[axis]))

    def serialise(self, *outputs):
        for each in outputs:
            self.file.addOutputTensor(self.block.tensors[each.name])
        return bytes(self.file.serialize())


LAYERS = [name.removeprefix("random_") for name in vars(TosaNetwork) if name.startswith("random_")]


def random_tosa(seed):
    net = TosaNetwork(seed, ("int8", "int8", "int16")[seed % 3])
    x = net.input(1, *(int(net.random.integers(3, 14)) for _ in range(2)), net.pick(1, 3, 8, 16, 21))
    for _ in range(net.pick(2, 3, 4, 5)):
        if math.prod(x.shape) < 10_000:
            x = getattr(net, f"random_{net.pick('conv', 'conv', 'shared_conv', *LAYERS)}")(x)
    return net.serialise(x)

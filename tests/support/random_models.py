"""Random models for the campaign, with inputs that reach their layers' extremes, and an outside judge for each."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from models.layers import RELU, VALID, Tensor
from npu_encode.containers.detect import open_model
from npu_encode.containers.tflite.builder import builtin_options as options
from npu_encode.containers.tflite.builder import operator_code
from npu_encode.containers.tflite.schema import code_kind
from npu_encode.graph.editing import EditableModel
from tests.support.graphs import EXACT_LAYERS
from tests.support.oracles import installed_litert, old_litert, seeded_runs, tflite_micro
from tests.support.tangles import joined
from tests.support.u85_graphs import U85Network

CUSTOM = "MyFrontEnd"  # it copies its input, which no compiler can know


class Extreme(U85Network):
    aim = None  # the first input that drives a detector's first channel highest

    def random_detector(self, x):
        """Its scale fits the highest sum that it can have, which noise never comes near."""
        size, limits = self.pair(x.shape[1:3], 5), np.iinfo(self.dtype)
        values = self.random.choice([-60, 60], (self.pick(2, 4, 7), *size, x.shape[3]))
        y = self.convolve(x, self.weights(values), padding=VALID, fusedActivationFunction=RELU)
        lowest = 0 if self.dtype == "int16" else limits.min
        scale = float(np.float32(0.24 * values[0].size * x.scale * self.half_range / (limits.max - lowest) * 0.9))
        quantisation = self.graph.tensors[y.number].quantization
        quantisation.scale[0], quantisation.zeroPoint[0] = scale, lowest
        if x == self.inputs[0]:
            tiled = np.tile(values[:1], (1, x.shape[1], x.shape[2], 1))[:, : x.shape[1], : x.shape[2]]
            self.aim = np.where(tiled > 0, limits.max, limits.min).astype(self.dtype)
        return y._replace(scale=scale, zero_point=lowest)

    def random_any_sum(self, x):
        axes = self.pick([1], [2], [3], [1, 2], [2, 3], [1, 3], [1, 2, 3], [-1])
        count = math.prod(x.shape[axis] for axis in axes)
        return self._reduction("SUM", x, [axis % 4 for axis in axes], self.pick(1.3, math.sqrt(count), count / 3))

    def random_log(self, x):
        return self.apply("LOG", [x], self.tensor(x.shape, 6 / self.half_range))

    def random_narrow_bias(self, x):
        return self.with_narrow_bias(self.conv(x, 5, (self.pick(1, 3), 1)))

    def with_narrow_bias(self, y):
        bias = self.graph.operators[-1].inputs[2]
        quantisation = self.graph.tensors[bias].quantization
        values = self.random.integers(-9000, 9000, y.shape[3]).astype(np.int32)
        self.graph.operators[-1].inputs[2] = self.graph.constant(values, quantisation.scale)
        return y

    def random_dilation_by_batches(self, x):
        block, taps = np.array(self.pair((3, 4), 4)), np.array(self.pair((3, 3), 3))
        total = (taps - 1) * block
        before = self.pick(total, total // 2, total * 0)
        extra = -(x.shape[1:3] + total) % block
        paddings = np.stack([before, total - before + extra], axis=1)
        shape = (int(block.prod()), *((x.shape[1:3] + total + extra) // block).tolist(), x.shape[3])
        batches = self.apply("SPACE_TO_BATCH_ND", [x, *map(self.integers, (block, paddings))], self.like(x, shape))
        y = self.conv(batches, self.pick(None, 6), tuple(taps.tolist()), padding=VALID)
        self.graph.tensors[y.number].shape[0] = shape[0]
        settings = map(self.integers, (block, np.stack([extra * 0, extra], axis=1)))
        return self.apply("BATCH_TO_SPACE_ND", [y, *settings], self.like(y, (*x.shape[:3], y.shape[3])))

    def random_custom(self, x):
        y = self.apply(CUSTOM, [x, self.integers(x.shape)], self.like(x))
        self.graph.operators[-1].customOptions = [0]
        return y

    def random_mostly_dead(self, x):
        """A dense layer of which one or two outputs are ever above 0."""
        y = self.dense(self.reshape(x, 1, math.prod(x.shape)), 12, per_channel=True)
        operator = self.graph.operators[-1]
        operator.builtinOptions.fusedActivationFunction = RELU
        biases = np.where(np.arange(12) < self.pick(1, 1, 2), 50, -(2**30))
        details = self.graph.tensors[operator.inputs[2]]
        operator.inputs[2] = self.graph.constant(
            biases.astype("int64" if details.type == 4 else "int32"), details.quantization.scale
        )
        return self.reshape(self.dense(y, 16), 1, 2, 2, 4)

    def returned_to(self, x, y):
        """Gives `y` the shape and the quantisation of `x`, as the result of a branch or a loop must have."""
        flat, size = self.reshape(y, 1, math.prod(y.shape)), math.prod(x.shape)
        while flat.shape[1] < size:
            flat = self.concatenate([flat, flat], 1)
        cut = self.apply("SLICE", [flat, self.integers([0, 0]), self.integers([1, size])], self.like(y, (1, size)))
        return self.apply("QUANTIZE", [self.reshape(cut, *x.shape)], self.like(x))


_HARD = ["any_conv"] * 4 + ["shared_conv", "strided_slice"] * 2
_HARD += "plain_slice split residual fork cpu pad max_pool average_pool custom detector dilation_by_batches".split()
_RARE = {
    "int8": ["wide_exp", "log", "mostly_dead", "select", "gather", "any_resize"],
    "uint8": ["transpose"] * 4,
    "int16": ["wide_exp", "log", "log", "mostly_dead"],
}
# LiteRT 1.2.0 cannot judge these. A graph with one has only layers that its own judge computes as LiteRT 1.2.0 does.
_OTHERS = {
    "int8": (
        tflite_micro,
        ["lstm", "any_sum"],
        "conv depthwise strided_slice max_pool add residual cpu custom".split(),
    ),
    "int16": (
        tflite_micro,
        ["abs", "any_sum", "narrow_bias", "squared_difference"],
        "conv depthwise max_pool add custom".split(),
    ),
    "uint8": (installed_litert, ["any_sum"], "strided_slice max_pool add transpose custom".split()),
}


class RandomModel(NamedTuple):
    source: bytes
    runs: list[list[np.ndarray]]
    judge: Callable
    layers: list[str]


def without_custom(model):
    """Gives the custom operator its meaning, in a source or a compiled model."""
    if CUSTOM.encode() not in model:
        return model
    editable = EditableModel(open_model(model))
    for layer in editable.layers(CUSTOM):
        layer.operator.customOptions = None
    codes = editable.root.operatorCodes
    codes[:] = [operator_code("RESHAPE") if code_kind(code) == CUSTOM else code for code in codes]
    return editable.serialise()


def _grown(net, x, names, may_branch):
    seen, outputs = [], []
    for name in names:
        if seen and (math.prod(x.shape) > 10_000 or (may_branch and net.pick(*[False] * 5, True))):
            outputs, x = [*outputs, x], net.pick(*seen)  # a branch from an earlier tensor
        seen += [x] * (not seen or math.prod(x.shape) <= 10_000)
        x = net.layer(name, x)
    return [*outputs, x]


def _subgraph(seed, x, dtype, names, is_loop):
    """Its other operands are constants, since its caller gives it only `x`."""
    net = Extreme(seed, dtype)
    step = net.graph.tensor((1,), "int32") if is_loop else None
    net.inputs.append(given := net.like(x))
    y = net.returned_to(given, _grown(net, given, names, False)[-1])
    for extra in net.inputs[1:]:
        values = net.values(extra.shape, extra.scale)
        net.graph.tensors[extra.number].buffer = net.graph.tensors[values.number].buffer
    if not is_loop:
        return net.graph.serialise([given.number], [y.number])
    following = net.graph.tensor((1,), "int32")
    net.graph.operator("SUB", [step, net.integers([4])], [following], options("SubOptions"))
    return net.graph.serialise([step, given.number], [following, y.number])


def _with_control_flow(net, x, kind, pick_names):
    """Returns the result and the subgraphs. Only a mode above 5 takes the first branch, or enters the loop."""
    net.inputs.append(mode := Tensor(net.graph.tensor((1,), "int32", name="mode"), (1,), 0, 0))
    y, seeds = net.like(x), net.random.integers(1 << 30, size=2).tolist()
    if kind == "IF":
        condition = net.apply("GREATER", [mode, net.integers([5])], net.plain((1,), "bool"))
        net.apply("IF", [condition, x], y, options("IfOptions", thenSubgraphIndex=1, elseSubgraphIndex=2))
        return y, [_subgraph(seed, x, net.dtype, pick_names(), False) for seed in seeds]
    settings = options("WhileOptions", condSubgraphIndex=1, bodySubgraphIndex=2)
    net.graph.operator("WHILE", [mode.number, x.number], [net.graph.tensor((1,), "int32"), y.number], settings)
    test = Extreme(0, net.dtype)
    count, unused = test.plain((1,), "int32"), test.like(x)
    more = test.apply("GREATER", [count, test.integers([5])], test.plain((1,), "bool"))
    condition = test.graph.serialise([count.number, unused.number], [more.number])
    return y, [condition, _subgraph(seeds[0], x, net.dtype, pick_names(), True)]


def random_model(seed):
    net = Extreme(seed, ("int8", "int8", "uint8", "int16")[seed % 4])
    form = net.pick(*["plain"] * 5, "other judge", "other judge", "IF", "WHILE", "variable" * (net.dtype == "int8"))
    judge, special, alike = _OTHERS[net.dtype] if form == "other judge" else (old_litert, [], [])
    others = [*EXACT_LAYERS[net.dtype], "channel_max", "shared_transpose_conv", *_RARE[net.dtype] * 2]
    others = [name for name in others if (name, net.dtype) != ("abs", "int16")]
    used = []

    def pick_names(counts=(1, 2)):
        names = [net.pick(*(alike or net.pick(_HARD, others))) for _ in range(net.pick(*counts))]
        used.extend(names)
        return names

    names = pick_names((2, 3, 4, 5))
    if special or form == "variable":
        names.insert(net.pick(0, 1, 2), net.pick(*special or ["variable"]))
    if form == "variable":
        net.with_variables()
    x = net.input(1, *(int(net.random.integers(4, 17)) for _ in range(2)), net.pick(1, 3, 4, 8, 16, 24))
    if (start := net.pick(None, None, "detector", "quantise")) == "quantise":
        x = net.apply("QUANTIZE", [x], net.tensor(x.shape, x.scale * net.pick(0.7, 8)))
    elif start and judge is not installed_litert:
        x = net.random_detector(x)
    subgraphs = []
    if form in ("IF", "WHILE"):
        x, subgraphs = _with_control_flow(net, x, form, pick_names)
    main = net.serialise(*_grown(net, x, names, True))
    source = joined(main, *subgraphs) if subgraphs else main
    return RandomModel(
        source, extreme_runs(source, seed, net.aim), judge, [form, net.dtype, *names, *used[len(names) :]]
    )


def extreme_runs(source, seed, aim=None):
    """Noise, each end of the range, a mix of both, and what the detector looks for. Modes lie on both sides of 5."""
    runs, random = seeded_runs(source, 7, seed), np.random.default_rng(seed)
    for number, run in enumerate(runs):
        for place, values in enumerate(run):
            if values.dtype == np.int32:
                run[place] = np.array([(9, 0, 14)[number % 3]], np.int32)
            elif number in (3, 4, 5):
                ends = np.array([np.iinfo(values.dtype).min, np.iinfo(values.dtype).max], values.dtype)
                run[place] = ends[
                    random.integers(2, size=values.shape) if number == 5 else np.full(values.shape, number - 3)
                ]
    runs[-1][0] = runs[-1][0] if aim is None else aim
    return runs

"""Layers that Vela lowers to operations which only Ethos-U85 has."""

import numpy as np

from models.layers import SAME, VALID, Tensor
from npu_encode.containers.tflite.builder import builtin_options as options
from tests.support.tangles import Tangle

SIZES = [f"ethos-u85-{128 << n}" for n in range(5)]
MODES = ["Shared_Sram", "Dedicated_Sram", "Sram_Only"]


def options_of(size, mode):
    names = {"accelerator_config": size, "memory_mode": mode}
    return names | {"config": "Arm/vela.ini", "system_config": "Ethos_U85_SYS_DRAM_Mid"}


class U85Network(Tangle):
    def plain(self, shape, dtype):
        return Tensor(self.graph.tensor(shape, dtype), tuple(shape), 0, 0)

    def other(self, x):
        self.inputs.append(self.like(x))
        return self.inputs[-1]

    def compared(self, x, kind=None):
        kind = kind or self.pick("EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL")
        return self.apply(kind, [x, self.other(x)], self.plain(x.shape, "bool"))

    def selected(self, x, condition):
        return self.apply("SELECT_V2", [condition, x, self.other(x)], self.like(x), options("SelectV2Options"))

    def whole(self, x):
        return self.apply("CAST", [x], self.plain(x.shape, "int32"))

    def random_select(self, x):
        return self.selected(x, self.compared(x))

    def random_logic(self, x):
        negated = self.apply("LOGICAL_NOT", [self.compared(x)], self.plain(x.shape, "bool"))
        kind = self.pick("LOGICAL_AND", "LOGICAL_OR")
        return self.apply(kind, [negated, self.compared(x, "GREATER")], self.plain(x.shape, "bool"))

    def random_any(self, x):
        axis, kind = self.pick(1, 2, 3), self.pick("REDUCE_ANY", "REDUCE_ALL")
        output = self.plain([1 if n == axis else size for n, size in enumerate(x.shape)], "bool")
        operands = [self.compared(x, "GREATER"), self.integers([axis])]
        return self.apply(kind, operands, output, options("ReducerOptions", keepDims=True))

    def random_div(self, x):
        divisors = self.random.integers(1, 9, x.shape) * self.random.choice([-1, 1], x.shape)
        return self.apply(
            "DIV", [self.whole(x), self.integers(divisors)], self.plain(x.shape, "int32"), options("DivOptions")
        )

    def random_cast(self, x):
        square = self.apply("MUL", [wide := self.whole(x), wide], self.plain(x.shape, "int32"), options("MulOptions"))
        return self.apply("CAST", [square], self.plain(x.shape, self.pick("int8", "int16", "int64", "bool")))

    def random_wide_transpose(self, x):
        order = [0, *map(int, self.random.permutation([1, 2, 3]))]
        output = self.plain([x.shape[axis] for axis in order], "int32")
        return self.apply("TRANSPOSE", [self.whole(x), self.integers(order)], output)

    def random_argmax(self, x):
        axis, wide = self.pick(1, 2, 3), self.pick(False, True)
        output = self.plain([size for n, size in enumerate(x.shape) if n != axis], "int64" if wide else "int32")
        return self.apply(
            "ARG_MAX", [x, self.integers(axis)], output, options("ArgMaxOptions", outputType=4 if wide else 2)
        )

    def random_reduce_min(self, x):
        return self._reduction("REDUCE_MIN", x, [self.pick(1, 2, 3)], None)

    def random_argmax_of_rows(self, x):
        rows, output = self.reshape(x, *x.shape[1:]), self.plain(x.shape[2:], "int32")
        return self.apply("ARG_MAX", [rows, self.integers(0)], output, options("ArgMaxOptions", outputType=2))

    def random_tall_reduction(self, _):
        return self._reduction(self.pick("REDUCE_MIN", "REDUCE_MAX"), self.input(1, 300, 2, 3), [1], None)

    def random_gather(self, x):
        """Vela takes it only where all axes before the gathered one are batches."""
        axis, count = self.pick(1, 2), self.pick(1, 3, 7)
        dtype = self.pick("int32", "int64") if axis == 1 else "int32"  # Vela gets batches of int64 indices wrong
        indices = self.random.integers(0, x.shape[axis], (*x.shape[:axis], count)).astype(dtype)
        output = self.like(x, [count if n == axis else size for n, size in enumerate(x.shape)])
        settings = options("GatherOptions", axis=axis, batchDims=axis)
        return self.apply("GATHER", [x, self.graph.constant(indices)], output, settings)

    def random_wide_batched_gather(self, x):
        indices, output = np.zeros((*x.shape[:2], 2), np.int64), self.like(x, (*x.shape[:2], 2, x.shape[3]))
        settings = options("GatherOptions", axis=2, batchDims=2)
        return self.apply("GATHER", [x, self.graph.constant(indices)], output, settings)

    def random_gather_best(self, x):
        """Its indices depend on the data."""
        rows = self.reshape(x, x.shape[1] * x.shape[2], x.shape[3])
        best = self.apply(
            "ARG_MAX",
            [rows, self.integers(0)],
            self.plain([x.shape[3]], "int32"),
            options("ArgMaxOptions", outputType=2),
        )
        return self.apply("GATHER", [rows, best], self.like(x, [x.shape[3]] * 2), options("GatherOptions", axis=0))

    def random_scatter(self, x):
        count = x.shape[1] * x.shape[2]
        places = self.random.permutation(count + 3)[:count, None].astype(np.int32)
        operands = [
            self.graph.constant(places),
            self.reshape(x, count, x.shape[3]),
            self.integers([count + 3, x.shape[3]]),
        ]
        return self.apply("SCATTER_ND", operands, self.like(x, [count + 3, x.shape[3]]), options("ScatterNdOptions"))

    def random_reverse_channels(self, x):
        return self.apply("REVERSE_V2", [x, self.integers([3])], self.like(x))

    def random_any_resize(self, x):
        factor, corners = self.pick(2, 4, 8), self.pick(False, True)
        sizes = [(size - corners) * factor + corners for size in x.shape[1:3]]
        kind, name = self.pick(("RESIZE_BILINEAR", "Bilinear"), ("RESIZE_NEAREST_NEIGHBOR", "NearestNeighbor"))
        settings = options(
            f"Resize{name}Options", alignCorners=corners, halfPixelCenters=not corners and self.pick(False, True)
        )
        return self.apply(kind, [x, self.integers(sizes)], self.like(x, (1, *sizes, x.shape[3])), settings)

    def random_long_stride(self, x):
        return self.conv(
            x,
            self.pick(8, None),
            self.pair(x.shape[1:3], 6),
            (self.pick(4, 5), self.pick(1, 4)),
            padding=self.pick(SAME, VALID),
        )

    def random_wide_dilation(self, x):
        return self.conv(x, 8, (3, 3), dilation=(self.pick(3, 4), self.pick(1, 3)))

    def random_tall_window(self, _):
        return self.conv(self.input(1, 70, 3, 4), self.pick(8, None), (self.pick(66, 70), 2), padding=VALID)

    def random_large_pool(self, _):
        return self.pool(
            self.pick("MAX", "AVERAGE"), self.input(1, 20, 20, 8), (self.pick(9, 12), 10), (self.pick(2, 5), 4)
        )

    def random_chain(self, x):
        y = self.conv(x, 40)
        return self.random_logistic(self.random_mul(self.add(y, self.conv(x, 40, (1, 1)), "SUB")))

    def random_sparse(self, x):
        values = self.random.integers(-100, 100, (24, self.pick(1, 3), 3, 48))
        values.reshape(-1, 4)[:, self.random.permutation(4)[:2]] = 0
        return self.convolve(self.conv(x, 48, (1, 1)), self.weights(values))

    def random_few_values(self, _):
        values = self.random.choice(self.random.integers(-99, 99, self.pick(3, 12)), (64, 256))
        x = self.input(1, 256)
        operands = [x, self.weights(values), self.bias(x, 64)]
        return self.apply(
            "FULLY_CONNECTED", operands, self.tensor((1, 64), x.scale * 3), options("FullyConnectedOptions")
        )


def single(seed, dtype, name):
    net = U85Network(seed, dtype)
    x = net.feature_map()
    y = net.layer(name, x)
    if not any(x.number in operator.inputs for operator in net.graph.operators):
        net.inputs.remove(x)
    return net.serialise(y)

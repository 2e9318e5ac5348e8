"""Random variants of the layers that Vela leaves to the CPU, or runs in a very slow form."""

import math

import numpy as np

from models.layers import NONE, RELU, SAME, VALID, Tensor
from npu_encode.containers.tflite.builder import builtin_options as options
from tests.support.graphs import RandomNetwork


class CpuLayers(RandomNetwork):
    """Each `with_` method returns a whole model, in which a convolution comes before such a layer."""

    def between(self, low, high):
        return int(self.random.integers(low, high + 1))

    def features(self, height=None, width=None, depth=None, activation=NONE):
        x = self.input(1, height or self.between(3, 12), width or self.between(3, 12), 4)
        return self.conv(x, depth or self.pick(3, 8, 16, 21, 32), (1, 1), activation=activation)

    def plain(self, shape, dtype):
        return Tensor(self.graph.tensor(shape, dtype), tuple(shape), 0, 0)

    def model(self, *results):
        """Some results go on into another convolution."""
        ends = [
            self.conv(y, 5, (1, 1)) if y.scale and len(y.shape) == 4 and y.shape[0] == 1 and self.pick(0, 1) else y
            for y in results
        ]
        return self.serialise(*ends)

    def moved(self, kind, x, operands, shape, settings=None):
        return self.apply(kind, [x, *map(self.integers, operands)], self.like(x, list(map(int, shape))), settings)

    def transposed(self, x, order):
        return self.moved("TRANSPOSE", x, [order], [x.shape[axis] for axis in order])

    def gathered(self, x, axis, indices):
        shape = *x.shape[:axis], *np.shape(indices), *x.shape[axis + 1 :]
        return self.moved("GATHER", x, [indices], shape, options("GatherOptions", axis=axis))

    def with_gather(self):
        x, axis = self.features(), self.between(1, 3)
        indices = self.random.integers(0, x.shape[axis], self.pick((), (self.between(1, 20),), (2, 3)))
        return self.model(self.gathered(x, axis, indices))

    def with_steps(self):
        x = self.features()
        steps = [1, self.pick(1, -1, 2, -2), self.pick(1, 3, -1), self.pick(2, 3, 4, -1)]
        shape = [len(range(size)[::step]) for size, step in zip(x.shape, steps, strict=True)]
        settings = options("StridedSliceOptions", beginMask=15, endMask=15)
        return self.model(self.moved("STRIDED_SLICE", x, [[0] * 4, [0] * 4, steps], shape, settings))

    def with_shuffle(self):
        groups, size = self.pick(2, 2, 3, 4), self.pick(4, 8, 12, 29)
        x = self.features(depth=groups * size)
        _, height, width, depth = x.shape
        y = self.transposed(self.reshape(self.transposed(x, [0, 3, 1, 2]), groups, size, height * width), [1, 0, 2])
        if self.pick(True, False):
            return self.model(self.transposed(self.reshape(y, 1, depth, height, width), [0, 2, 3, 1]))
        parts = self.reshape(y, groups, 1, size, height, width)
        return self.model(*(self.transposed(self.gathered(parts, 0, n), [0, 2, 3, 1]) for n in range(groups)))

    def with_blocks(self):
        block = self.pick(2, 3, 4)
        if self.pick(True, False):
            _, height, width, depth = (x := self.features(depth=block * block * self.pick(1, 3, 8))).shape
            shape, kind = (1, height * block, width * block, depth // block**2), "DEPTH_TO_SPACE"
        else:
            _, height, width, depth = (x := self.features(block * self.between(1, 5), block * self.between(1, 5))).shape
            shape, kind = (1, height // block, width // block, depth * block**2), "SPACE_TO_DEPTH"
        name = "DepthToSpaceOptions" if kind == "DEPTH_TO_SPACE" else "SpaceToDepthOptions"
        return self.model(self.moved(kind, x, [], shape, options(name, blockSize=block)))

    def _corners(self):
        return self.pick({}, {"alignCorners": True}, {"halfPixelCenters": True})

    def with_nearest(self):
        x, sizes = self.features(), [self.between(2, 40), self.between(2, 40)]
        settings = options("ResizeNearestNeighborOptions", **self._corners())
        return self.model(self.moved("RESIZE_NEAREST_NEIGHBOR", x, [sizes], (1, *sizes, x.shape[3]), settings))

    def with_bilinear(self):
        x, corners = self.features(self.between(2, 6), self.between(2, 6)), self._corners()
        ends = "alignCorners" in corners
        sizes = [(size - ends) * self.pick(1, 2, 4, 8, 16) + ends for size in x.shape[1:3]]
        settings = options("ResizeBilinearOptions", **corners)
        return self.model(self.moved("RESIZE_BILINEAR", x, [sizes], (1, *sizes, x.shape[3]), settings))

    def with_broadcast(self):
        x = self.features(1, self.pick(1, 5))
        shape = 1, self.between(2, 9), 5, x.shape[3]
        return self.model(self.moved("BROADCAST_TO", x, [shape], shape))

    def _wide(self):
        x = self.features(self.between(12, 33), self.between(12, 33), self.pick(1, 3, 8))
        stride = self.pick((4, 4), (4, 4), (5, 5), (8, 8), (1, 4), (6, 2))
        return x, self.pick(stride, (3, 3), (7, 7), (5, 1), (11, 11)), stride, self.pick(SAME, VALID)

    def with_wide_convolution(self):
        x, size, stride, padding = self._wide()
        return self.model(
            self.conv(x, self.pick(5, 16), size, stride, padding=padding, activation=self.pick(NONE, RELU))
        )

    def with_wide_window(self):
        x, size, stride, padding = self._wide()
        if kind := self.pick("MAX", "AVERAGE", None):
            return self.model(self.pool(kind, x, tuple(min(each, 8) for each in size), stride, padding))
        return self.model(self.conv(x, None, size, stride, padding=padding))

    def with_transposed_convolution(self):
        x, padding = self.features(self.between(1, 6), self.between(2, 6)), self.pick(SAME, VALID)
        strides, depth = self.pick((3, 3), (4, 4), (4, 4), (2, 5), (8, 1)), self.pick(1, 4, 9)
        sizes = [self.pick(step, step, step + 1, 2 * step, 2 * step + 1) for step in strides]
        weights, biases, scale = self.parameters(x, (depth, *sizes, x.shape[3]), 0)
        plane = (n * s + (k - s) * (padding == VALID) for n, k, s in zip(x.shape[1:3], sizes, strides, strict=True))
        shape, settings = (1, *plane, depth), {"padding": padding, "strideH": strides[0], "strideW": strides[1]}
        operands = [self.integers(shape), weights, x, biases][: self.pick(3, 4, 4)]
        y = self.tensor(shape, scale / math.sqrt(math.prod(strides)))
        return self.model(self.apply("TRANSPOSE_CONV", operands, y, options("TransposeConvOptions", **settings)))

    def with_mean(self):
        x, axes, keeps = self.features(), self.pick([3], [3], [-1], [2, 3], [1, 3], [1, 2, 3]), self.pick(True, False)
        sizes = [None if axis in np.mod(axes, 4) else size for axis, size in enumerate(x.shape)]
        y = self.tensor([size or 1 for size in sizes if size or keeps], x.scale * self.pick(1, 0.4))
        return self.model(self.apply("MEAN", [x, self.integers(axes)], y, options("ReducerOptions", keepDims=keeps)))

    def with_arg_max(self):
        x, axis, is_long = self.features(depth=self.pick(5, 17, 130, 1000)), self.between(1, 3), self.pick(True, False)
        kind, name = self.pick(("ARG_MAX", "ArgMaxOptions"), ("ARG_MIN", "ArgMinOptions"))
        y = self.plain(x.shape[:axis] + x.shape[axis + 1 :], "int64" if is_long else "int32")
        return self.model(self.apply(kind, [x, self.integers(axis)], y, options(name, outputType=4 if is_long else 2)))

    def floats(self, kind, *operands, settings=None):
        given = [each if isinstance(each, Tensor) else self.graph.constant(np.float32(each)) for each in operands]
        return self.apply(kind, given, self.plain(operands[0].shape, "float32"), settings)

    def with_island(self):
        x = y = self.floats("DEQUANTIZE", self.features())
        for _ in range(self.between(1, 3)):
            kind = self.pick("SIN", "COS", "ABS", "SQUARE", "TANH", "MUL", "ADD", "ROOT", "LOG")
            if kind in ("ROOT", "LOG"):
                positive = self.floats("ADD", self.floats("ABS", y), 0.3, settings=options("AddOptions"))
                y = self.floats("SQRT" if kind == "ROOT" else kind, positive)
            elif kind in ("MUL", "ADD"):
                y = self.floats(kind, y, self.pick(x, 0.7), settings=options(f"{kind.title()}Options"))
            else:
                y = self.floats(kind, y)
        return self.model(self.apply("QUANTIZE", [y], self.tensor(x.shape, self.random.uniform(0.01, 0.1))))

    def with_float_outputs(self):
        x = self.features()
        return self.model(*(self.floats("DEQUANTIZE", each) for each in (x, self.conv(x, 7))[self.pick(0, 1) :]))

    def with_shapes(self):
        x = self.features()
        shape = self.apply("SHAPE", [x], self.plain([4], "int32"), options("ShapeOptions", outType=2))
        value = self.like(x, ())._replace(number=self.graph.constant(np.array(3, self.dtype), x.scale, x.zero_point))
        return self.model(self.add(x, self.apply("FILL", [shape, value], self.like(x))))

    def with_transpose(self):
        height, width, depth = self.between(8, 32), self.between(8, 32), self.pick(2, 3, 16, 20, 64, 85)
        if self.pick(True, False, False):
            return self.model(self.conv(self.transposed(self.input(1, depth, height, width), [0, 2, 3, 1]), 8, (1, 1)))
        order = self.pick([0, 3, 1, 2], [0, 3, 1, 2], [0, 1, 3, 2], [0, 3, 2, 1], [0, 2, 3, 1])
        return self.serialise(self.transposed(self.features(height, width, depth), order))


CAUSES = [name.removeprefix("with_") for name in vars(CpuLayers) if name.startswith("with_")]


def variant(cause, seed, dtype="int8"):
    return getattr(CpuLayers(seed, dtype), f"with_{cause}")()

"""Writes networks of shapes that the public models lack, with random weights.

python -m benchmarks.networks FOLDER
"""

import sys
from pathlib import Path

from models.layers import RELU, RELU6, Network, Tensor
from npu_encode.containers.tflite.builder import builtin_options


def concatenation(net: Network, parts: list[Tensor], axis: int = 3) -> Tensor:
    """Gives all parts the first one's quantisation, as the converter does."""
    for part in parts:
        net.graph.tensors[part.number].quantization = net.graph.tensors[net.like(parts[0]).number].quantization
    shape = [sum(part.shape[n] for part in parts) if n == axis else size for n, size in enumerate(parts[0].shape)]
    return net.apply(
        "CONCATENATION", parts, net.like(parts[0], shape), builtin_options("ConcatenationOptions", axis=axis)
    )


def upsampled(net: Network, x: Tensor) -> Tensor:
    sizes = [2 * size for size in x.shape[1:3]]
    output, options = net.like(x, (1, *sizes, x.shape[3])), builtin_options("ResizeNearestNeighborOptions")
    return net.apply("RESIZE_NEAREST_NEIGHBOR", [x, net.integers(sizes)], output, options)


def classifier(net: Network, x: Tensor, classes: int) -> bytes:
    pooled = net.reshape(net.pool("AVERAGE", x, (x.shape[1], x.shape[2])), 1, x.shape[3])
    return net.serialise(net.unit_interval("SOFTMAX", net.dense(pooled, classes)))


def residual() -> bytes:
    """ResNet-20."""
    net = Network(1)
    x = net.conv(net.input(1, 32, 32, 3), 16, activation=RELU)
    for depth in (16, 32, 64):
        for _ in range(3):
            stride = (1, 1) if depth == x.shape[3] else (2, 2)
            branch = net.conv(net.conv(x, depth, stride=stride, activation=RELU), depth)
            x = net.add(x if stride == (1, 1) else net.conv(x, depth, (1, 1), stride), branch)
    return classifier(net, x, 10)


def one_dimensional() -> bytes:
    """Classifies 512 samples of three sensors."""
    net = Network(2)
    x = net.input(1, 1, 512, 3)
    for depth, taps in ((16, 15), (32, 9), (64, 7), (96, 5), (128, 5)):
        x = net.pool("MAX", net.conv(x, depth, (1, taps), activation=RELU), (1, 2), (1, 2))
    return classifier(net, x, 6)


def detector() -> bytes:
    """Inverted residual blocks, with heads for boxes and for two classes at three scales."""
    net, boxes, scores = Network(3), [], []
    x = net.conv(net.input(1, 160, 160, 3), 16, stride=(2, 2), activation=RELU6)
    for depth in (16, 24, 32, 64, 96):
        for stride in ((2, 2), (1, 1)):
            wide = net.conv(
                net.conv(x, 4 * x.shape[3], (1, 1), activation=RELU6), None, stride=stride, activation=RELU6
            )
            narrow = net.conv(wide, depth, (1, 1))
            x = narrow if stride == (2, 2) else net.add(x, narrow)
        for heads, size in ((boxes, 4), (scores, 2)) if depth >= 32 else ():
            heads.append(net.conv(x, 3 * size))
    return net.serialise(
        *boxes, *(net.unit_interval("SOFTMAX", net.reshape(s, 1, 3 * s.shape[1] ** 2, 2)) for s in scores)
    )


def yolo() -> bytes:
    """Shaped like YOLOv8n at 192 by 192 and half its width, with its many concatenations."""
    net = Network(4)

    def conv(x: Tensor, depth: int, side: int = 1, stride: int = 1) -> Tensor:
        y = net.conv(x, depth, (side, side), (stride, stride))
        return net.apply("MUL", [y, net.unit_interval("LOGISTIC", y)], net.like(y), builtin_options("MulOptions"))

    def c2f(x: Tensor, depth: int, blocks: int) -> Tensor:
        both = conv(x, depth)
        parts = [net.like(both, (*both.shape[:3], depth // 2)) for _ in range(2)]
        split = builtin_options("SplitOptions", numSplits=2)
        net.graph.operator("SPLIT", [net.integers(3), both.number], [part.number for part in parts], split)
        for _ in range(blocks):
            parts.append(net.add(parts[-1], conv(conv(parts[-1], depth // 2, 3), depth // 2, 3)))
        return conv(concatenation(net, parts), depth)

    x, levels = conv(net.input(1, 192, 192, 3), 8, 3, 2), []
    for depth, blocks in ((16, 1), (32, 2), (64, 2), (128, 1)):
        levels.append(x := c2f(conv(x, depth, 3, 2), depth, blocks))
    middle = c2f(concatenation(net, [upsampled(net, levels[3]), levels[2]]), 64, 1)
    fine = c2f(concatenation(net, [upsampled(net, middle), levels[1]]), 32, 1)
    coarse = c2f(concatenation(net, [conv(fine, 32, 3, 2), middle]), 64, 1)
    heads = [[net.conv(conv(level, depth, 3), depth, (1, 1)) for depth in (64, 80)] for level in (fine, coarse)]
    scale, zero_point = heads[0][0][2:]  # a RESHAPE keeps its quantisation, so all heads need the same
    joined = [
        concatenation(net, [part._replace(scale=scale, zero_point=zero_point) for part in head]) for head in heads
    ]
    rows = [net.reshape(each, 1, each.shape[1] ** 2, 144) for each in joined]
    return net.serialise(concatenation(net, rows, axis=1))


if __name__ == "__main__":
    (folder := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
    for make in (residual, one_dimensional, detector, yolo):
        (folder / f"{make.__name__}.tflite").write_bytes(make())

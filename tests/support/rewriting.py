"""Networks that the rewrites of layers apply to, and inputs that reach their extremes."""

import numpy as np

from models.layers import NONE, RELU, RELU6, SAME, VALID
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.graph.editing import EditableModel
from npu_encode.graph.products import read_product
from tests.support.graphs import RandomNetwork
from tests.support.oracles import seeded_runs


def hard_runs(source):
    [info], random = TfliteModel(source).inputs, np.random.default_rng(0)
    low, high = np.iinfo(info.dtype).min, np.iinfo(info.dtype).max
    extremes = [np.full(info.shape, low), np.full(info.shape, high), random.choice([low, high], info.shape)]
    return seeded_runs(source, 2) + [[each.astype(info.dtype)] for each in extremes]


def narrow_layer(seed, dtype):
    net = RandomNetwork(seed, dtype)
    x = net.input(1, net.pick(9, 16, 33), net.pick(1, 8, 10, 12, 15, 24), net.pick(1, 1, 2, 3, 4))
    if net.pick(True, False, False):
        margins = [(0, 0), *net.random.integers(0, 3, (2, 2)).tolist(), (0, 0)]
        x = net.apply("PAD", [x, net.integers(margins)], net.like(x, np.add(x.shape, np.sum(margins, 1)).tolist()))
    dilation = net.pick((1, 1), (1, 1), (1, 1), (2, 1), (1, 2))
    size = net.pair([(n - 1) // step + 1 for n, step in zip(x.shape[1:3], dilation, strict=True)], 10)
    stride = net.pair((3, 3), 3) if dilation == (1, 1) else (1, 1)
    channels = net.pick(None, 2, 8, 40, 64)
    return net.serialise(net.conv(x, channels, size, stride, dilation, net.pick(SAME, VALID), net.pick(NONE, RELU6)))


def network(seed, dtype):
    """Convolutions with every kind of layer between them that a bundle can run through, and some that it cannot."""
    net = RandomNetwork(seed, dtype)
    x = net.conv(net.input(1, 7, 6, 3), 24, activation=RELU)
    for _ in range(4):
        between = net.pick("depthwise", "max_pool", "average_pool", "relu", "residual", "mean", "border", "reverse", "")
        if between == "residual":
            x = net.add(x, net.conv(x, x.shape[3], net.pick((1, 1), (3, 3))))
        elif between == "border":
            x = net.conv(net._padded("PAD", x, (1, 1, 0)), None, (1, 1))
        elif between and not (dtype == "uint8" and between == "reverse"):
            x = net.layer(between, x)
        size = net.pair(x.shape[1:3], 3)
        x = net.conv(x, net.pick(20, 48), size, padding=net.pick(SAME, VALID), activation=net.pick(NONE, RELU, RELU6))
    return net.serialise(net.dense(net.dense(net.reshape(x, 1, int(np.prod(x.shape))), 20), 5))


def changed_weights(source, change):
    model = EditableModel(TfliteModel(source))
    for product in filter(None, map(read_product, model.main.layers)):
        change(product)
        product.store()
    return model.serialise()


def with_dead_channels(seed, dtype):
    random = np.random.default_rng(seed)

    def kill(product):
        zero, sunk, nearly = random.choice(len(product.weights), 3, replace=False)
        product.weights[zero] = 0
        product.biases[sunk] = random.choice([-1, 1]) * 2**30 * (1 if dtype == "int16" else 2**-6)
        product.weights[nearly] = 0
        product.weights[nearly, 0, 0, 0] = 1
        if not product.is_depthwise:
            product.weights[..., 1] = 0

    return changed_weights(network(seed, dtype), kill)


def with_unlike_channels(seed, dtype):
    def alternate(product):
        product.weights[::2] //= 32

    return changed_weights(network(seed, dtype), alternate)


def tall_network(seed, dtype):
    """An odd and small width, as in keyword spotting."""
    net = RandomNetwork(seed, dtype)
    x = net.conv(net.input(1, net.pick(16, 24), net.pick(1, 3, 5), 8), 32)
    for _ in range(3):
        x = net.conv(net.conv(x, None, net.pick((3, 3), (3, 1), (2, 3)), net.pick((1, 1), (1, 1), (2, 1))), 32, (1, 1))
        x = net.add(x, net.conv(x, 32)) if net.pick(True, False) else x
    return net.serialise(net.conv(net.pool("AVERAGE", x, x.shape[1:3], (1, 1), VALID), 8, (1, 1)))


def wide_maxima(seed, dtype):
    net = RandomNetwork(seed, dtype)
    x = net.conv(net.input(1, 20, 18, 8), 32)
    return net.serialise(
        net.pool("MAX", x, (net.pick(5, 7, 9), net.pick(6, 9)), net.pair((2, 2), 2), net.pick(SAME, VALID))
    )


def many_softmaxes(seed, dtype):
    net = RandomNetwork(seed, dtype)
    x = net.input(1, net.pick(20, 33), 30, net.pick(3, 7, 13, 16, 21, 40, 91))
    return net.serialise(net.layer("softmax", x))

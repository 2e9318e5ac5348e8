"""A small classifier whose last layer the tests train, with data for it."""

from functools import cache

import numpy as np

import npu_encode
from models.layers import RELU, Network
from npu_encode.containers.tflite.builder import builtin_options

SHAPE, CLASSES = (1, 12, 12, 3), 6


def pictures(count, seed):
    """Each is its class's blotches under other, fainter ones. Returns them with their labels."""
    random = np.random.default_rng(seed)

    def blotches(source, number):
        return source.normal(0, 30, (number, 4, 4, 3)).repeat(3, 1).repeat(3, 2)

    labels = random.integers(CLASSES, size=count)
    values = blotches(np.random.default_rng(99), CLASSES)[labels] + 0.9 * blotches(random, count)
    return (values + random.normal(0, 6, values.shape)).clip(-128, 127).astype(np.int8), labels


def _features(takes_floats):
    net = Network(5)
    x = net.tensor(SHAPE, 0.03, 0, name="picture")
    first = net.graph.tensor(SHAPE, "float32", name="floats") if takes_floats else x.number
    if takes_floats:
        net.apply("QUANTIZE", [first], x)
    x = net.conv(net.conv(x, 24, activation=RELU), None, stride=(2, 2))
    x = net.conv(net.add(x, net.conv(x, 24)), 48, stride=(2, 2), activation=RELU)
    return net, first, net.reshape(x, 1, 3 * 3 * 48)


@cache
def classifier(takes_floats=False):
    net, first, x = _features(False)
    data, labels = pictures(600, 0)
    [found] = npu_encode.run(net.graph.serialise([first], [x.number]), data=data).outputs
    features = (found.values.astype(float) - x.zero_point) * x.scale
    centred, targets = features - features.mean(0), 10 * np.eye(CLASSES)[labels]
    gram = centred.T @ centred
    weights = np.linalg.solve(gram + np.trace(gram) / len(gram) * np.eye(len(gram)), centred.T @ targets).T
    scale, biases = np.float32(np.abs(weights).max() / 127), targets.mean(0) - weights @ features.mean(0)
    net, first, x = _features(takes_floats)
    constants = (
        net.graph.constant(np.rint(weights / scale).astype(np.int8), scale),
        net.graph.constant(np.rint(biases / (scale * x.scale)).astype(np.int32), scale * np.float32(x.scale)),
    )
    scores = net.tensor((1, CLASSES), 0.12, 0, name="scores")
    net.apply("FULLY_CONNECTED", [x, *constants], scores, builtin_options("FullyConnectedOptions"))
    return net.graph.serialise([first], [net.unit_interval("SOFTMAX", scores).number])

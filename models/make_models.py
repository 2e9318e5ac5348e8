"""Writes the example models. Their weights are seeded random numbers, so they classify nothing.

Run from the repository's root: python -m models.make_models
"""

from pathlib import Path

from models.layers import RELU, Network
from npu_encode.vela.compiler import run_vela
from npu_encode.vela.options import VelaOptions


def keyword() -> bytes:
    """A small depthwise-separable classifier, shaped like a keyword spotter."""
    net = Network(seed=1)
    x = net.conv(net.input(1, 49, 10, 1, name="features"), 32, (10, 4), (2, 2), activation=RELU)
    for _ in range(2):
        x = net.conv(net.conv(x, None, activation=RELU), 32, (1, 1), activation=RELU)
    x = net.reshape(net.pool("AVERAGE", x, (25, 5)), 1, 32)
    return net.serialise(net.unit_interval("SOFTMAX", net.dense(x, 12)))


def ds_cnn() -> bytes:
    """The keyword spotter DS-CNN (S) of the paper "Hello Edge", as in MLPerf Tiny."""
    net = Network(seed=4)
    x = net.conv(net.input(1, 49, 10, 1, name="mfcc"), 64, (10, 4), (2, 2), activation=RELU)
    for _ in range(4):
        x = net.conv(net.conv(x, None, activation=RELU), 64, (1, 1), activation=RELU)
    x = net.reshape(net.pool("AVERAGE", x, (25, 5)), 1, 64)
    return net.serialise(net.unit_interval("SOFTMAX", net.dense(x, 12)))


def striped() -> bytes:
    """Wide feature maps. Under `--optimise Size` Vela cuts its layers into stripes that read their weights again."""
    net = Network(seed=2)
    x = net.conv(net.input(1, 64, 64, 3, name="image"), 32, activation=RELU)
    x = net.conv(net.conv(x, 48, activation=RELU), None, stride=(2, 2), activation=RELU)
    x = net.conv(x, 16, stride=(2, 2))
    return net.serialise(net.add(x, net.conv(x, 16)))


def mixed() -> bytes:
    """Two NPU operators with a CPU operator between them, and a lookup table."""
    net = Network(seed=3)
    x = net.conv(net.input(1, 12, 12, 8), 16)
    x = net.apply("L2_NORMALIZATION", [x], net.tensor(x.shape, 1 / 128, 0))
    return net.serialise(net.unit_interval("LOGISTIC", net.conv(x, 16)))


def striped_vela() -> bytes:
    """`striped` as a vendor would ship it: compiled by Vela's old core, with no source at hand."""
    options = VelaOptions("ethos-u55-128", optimise="Size", extra=["--debug-force-legacy-core"])
    return run_vela(striped(), options).model


MODELS = (keyword, ds_cnn, striped, mixed, striped_vela)

if __name__ == "__main__":
    for make in MODELS:
        Path(__file__).with_name(f"{make.__name__}.tflite").write_bytes(make())

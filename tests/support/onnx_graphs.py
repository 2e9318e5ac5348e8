"""Random NCHW graphs from ONNX Runtime's quantiser, and how far from its results a build may be."""

import numpy as np
import onnx
from onnxruntime.quantization import QuantType

from models.onnx_layers import OnnxNetwork, output_steps, runtime_outputs

QUANTISERS = {
    "per channel": {"per_channel": True},
    "per tensor": {},
    "uint8 activations": {"per_channel": True, "activation_type": QuantType.QUInt8},
    "all uint8": {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QUInt8},
    "symmetric": {"per_channel": True, "extra_options": {"ActivationSymmetric": True, "AddQDQPairToWeight": True}},
}


ALWAYS_QUANTISED = ("add", "concat", "conv", "leaky", "mul", "sigmoid", "softmax")


def _pick(net, *choices):
    return choices[net.random.integers(len(choices))]


def _window(net):
    size, stride = [_pick(net, 1, 2, 3), _pick(net, 2, 3)], _pick(net, 1, 2)
    pads = _pick(net, "SAME_UPPER", "SAME_LOWER", [(n - 1) // 2 for n in size] + [n // 2 for n in size])
    strides = [min(stride, n) for n in size]
    return {"kernel_shape": size, "strides": strides, "auto_pad" if isinstance(pads, str) else "pads": pads}


def _conv(net, x):
    window, group = _window(net), _pick(net, 1, 1, 2, 8)
    return net.conv(x, 8, 8 // group, *window["kernel_shape"], group=group, **window)


def _scalar(value):
    return np.array(value, np.float32)


def _slice(net, x, axis, start, end, step=1):
    return net.node("Slice", x, *(np.array([each]) for each in (start, end, axis, step)))


def _resize(net, x, mode):
    coordinates = _pick(net, "asymmetric", "half_pixel", "pytorch_half_pixel")
    rounding = "floor" if coordinates == "asymmetric" else _pick(net, "round_prefer_floor", "round_prefer_ceil")
    factors = [_pick(net, 1, 2, 3 if mode == "nearest" else 4), 2]
    settings = {"mode": mode, "coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
    return net.node("Resize", x, "", np.array([1, 1, *factors], np.float32), **settings)


def _transposed(net, x):
    size, stride, group = _pick(net, 1, 2, 3, 4), _pick(net, 1, 2, 2, 3), _pick(net, 1, 1, 8)
    pads = [_pick(net, 0, (size - 1) // 2) for _ in range(4)]
    settings = {
        "strides": [stride] * 2,
        "pads": pads,
        "output_padding": [_pick(net, 0, stride - 1)] * 2,
        "group": group,
    }
    return net.node("ConvTranspose", x, net.weights(8, 8 // group, size, size), net.weights(8) / 8, **settings)


def _halves(net, x):
    kept, other = net.nodes("Split", 2, x, np.array([5, 3]), axis=1)
    return net.node("Concat", net.conv(other, 3, 3, 1, 1), kept, axis=1)


def _shuffled(net, x):
    """Its shapes are worked out in the graph, as PyTorch's older exporter leaves them."""
    sides = _slice(net, net.node("Shape", x), 0, 2, 4)
    groups = net.node("Reshape", x, net.node("Concat", np.array([1, 2, 4]), sides, axis=0))
    turned = net.node("Transpose", groups, perm=[0, 2, 1, 3, 4])
    return net.node("Reshape", turned, net.node("Concat", np.array([1, 8]), sides, axis=0))


def _squeezed(net, x):
    mean = net.node("ReduceMean", net.node("HardSwish", x), axes=_pick(net, [2, 3], [-1, -2], [3]))
    return net.node("Mul", x, net.node("HardSigmoid", net.conv(mean, 8, 8, 1, 1), alpha=_pick(net, 1 / 6, 0.2, 3.0)))


# Each keeps 8 channels.
LAYERS = {
    "nearest": lambda net, x: _resize(net, x, "nearest"),
    "bilinear": lambda net, x: _resize(net, x, "linear"),
    "transposed": _transposed,
    "halves": _halves,
    "shuffled": _shuffled,
    "squeezed": _squeezed,
    "cropped": lambda net, x: _slice(net, x, _pick(net, 2, 3, -1), _pick(net, 0, -4), 2**62, _pick(net, 1, 2)),
    "reversed": lambda net, x: _slice(net, x, _pick(net, 1, 2, 3), -1, -(2**62), -1),
    "reflected": lambda net, x: net.node(
        "Pad", x, np.array([0, 0, 1, 0, 0, 0, 0, 1]), mode=_pick(net, "reflect", "edge")
    ),
    "leaky": lambda net, x: net.node("LeakyRelu", x, alpha=_pick(net, 0.01, 0.1, 1.5)),
    "hard swish": lambda net, x: net.node("HardSwish", x),
    "hard sigmoid": lambda net, x: net.node("HardSigmoid", x, alpha=_pick(net, 0.2, -0.9), beta=_pick(net, 0.5, 0.1)),
    "swish": lambda net, x: net.node("Mul", x, net.node("Sigmoid", x)),
    "unlikely": lambda net, x: net.node("Sigmoid", net.node("Add", x, _scalar(-9))),
    "divided": lambda net, x: net.node("Div", x, _scalar(_pick(net, 2, -3))),
    "from a constant": lambda net, x: net.node("Sub", net.weights(8, 1, 1), x),
    "bounded": lambda net, x: net.node("Clip", net.node("Sub", x, _scalar(0.25)), _scalar(-0.5), _scalar(0.7)),
    "any window": _conv,
    "any maximum": lambda net, x: net.node("MaxPool", x, **_window(net)),
    "any average": lambda net, x: net.node("AveragePool", x, count_include_pad=_pick(net, 0, 1), **_window(net)),
    "strided": lambda net, x: net.conv(x, 8, 8, 3, 3, strides=[2, 2], pads=[1] * 4),
    "dilated": lambda net, x: net.conv(x, 8, 1, 3, 3, group=8, dilations=[2, 2], pads=[2] * 4),
    "maximum": lambda net, x: net.node("MaxPool", x, strides=[2, 2], kernel_shape=[3, 3], pads=[1] * 4),
    "ceiling": lambda net, x: net.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, ceil_mode=1),
    "average": lambda net, x: net.node("AveragePool", x, kernel_shape=[5, 5], pads=[2] * 4),
    "constant": lambda net, x: net.node("Add", x, net.weights(8, 1, 1)),
    "residual": lambda net, x: net.node("Add", x, net.node("Relu", net.conv(x, 8, 8, 1, 1))),
    "gate": lambda net, x: net.node(
        "Mul", x, net.node("Sigmoid", net.conv(net.node("GlobalAveragePool", x), 8, 8, 1, 1))
    ),
    "joined": lambda net, x: net.conv(net.node("Concat", x, net.conv(x, 4, 8, 1, 1), axis=1), 8, 12, 1, 1),
    "turned": lambda net, x: net.conv(net.node("Transpose", x, perm=[0, 1, 3, 2]), 8, 8, 1, 3, pads=[0, 1, 0, 1]),
    "padded": lambda net, x: net.node("Pad", x, np.array([0, 0, 1, 0, 0, 0, 0, 2])),
    "clipped": lambda net, x: net.node("Clip", net.conv(x, 8, 8, 1, 1), *(np.array(n, np.float32) for n in (0, 6))),
    "softmax": lambda net, x: net.node("Softmax", x, axis=1),
}


def random_onnx(seed):
    """Returns a model and images for it, of which the last lie far beyond those that it was calibrated on."""
    random = np.random.default_rng([seed, 2])
    net = OnnxNetwork((4, *map(int, random.integers(5, 14, 2))), seed)
    x = net.conv("image", 8, 4, 1, 1)
    for _ in range(_pick(net, 1, 2, 3)):
        x = _pick(net, *LAYERS.values())(net, x)
    x = x if x.startswith(ALWAYS_QUANTISED) else net.node("Add", x, x)  # so that the output has a step
    images = random.normal(size=(8, *net.shape)).astype(np.float32)
    model = net.quantised([x], images, **_pick(net, *QUANTISERS.values()))
    return model, np.concatenate([images[:2], 9 * images[2:4], np.abs(images[4:5]) * 9])


def steps_allowed(model, images):
    """How far the output moves in ONNX Runtime if every layer is a step off, either way, plus the last layer's step."""
    whole, [step] = onnx.load_from_string(model), output_steps(model)
    nodes, exact, moved = list(whole.graph.node), runtime_outputs(model, images), 0
    constants = {each.name for each in whole.graph.initializer}
    layers = [node for node in nodes if node.op_type == "QuantizeLinear" and node.input[0] not in constants]
    for node in layers[:-1]:
        node.input[0], real = node.input[0] + "/moved", node.input[0]
        added = [
            onnx.helper.make_node(
                "RandomUniformLike", [real], [real + "/noise"], low=-1.0, high=1.0, seed=float(len(real))
            ),
            onnx.helper.make_node("Sign", [real + "/noise"], [real + "/sign"]),
            onnx.helper.make_node("Mul", [real + "/sign", node.input[1]], [real + "/step"]),
            onnx.helper.make_node("Add", [real, real + "/step"], [real + "/moved"]),
        ]
        place = next(number for number, each in enumerate(nodes) if each is node)
        nodes[place:place] = added
    whole.graph.CopyFrom(
        onnx.helper.make_graph(nodes, "moved", whole.graph.input, whole.graph.output, whole.graph.initializer)
    )
    for [ours], [theirs] in zip(runtime_outputs(whole.SerializeToString(), images), exact, strict=True):
        moved = max(moved, np.abs(ours - theirs).max() / step)
    return round(moved) + 1

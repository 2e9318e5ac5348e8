"""Small models that Vela gets wrong, each with an input that shows it."""

import numpy as np

from models.layers import VALID
from npu_encode.compiler.baselines import baseline_of
from npu_encode.containers.detect import open_model
from npu_encode.containers.tflite.builder import builtin_options
from npu_encode.vela.options import VelaOptions
from tests.support.oracles import largest_error, old_litert, seeded_runs, simulated
from tests.support.random_models import Extreme, without_custom
from tests.support.tangles import joined

U55, U85 = "ethos-u55-128", "ethos-u85-256"
OLD_CORE = ["--debug-force-legacy-core"]


def checked(source, accelerator=U55, extra=(), check=True):
    """Vela's build with its faults avoided, before any pass."""
    return baseline_of(open_model(source), VelaOptions(accelerator, extra=extra), check=check)


def error_of(source, compiled, runs=None, oracle=old_litert):
    runs = runs or seeded_runs(source)
    return largest_error(simulated(without_custom(compiled), runs), oracle(without_custom(source), runs))


def shared_weights(shape, **settings):
    net = Extreme(3)
    x, weights = net.input(1, 14, 13, 8), net.weights(net.random.integers(-60, 60, shape))
    layers = [net.convolve(x, weights, **settings) for _ in range(2)]
    net.graph.tensors[layers[1].number].quantization = net.graph.tensors[layers[0].number].quantization
    return net.serialise(*layers)


def stepped_slice(reader):
    net = Extreme(4)
    return net.serialise(reader(net, net.strided_slice(net.input(1, 15, 17, 8), [0, 1, 0, 0], [1, 2, 3, 1])))


def wide_exp():
    net = Extreme(5)
    net.inputs.append(x := net.tensor((1, 8, 8, 8), 0.3))
    return net.serialise(net.apply("EXP", [x], net.tensor(x.shape, 0.1)))


def streaming():
    net = Extreme(6).with_variables()
    return net.serialise(net.conv(net.random_variable(net.input(1, 3, 4, 8)), 8, padding=VALID))


def causal():
    net = Extreme(7)
    x, settings = net.input(1, 1, 20, 8), [net.integers([1, 4])]
    batches = net.apply("SPACE_TO_BATCH_ND", [x, *settings, net.integers([[0, 0], [8, 0]])], net.like(x, (4, 1, 7, 8)))
    y = net.conv(batches, 8, (1, 3), padding=VALID)
    net.graph.tensors[y.number].shape[0] = 4
    crops = net.integers([[0, 0], [0, 0]])
    return net.serialise(net.apply("BATCH_TO_SPACE_ND", [y, *settings, crops], net.like(y, x.shape)))


def transposed(net, x):
    return net.apply("TRANSPOSE", [x, net.integers([0, 3, 2, 1])], net.like(x, (1, *x.shape[:0:-1])))


def behind_a_detector(dtype, last):
    """Only the returned input drives the detector near the top of its range, where `last` goes wrong."""
    net = Extreme(11, dtype)
    net.pair = lambda *_: (5, 5)
    return net.serialise(last(net, net.random_detector(net.input(1, 12, 10, 3)))), [[net.aim]]


def rare_branch():
    """Only a mode above 5 takes the branch with the fault."""
    main, rare, usual = Extreme(1), Extreme(2), Extreme(3)
    x, mode = main.input(1, 6, 6, 4), main.plain((1,), "int32")
    main.inputs.append(mode)
    condition = main.apply("GREATER", [mode, main.integers([5])], main.plain((1,), "bool"))
    y = main.apply(
        "IF", [condition, x], main.like(x), builtin_options("IfOptions", thenSubgraphIndex=1, elseSubgraphIndex=2)
    )
    for net in (rare, usual):
        net.inputs.append(net.like(x))
    part = rare.apply(
        "SLICE", [rare.inputs[0], *map(rare.integers, ([0, 1, 0, 1], [1, 4, 6, 2]))], rare.like(x, (1, 4, 6, 2))
    )
    widened = rare.convolve(part, rare.weights(rare.random.integers(-60, 60, (1, 3, 3, 4)), axis=3), depthwise=True)
    results = rare.returned_to(x, widened), usual.returned_to(x, usual.conv(usual.inputs[0], 4))
    source = joined(main.serialise(y), rare.serialise(results[0]), usual.serialise(results[1]))
    return source, [[seeded_runs(source)[0][0], np.array([9], np.int32)]]


def behind_a_custom_operator():
    net = Extreme(8, "uint8")
    source = net.serialise(transposed(net, net.random_custom(net.input(1, 5, 6, 7))))
    return source, seeded_runs(source)

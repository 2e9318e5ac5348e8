"""SVDF against TFLite Micro, and kernels that crash."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import npu_encode
from models.layers import RELU, Network
from npu_encode.containers.tflite.builder import builtin_options
from tests.support.oracles import installed_litert, largest_error, old_litert, seeded_runs, simulated, tflite_micro


def svdf(state_type, zero_point=0, batches=2, rank=2, time_type=None):
    net, units, memory = Network(3), 6, 5
    x, filters, state_scale = net.input(batches, 24), units * rank, 0.03 if state_type == "int8" else 0.0002
    features = net.graph.constant(net.random.integers(-127, 128, (filters, 24)).astype(np.int8), 0.004)
    time = net.graph.constant(net.random.integers(-127, 128, (filters, memory)).astype(time_type or state_type), 0.01)
    bias = net.graph.constant(net.random.integers(-900, 900, units).astype(np.int32), state_scale * 0.01)
    state = net.graph.tensor((batches, memory * filters), state_type, state_scale, zero_point)
    net.graph.tensors[state].isVariable = True
    options = builtin_options("SVDFOptions", rank=rank, fusedActivationFunction=RELU)
    operands = [x, features, time, bias, state]
    return net.serialise(net.dense(net.apply("SVDF", operands, net.tensor((batches, units), 0.11), options), 9))


@pytest.mark.parametrize(
    "source",
    [
        svdf("int8"),
        svdf("int8", -37, 1, 1),
        svdf("int8", 90, 3, 3),
        svdf("int16"),
        svdf("int16", 0, 1, 1),
    ],
    ids=range(5),
)
def test_svdf_equals_tflite_micro(source):
    runs = seeded_runs(source, 8)
    expected = tflite_micro(source, runs)
    assert len(np.unique(expected)) > 20
    assert largest_error(simulated(source, runs), expected) == 0
    assert largest_error(simulated(npu_encode.compile(source).data, runs), expected) == 0


def test_an_svdf_of_mixed_types_is_refused():
    with pytest.raises(npu_encode.InputError, match="both int8 or both int16"):
        npu_encode.run(svdf("int8", time_type="int16"))


def crashing():
    """LiteRT aborts on an ADD whose output is far finer than its inputs."""
    net = Network(0)
    x = net.input(1, 4, 4, 8)
    return net.serialise(net.apply("ADD", [x, x], net.tensor(x.shape, 1e-12), builtin_options("AddOptions")))


def test_a_kernel_that_crashes_gives_one_line_and_the_next_model_runs(tmp_path):
    (tmp_path / "model.tflite").write_bytes(crashing())
    command = [sys.executable, "-m", "npu_encode", "run", tmp_path / "model.tflite"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "its kernel crashed" in result.stderr

    with pytest.raises(npu_encode.InputError, match="its kernel crashed"):
        npu_encode.Interpreter(model_content=crashing()).invoke()
    test_threads_share_the_worker()


def test_threads_share_the_worker():
    def error(seed):
        net = Network(seed)
        source = net.serialise(net.pool("MAX", net.conv(net.input(1, 9, 9, 4), 8), (2, 2)))
        runs = seeded_runs(source, 5, seed)
        return largest_error(simulated(source, runs), installed_litert(source, runs))

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(error, range(6))) == [0] * 6


@pytest.mark.parametrize("channels", [64, None], ids=["convolution", "depthwise"])
def test_a_uint8_convolution_rounds_as_litert_1_2_does(channels):
    net = Network(5, "uint8")
    x = net.input(1, 96, 96, 64)
    source = net.serialise(*(net.conv(x, channels) for _ in range(3)))
    runs = seeded_runs(source, 1)
    assert largest_error(simulated(source, runs), old_litert(source, runs)) == 0

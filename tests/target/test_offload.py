"""`tvm.compile` for the Ethos-U targets, against LiteRT 1.2.0."""

import subprocess
import sys

import numpy as np
import pytest
import tflite
import tvm
from tvm import relax
from tvm.relax.frontend.tflite import from_tflite
from tvm.relax.frontend.tflite.tflite_frontend import OperatorConverter
from tvm.script import relax as R  # noqa: N812

import npu_encode
from models.layers import RELU6, Network
from npu_encode import InputError
from npu_encode.containers.detect import open_model
from npu_encode.npu.accelerators import ACCELERATORS
from npu_encode.target import CpuFallbackWarning, OffloadToEthosU, partitioning
from tests.support.builds import in_ci_if
from tests.support.graphs import RandomNetwork
from tests.support.oracles import largest_error, old_litert, seeded_runs
from tests.support.paths import shared
from tests.support.reference import convolution, random_integers, saturated

pytestmark = pytest.mark.filterwarnings("error::npu_encode.target.CpuFallbackWarning")
U55 = "ethos-u55-128"


def imported(model):
    return from_tflite(tflite.Model.GetRootAsModel(model, 0))


def outputs_of(executable, runs):
    main = relax.VirtualMachine(executable, tvm.cpu())["main"]
    results = [main(*map(tvm.runtime.tensor, inputs)) for inputs in runs]
    return [[each.numpy() for each in ([result] if hasattr(result, "numpy") else result)] for result in results]


def error_of(executable, source):
    runs = seeded_runs(source)
    return largest_error(outputs_of(executable, runs), old_litert(source, runs))


def module_of(compute, *types):
    builder = relax.BlockBuilder()
    parameters = [relax.Var(f"x{number}", relax.TensorType(*each)) for number, each in enumerate(types)]
    with builder.function("main", parameters):
        builder.emit_func_output(builder.emit(compute(*parameters)))
    return builder.get()


def real(x, scale, zero_point=0):
    return relax.op.dequantize(x, relax.const(scale, "float32"), relax.const(zero_point, "int32"))


def stored(x, scale):
    return relax.op.quantize(x, relax.const(scale, "float32"), relax.const(0, "int32"), out_dtype="int8")


@pytest.mark.parametrize(
    "name",
    [in_ci_if(name == "resnet8_int8", name) for name in ("ad01_int8", "kws_int8", "resnet8_int8", "vww_96_int8")],
)
def test_mlperf_tiny_is_one_exact_program_with_the_constants_of_compile(name):
    source = shared(f"models/source/{name}.tflite").read_bytes()
    executable = tvm.compile(imported(source), target=U55)
    [program] = partitioning(executable).programs
    assert error_of(executable, source) == 0
    direct = npu_encode.compile(source, accelerator_config=U55)
    ours, theirs = (open_model(each.data).calls[0].constants.size_bytes for each in (program, direct))
    assert ours == pytest.approx(theirs, rel=0.01)


@pytest.mark.filterwarnings("ignore:a padded average")
@pytest.mark.parametrize(("dtype", "target"), [("int8", "ethos-u65-512"), ("uint8", "ethos-u55-32")])
def test_every_operator_joins_one_program(dtype, target, monkeypatch):
    # The frontend can convert a quantised PAD, but does not list it as such.
    monkeypatch.setattr(
        OperatorConverter, "_SUPPORTED_QUANTIZED_OPS", OperatorConverter._SUPPORTED_QUANTIZED_OPS | {"PAD"}
    )
    net = RandomNetwork(3, dtype)
    x = net.conv(net.input(1, 9, 8, 5), 8, stride=(2, 1), activation=RELU6)
    layers = "conv max_pool average_pool add sub mul pad concatenation relu quantize logistic softmax dense"
    signed_only = ["depthwise", "tanh"] * (dtype == "int8")
    model = net.serialise(*[net.layer(name, x) for name in layers.split() + signed_only])
    executable = tvm.compile(imported(model), target=target)
    [program] = partitioning(executable).programs
    assert npu_encode.inspect(program.data).accelerator == target
    assert error_of(executable, model) == 0


def test_an_unsupported_operator_in_the_middle_runs_on_the_cpu_and_is_reported(tmp_path):
    net = RandomNetwork(1)
    x = net.conv(net.input(1, 6, 6, 4), 8)
    model = net.serialise(net.add(net.conv(net.apply("ABS", [x], net.like(x)), 8), x))
    with pytest.warns(CpuFallbackWarning, match="1 x abs: npu-encode has no conversion for abs"):
        executable = tvm.compile(imported(model), target=U55)
    executable.export_library(str(tmp_path / "model.so"))
    library = tvm.runtime.load_module(str(tmp_path / "model.so"))
    assert error_of(library, model) == 0
    report = partitioning(library)
    assert [operator.kind for operator in report.cpu_operators] == ["dequantize", "abs", "quantize"]
    for number, program in enumerate(report.programs):
        program.save(tmp_path / f"{number}.tflite")
    assert [len(open_model((tmp_path / f"{n}.tflite").read_bytes()).inputs) for n in range(2)] == [1, 2]


def test_what_vela_refuses_stays_on_the_cpu_with_its_reason():
    net = Network(2)
    model = net.serialise(net.conv(net.pool("MAX", net.conv(net.input(1, 270, 2, 4), 8), (260, 1), padding=0), 4))
    with pytest.warns(CpuFallbackWarning, match=r"nn.max_pool2d: Vela refuses it: \w+"):
        executable = tvm.compile(imported(model), target=U55)
    assert len(partitioning(executable).programs) == 2
    assert error_of(executable, model) == 0


def test_odd_padding_a_free_clip_and_options_for_vela():
    image, weights = random_integers((1, 6, 6, 4)), random_integers((8, 3, 3, 4), seed=1)

    def compute(x):
        layouts = {"data_layout": "NHWC", "kernel_layout": "OHWI"}
        sums = relax.op.nn.conv2d(real(x, 0.5, 3), real(relax.const(weights), 2**-9), padding=(2, 0, 0, 1), **layouts)
        return relax.op.nn.pad(relax.op.clip(stored(sums, 0.75), -20, 30), [0, 0, 1, 0, 0, 0, 0, 0], pad_value=7)

    module = OffloadToEthosU(U55, optimise="Size")(module_of(compute, (image.shape, "int8")))
    [[output]] = outputs_of(tvm.compile(module, target=U55), [[image]])
    sums = convolution(image[0].astype(int) - 3, weights, 0, 2**-10 / 0.75, padding=(2, 0, 0, 1))
    np.testing.assert_array_equal(
        output[0], np.pad(saturated(sums).clip(-20, 30), [(1, 0), (0, 0), (0, 0)], constant_values=7)
    )
    with pytest.raises(InputError, match="partitioned for ethos-u55-128 already"):
        tvm.compile(module, target="ethos-u55-64")


def test_a_tensor_that_is_read_under_two_scales_keeps_both_meanings():
    module = module_of(lambda x: stored(real(stored(real(x, 1.0) + real(x, 1.0), 2.0), 4.0), 1.0), ((1, 8), "int8"))
    with pytest.warns(CpuFallbackWarning, match="another scale"):
        executable = tvm.compile(module, target=U55)
    values = np.arange(-4, 4, dtype=np.int8)[None]
    np.testing.assert_array_equal(outputs_of(executable, [[values]]), [[4 * values]])


def test_branches_are_offloaded_and_unknown_shapes_are_not():
    @R.function
    def main(choice: R.Tensor((), "bool"), x: R.Tensor((1, 8), "int8"), free: R.Tensor(("n",), "int8")):
        if choice:  # noqa: SIM108
            y = R.clip(x, -2, 1)
        else:
            y = R.abs(x)
        return y, R.clip(free, 0, 1)

    with pytest.warns(CpuFallbackWarning, match="clip: a shape is not known"):
        executable = tvm.compile(tvm.IRModule({"main": main}), target=U55)
    values = np.arange(-4, 4, dtype=np.int8)
    runs = [[np.array(choice), values[None], values] for choice in (True, False)]
    np.testing.assert_equal(
        outputs_of(executable, runs), [[y[None], values.clip(0, 1)] for y in (values.clip(-2, 1), np.abs(values))]
    )
    assert len(partitioning(executable).programs) == 1


def test_a_module_that_vela_refuses_whole_is_an_error():
    net = Network(2)
    model = net.serialise(net.pool("MAX", net.input(1, 270, 2, 4), (260, 1), padding=0))
    with pytest.raises(InputError, match=r"no operator of the module can run on the NPU.*max_pool2d: Vela"):
        tvm.compile(imported(model), target=U55)


def test_other_targets_pass_through_and_ours_never_fall_back_in_silence():
    module = module_of(lambda x: x + x, ((4,), "float32"))
    executable = tvm.compile(module, target="llvm")
    np.testing.assert_array_equal(outputs_of(executable, [[np.ones(4, np.float32)]]), [[[2] * 4]])
    with pytest.raises(InputError, match="no executable for an Ethos-U target"):
        partitioning(executable)
    with pytest.raises(InputError, match=r"no operator of the module can run on the NPU \(add: its result is float32"):
        tvm.compile(module, target=U55)
    with pytest.raises(InputError, match="on the CPU alone"):
        tvm.compile(module, target=U55, relax_pipeline="default_build")
    builder = npu_encode.Builder(U55)
    builder.copy(builder.parameter("x", (16,)), builder.parameter("y", (16,)))
    with pytest.raises(InputError, match=r"give TIR to npu_encode\.build"):
        tvm.compile(builder.module(), target=U55)


def test_importing_tvm_registers_the_targets_and_nothing_heavy():
    script = (
        f"import sys, tvm; print(*(tvm.target.Target(name).attrs['model'] for name in {list(ACCELERATORS)}));"
        "print(*{name.split('.')[0] for name in sys.modules})"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    targets, packages = (line.split() for line in result.stdout.splitlines())
    assert targets == list(ACCELERATORS)
    assert not {"ethosu", "numba", "ai_edge_litert", "flatbuffers"} & set(packages)

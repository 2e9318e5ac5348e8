"""The estimate of the CPU's cycles, and `integer_ports`."""

import numpy as np
import pytest

import npu_encode
from npu_encode.cli.main import main
from npu_encode.report.figures import cpu_range
from tests.support.cpu_layers import CpuLayers
from tests.support.oracles import old_litert
from tests.support.vela import build

U55 = {"accelerator_config": "ethos-u55-128"}


def with_float_ports():
    net = CpuLayers(0)
    net.inputs.append(floats := net.plain((1, 24, 24, 4), "float32"))
    x = net.conv(net.apply("QUANTIZE", [floats], net.tensor(floats.shape, 0.02)), 8)
    return net.serialise(net.floats("DEQUANTIZE", x), net.floats("DEQUANTIZE", net.conv(x, 3)))


@pytest.mark.parametrize("is_compiled", [False, True])
def test_integer_ports_dequantise_to_the_sources_outputs(is_compiled):
    source = with_float_ports()
    result = npu_encode.compile(build(source, "ethos-u55-128") if is_compiled else source, integer_ports=True, **U55)
    assert not result.cpu_operators and result.after.resolver == ("AddEthosU()",)
    model, floats = npu_encode.Interpreter(model_content=result.data), npu_encode.Interpreter(model_content=source)
    [port], outputs = model.get_input_details(), model.get_output_details()
    assert [each["name"] for each in outputs] == [each["name"] for each in floats.get_output_details()]
    scale, zero_point = port["quantization"]
    assert (
        f"input 0 {port['name']!r} is int8 with the scale {scale:.9g} and the zero point {zero_point}"
        in result.notices[0]
    )
    values = np.random.default_rng(0).integers(-128, 128, port["shape"]).astype(np.int8)
    [expected] = old_litert(source, [[(scale * (values.astype(int) - zero_point)).astype(np.float32)]])
    for ours, theirs, details in zip(npu_encode.run(result.data, [values]).outputs, expected, outputs, strict=True):
        scale, zero_point = details["quantization"]
        assert np.array_equal(np.float32(scale) * (ours.values.astype(np.float32) - zero_point), theirs)


def test_the_summary_estimates_the_cpu_and_offers_integer_ports(tmp_path, capsys):
    (path := tmp_path / "model.tflite").write_bytes(with_float_ports())
    out, page = tmp_path / "out.tflite", tmp_path / "page.html"
    assert (
        main(["compile", str(path), "-o", str(out), "--accelerator-config", "ethos-u55-128", "--report", str(page)])
        == 0
    )
    assert main(["inspect", str(out)]) == main(["inspect", str(out), "--layers"]) == 0
    printed = capsys.readouterr().out
    # 2,304 elements at 17 instructions, each of 1.15 cycles
    assert "1 x QUANTIZE, 23,000 to 90,000 cycles" in printed and "--integer-ports drops that" in printed
    assert printed.count("CPU cycles (estimated)") == 3 and "CPU cycles (estimated)" in page.read_text(encoding="utf-8")


def test_a_custom_operator_is_not_estimated():
    net = CpuLayers(0)
    x = net.features()
    result = npu_encode.compile(net.serialise(net.apply("MINE", [x], net.like(x))), **U55)
    [left] = result.cpu_operators
    assert cpu_range(left.cycles) == "not estimated" and result.after.cpu_cycles == 5000  # the hand-over alone


def test_integer_ports_say_when_there_is_nothing_to_drop():
    net = CpuLayers(0)
    assert "changed nothing" in npu_encode.compile(net.serialise(net.features()), integer_ports=True, **U55).notices[0]

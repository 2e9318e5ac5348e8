"""The resolver's calls are methods that TFLite Micro has, and operators without one are named."""

import json

import flatbuffers
import pytest

import npu_encode
from npu_encode.cli.main import main
from npu_encode.containers.tflite.schema import operator_kind, schema
from tests.support.vela import example


def with_cpu_operator(kind, is_custom=False):
    """The example that has one operator on the CPU, with another in its place."""
    model = schema.ModelT.InitFromPackedBuf(example("mixed").data, 0)
    [operator] = [each for each in model.subgraphs[0].operators if operator_kind(model, each) != "ethos-u"]
    code = model.operatorCodes[operator.opcodeIndex]
    code.builtinCode = getattr(schema.BuiltinOperator, "CUSTOM" if is_custom else kind)
    code.deprecatedBuiltinCode, code.customCode = min(code.builtinCode, 127), kind if is_custom else None
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


@pytest.mark.parametrize(
    ("kind", "is_custom", "calls", "missing"),
    [
        ("SELECT_V2", False, ["AddSelectV2()"], []),
        ("CUMSUM", False, ["AddCumSum()"], []),
        ("SELECT", False, [], ["SELECT"]),
        ("STABLEHLO_ADD", False, [], ["STABLEHLO_ADD"]),
        ("SignalPCAN", True, ["AddPCAN()"], []),
        ("TFLM_DECODE", True, ["AddDecode()"], []),
        ("ADD", True, ["AddCustom('ADD', ...)"], ["ADD"]),
    ],
)
def test_calls_and_missing_kernels(kind, is_custom, calls, missing):
    result = npu_encode.inspect(with_cpu_operator(kind, is_custom))
    assert (list(result.resolver), list(result.missing_kernels)) == (["AddEthosU()", *calls], missing)


def test_inspect_and_compile_say_that_a_kernel_is_missing(tmp_path, capfd):
    (model := tmp_path / "model.tflite").write_bytes(with_cpu_operator("GELU"))
    compiling = ["compile", str(model), "-o", str(tmp_path / "out.tflite")]
    for command in (["inspect", str(model)], compiling, [*compiling[:3], f"{tmp_path}/batch/"]):
        assert main(command) == 0
        assert "TFLite Micro has no kernel for GELU" in capfd.readouterr().out
    assert main([*compiling, "--json"]) == 0
    assert json.loads(capfd.readouterr().out)["missing_kernels"] == ["GELU"]

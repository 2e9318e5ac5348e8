"""An export through the real ExecuTorch, which is too heavy for CI. Install `executorch[ethos-u]` beside us first."""

import importlib

import pytest

import npu_encode

pytestmark = pytest.mark.exhaustive


def exported():
    torch = importlib.import_module("torch")
    from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
    from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config
    from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    torch.manual_seed(0)
    layers = torch.nn.Conv2d(3, 16, 3), torch.nn.ReLU(), torch.nn.Conv2d(16, 32, 3), torch.nn.ReLU(), torch.nn.Flatten()
    network, example = torch.nn.Sequential(*layers, torch.nn.Linear(32 * 64, 10)).eval(), (torch.randn(1, 3, 12, 12),)
    spec = EthosUCompileSpec("ethos-u55-128", system_config="Ethos_U55_High_End_Embedded", memory_mode="Shared_Sram")
    quantiser = EthosUQuantizer(spec)
    quantiser.set_global(get_symmetric_quantization_config())
    prepared = prepare_pt2e(torch.export.export(network, example).module(), quantiser)
    prepared(*example)
    quantised = convert_pt2e(prepared)
    edge = to_edge_transform_and_lower(
        torch.export.export(quantised, example),
        partitioner=[EthosUPartitioner(spec)],
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    )
    return edge.to_executorch().buffer


def test_one_line_makes_an_export_smaller_and_equal(monkeypatch):
    backend = pytest.importorskip("executorch.backends.arm.arm_vela", reason="ExecuTorch is not installed")
    monkeypatch.setattr(backend, "vela", backend.vela)
    plain = exported()
    npu_encode.use_in_executorch()
    ours = exported()
    assert len(ours) < len(plain) and npu_encode.verify(plain, ours).equal
    assert npu_encode.run(ours).outputs[0].values.dtype == "float32"

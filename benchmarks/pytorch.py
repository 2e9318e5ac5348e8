"""Networks from PyTorch, through ExecuTorch's hook and through ONNX, beside plain Vela's builds.

    python -m benchmarks.pytorch

It needs `torch`, `executorch[ethos-u]` and `onnxscript`. Weights and inputs are random.
"""

import contextlib
import io
from collections.abc import Iterator

import numpy as np
import torch
from executorch.backends.arm import arm_vela

import npu_encode
from benchmarks.measure import print_header, print_row
from models import torch_networks
from models.exports import lowered, quantised
from models.onnx_layers import output_steps, runtime_outputs

U55, U85 = "ethos-u55-128", "ethos-u85-256"
IMAGES = np.random.default_rng(0).normal(size=(8, 3, 96, 96)).astype(np.float32)


def shares(before: npu_encode.Inspection, after: npu_encode.Inspection) -> list[str]:
    sram = [each.pools[1].size_bytes if each.pools else each.sram_bytes for each in (before, after)]
    pairs = (before.file_bytes, after.file_bytes), sram, (before.cycles, after.cycles)
    return [f"{new / old:.3f}" for old, new in pairs]


def through_executorch() -> Iterator[list[str]]:
    samples, vela = [(torch.tensor(each)[None],) for each in IMAGES], arm_vela.vela
    for npu in (U55, U85):
        torch.manual_seed(0)
        module = quantised(torch_networks.classifier(), samples, npu)
        arm_vela.vela = vela
        plain = lowered({"forward": (module, samples[0])}, npu).to_executorch().buffer
        npu_encode.use_in_executorch()
        ours = lowered({"forward": (module, samples[0])}, npu).to_executorch().buffer
        error = npu_encode.compare_with_pytorch(ours, module, samples).largest_error
        yield [f"classifier, {npu}", *shares(*map(npu_encode.inspect, (plain, ours))), f"{error:g}"]


def through_onnx() -> Iterator[list[str]]:
    torch.manual_seed(0)
    networks = {
        "MobileNet V3, one block": torch_networks.mobilenet_v3(blocks=1),
        "MobileNet V3 Small": torch_networks.mobilenet_v3(),
        "YOLO-shaped detector": torch_networks.Detector(IMAGES.shape[-1]),
    }
    for name, network in networks.items():
        model = torch_networks.as_onnx(network, IMAGES, dynamo=True, per_channel=True)
        result = npu_encode.compile(model, accelerator_config=U55)
        ours = npu_encode.run(result.data, data=IMAGES).outputs[0].values
        theirs, [step] = np.concatenate(runtime_outputs(model, IMAGES), 1)[0], output_steps(model)
        errors, own = (np.abs(each - theirs) / step for each in (ours, network(torch.tensor(IMAGES)).detach().numpy()))
        means = f"{own.mean():.1f}", f"{errors.mean():.1f}"
        yield [name, *shares(result.before, result.after), *means, f"{errors.max():.0f}"]


if __name__ == "__main__":
    with contextlib.redirect_stdout(io.StringIO()):
        programs, graphs = list(through_executorch()), list(through_onnx())
    for rows, titles in (
        (programs, ["scratch", "cycles"]),
        (graphs, ["SRAM", "cycles", "quantising's mean error", "our mean error"]),
    ):
        print_header("network", "flash", *titles, "largest error")
        for row in rows:
            print_row(*row)
        print()

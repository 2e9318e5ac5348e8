"""A real ResNet-18 from ONNX, against ONNX Runtime. It needs `pip install huggingface_hub safetensors onnxruntime`.

    python -m benchmarks.onnx_resnet IMAGES.npy [COUNT]

IMAGES holds square RGB pictures of 8 bits, such as CIFAR-10's, which are enlarged to 224 pixels. The first 32 calibrate
the quantiser, and the next COUNT are compared. The weights are timm's resnet18.a1_in1k (Wightman, Apache-2.0).
"""

import sys

import numpy as np
import onnx
import tvm
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tvm.relax.frontend.onnx import from_onnx

import npu_encode
from benchmarks.measure import print_header, print_row
from models.onnx_layers import OnnxNetwork, output_steps, runtime_outputs
from npu_encode.target import OffloadToEthosU, partitioning

SIZE, CALIBRATION, TIE_STEPS, NPU = 224, 32, 2, "ethos-u55-256"


def resnet(weights: dict[str, np.ndarray]) -> tuple[OnnxNetwork, str]:
    net = OnnxNetwork((3, SIZE, SIZE))

    def conv(x: str, name: str, norm: str, stride: int = 1) -> str:
        own, factors = (
            weights[f"{name}.weight"],
            weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5),
        )
        bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * factors
        return net.node(
            "Conv", x, own * factors[:, None, None, None], bias, strides=[stride] * 2, pads=[own.shape[2] // 2] * 4
        )

    x = net.node("Relu", conv("image", "conv1", "bn1", 2))
    x = net.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{stage}.{number}" for stage in (1, 2, 3, 4) for number in (0, 1)):
        shrinks = f"{block}.downsample.0.weight" in weights
        y = conv(
            net.node("Relu", conv(x, f"{block}.conv1", f"{block}.bn1", 1 + shrinks)), f"{block}.conv2", f"{block}.bn2"
        )
        x = net.node(
            "Relu", net.node("Add", y, conv(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if shrinks else x)
        )
    x = net.node("Flatten", net.node("GlobalAveragePool", x))
    return net, net.node("Gemm", x, weights["fc.weight"], weights["fc.bias"], transB=1)


def enlarged(pictures: np.ndarray) -> np.ndarray:
    side = pictures.shape[1]
    blend = np.maximum(1 - np.abs(np.linspace(0, side - 1, SIZE)[:, None] - np.arange(side)), 0)
    colours = (pictures.astype(float) - np.iinfo(pictures.dtype).min) / 255
    normal = (colours - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    return np.einsum("yi,xj,nijc->ncyx", blend, blend, normal, optimize=True).astype(np.float32, order="C")


def main(pictures: str, count: str = "100") -> None:
    images = enlarged(np.load(pictures)[: CALIBRATION + int(count)].squeeze())
    net, scores = resnet(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    model, images = net.quantised([scores], images[:CALIBRATION], per_channel=True), images[CALIBRATION:]
    module = from_onnx(onnx.load_from_string(model), {"image": [1, 3, SIZE, SIZE]})
    executable = tvm.compile(OffloadToEthosU(NPU, placement=False)(module), target=NPU)
    print(partitioning(executable))
    result = npu_encode.compile(model, accelerator_config=NPU)
    print(f"Vela: {result.before.file_bytes:,} bytes, {result.before.cycles:,} modelled cycles")
    print(f"ours: {result.after.file_bytes:,} bytes, {result.after.cycles:,} modelled cycles")
    [step], expected = output_steps(model), np.concatenate([each for [each] in runtime_outputs(model, images)])
    [ours] = (each.values.reshape(expected.shape) for each in npu_encode.run(result.data, data=images).outputs)
    function = tvm.relax.VirtualMachine(executable, tvm.cpu())["main"]
    in_tvm = np.concatenate([function(tvm.runtime.tensor(each[None])).numpy() for each in images])
    second, first = np.sort(expected)[:, -2:].T
    is_clear = np.round((first - second) / step) > TIE_STEPS
    print_header("road", "top class agrees", "where it is no tie", "steps off, at most", "on average")
    for road, found in (("tvm.compile", in_tvm), ("npu-encode compile", ours)):
        agrees, steps = found.argmax(1) == expected.argmax(1), np.abs(found - expected) / step
        shares = (f"{each.sum()} of {len(each)}" for each in (agrees, agrees[is_clear]))
        print_row(road, *shares, f"{steps.max():.0f}", f"{steps.mean():.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])

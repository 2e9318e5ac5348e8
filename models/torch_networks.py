"""A small classifier, a YOLO-shaped detector and MobileNet V3 in PyTorch, and their export to quantised ONNX."""

import io
import tempfile
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import nn
from torch.nn import functional

from models.onnx_layers import quantised

_BINS = 16  # over which a detector spreads each side of a box
# The window, the expanded and the output channels, whether it has a gate, whether it uses hard swish, and the stride.
_MOBILENET_SMALL = [
    (3, 16, 16, True, False, 2),
    (3, 72, 24, False, False, 2),
    (3, 88, 24, False, False, 1),
    (5, 96, 40, True, True, 2),
    *[(5, 240, 40, True, True, 1)] * 2,
    (5, 120, 48, True, True, 1),
    (5, 144, 48, True, True, 1),
    (5, 288, 96, True, True, 2),
    *[(5, 576, 96, True, True, 1)] * 2,
]


def classifier() -> nn.Module:
    layers = nn.Conv2d(3, 16, 3, 2, 1), nn.ReLU(), nn.Conv2d(16, 16, 3, 2, 1), nn.ReLU(), nn.AdaptiveAvgPool2d(1)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(16, 10))


def conv(
    inputs: int, outputs: int, size: int = 1, stride: int = 1, groups: int = 1, curve: type[nn.Module] = nn.SiLU
) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs, momentum=None), curve())


class CrossStage(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        half = outputs // 2
        self.first, self.last = conv(inputs, outputs), conv(3 * half, outputs)
        self.branch = nn.Sequential(conv(half, half, 3), conv(half, half, 3))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        kept, other = self.first(x).chunk(2, 1)
        return self.last(torch.cat([kept, other, other + self.branch(other)], 1))


class Detector(nn.Module):
    """It has two scales, and decodes its boxes itself."""

    def __init__(self, side: int, width: int = 16, classes: int = 8) -> None:
        super().__init__()
        a, b, c = width, 2 * width, 4 * width
        self.fine = nn.Sequential(conv(3, a // 2, 3, 2), conv(a // 2, a, 3, 2), conv(a, b, 3, 2), CrossStage(b, b))
        self.coarse = nn.Sequential(conv(b, c, 3, 2), CrossStage(c, c), conv(c, b))
        self.pooled, self.up, self.down = conv(3 * b, c), CrossStage(c + b, b), conv(b, b, 3, 2)
        self.again = CrossStage(c + b, c)
        self.heads = nn.ModuleList(nn.Sequential(conv(n, b, 3), nn.Conv2d(b, 4 * _BINS + classes, 1)) for n in (b, c))
        self.expectation = nn.Conv2d(_BINS, 1, 1, bias=False)
        self.expectation.weight.data = torch.arange(float(_BINS)).view(1, _BINS, 1, 1)
        cells = [(x + 0.5, y + 0.5, step) for step in (8, 16) for y, x in np.ndindex(side // step, side // step)]
        self.centres, self.steps = torch.tensor(cells).T[None].split([2, 1], 1)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        fine = self.fine(image)
        pyramid = [self.coarse(fine)]
        for _ in range(2):
            pyramid.append(functional.max_pool2d(pyramid[-1], 5, 1, 2))
        coarse = self.pooled(torch.cat(pyramid, 1))
        fine = self.up(torch.cat([functional.interpolate(coarse, scale_factor=2.0), fine], 1))
        coarse = self.again(torch.cat([self.down(fine), coarse], 1))
        cells = torch.cat([head(x).flatten(2) for head, x in zip(self.heads, (fine, coarse), strict=True)], 2)
        bins, scores = cells.split([4 * _BINS, cells.shape[1] - 4 * _BINS], 1)
        sides = self.expectation(bins.reshape(len(image), 4, _BINS, -1).transpose(2, 1).softmax(1)).flatten(1, 2)
        near, far = self.centres - sides[:, :2], self.centres + sides[:, 2:]
        boxes = torch.cat([(near + far) / 2, far - near], 1) * self.steps
        return torch.cat([boxes, scores.sigmoid()], 1)


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, size: int, wide: int, outputs: int, gated: bool, hard: bool, stride: int) -> None:
        super().__init__()
        curve, few = nn.Hardswish if hard else nn.ReLU, max((wide // 4 + 7) // 8 * 8, 8)
        expansion = [conv(inputs, wide, curve=curve)] if wide != inputs else []
        self.front = nn.Sequential(*expansion, conv(wide, wide, size, stride, wide, curve))
        gate = nn.AdaptiveAvgPool2d(1), nn.Conv2d(wide, few, 1), nn.ReLU(), nn.Conv2d(few, wide, 1), nn.Hardsigmoid()
        self.gate = nn.Sequential(*gate) if gated else None
        self.back, self.is_residual = conv(wide, outputs, curve=nn.Identity), stride == 1 and inputs == outputs

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.front(x)
        y = self.back(y * self.gate(y) if self.gate else y)
        return x + y if self.is_residual else y


def mobilenet_v3(blocks: int = len(_MOBILENET_SMALL), classes: int = 10) -> nn.Module:
    """The small one, or its first blocks."""
    layers, channels = [conv(3, 16, 3, 2, curve=nn.Hardswish)], 16
    for row in _MOBILENET_SMALL[:blocks]:
        layers.append(Bottleneck(channels, *row))
        channels = row[2]
    layers += conv(channels, 6 * channels, curve=nn.Hardswish), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(6 * channels, 1024), nn.Hardswish(), nn.Linear(1024, classes))


def as_onnx(network: nn.Module, images: np.ndarray, dynamo: bool, **options: object) -> bytes:
    """`dynamo` chooses between PyTorch's two exporters. `options` are those of `quantize_static`."""
    with torch.no_grad():
        network.train()(torch.tensor(images))  # the normalisations learn their statistics
    arguments = network.eval(), (torch.tensor(images[:1]),)
    if not dynamo:
        torch.onnx.export(*arguments, file := io.BytesIO(), input_names=["image"], opset_version=17, dynamo=False)
        return quantised(onnx.load_from_string(file.getvalue()), images, **options)
    with tempfile.TemporaryDirectory() as folder:
        torch.onnx.export(*arguments, path := Path(folder, "float.onnx"), input_names=["image"], verbose=False)
        return quantised(onnx.load(path), images, **options)

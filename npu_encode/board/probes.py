"""Tiny models that each ask one thing of a board: how fast its memories are, or whether its NPU takes some form."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from npu_encode.constants.emitting import emit
from npu_encode.constants.encode import encode_programs
from npu_encode.constants.store import StreamStore
from npu_encode.constants.weights import Encoder
from npu_encode.containers.tflite.builder import GraphBuilder, builtin_options
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.operations import FeatureMap, Kernel, Layout
from npu_encode.npu.program import feature_maps
from npu_encode.parallel import threads
from npu_encode.proof.files import read_back_and_prove
from npu_encode.vela.compiler import run_vela
from npu_encode.vela.config import DEFAULT_CONFIG
from npu_encode.vela.options import VelaOptions

_SCALE = 1 / 16
_CACHE_BYTES = 49152  # of a dedicated SRAM
_SYSTEMS = {"U55": "Ethos_U55_High_End_Embedded", "U65": "Ethos_U65_High_End", "U85": "Ethos_U85_SYS_DRAM_Mid"}


class _Chain:
    """A source model, in which each layer reads the one before."""

    def __init__(self, *shape: int) -> None:
        self._graph, self._random = GraphBuilder(), np.random.RandomState(0)  # its numbers are the same in any NumPy
        self._shape = (1, *shape)
        self._first = self._last = self._graph.tensor(self._shape, "int8", _SCALE)

    def source(self) -> bytes:
        return self._graph.serialise([self._first], [self._last])

    def convolve(
        self, depth: int, window: int = 1, is_depthwise: bool = False, spread: float = 40, times: int = 1
    ) -> "_Chain":
        """Repeats share their weights, and so read much more than they store."""
        shape = (1, window, window, depth) if is_depthwise else (depth, window, window, self._shape[3])
        weights = self._random.laplace(0, spread, shape).clip(-127, 127).astype(np.int8)
        scale = 1 / (1.5 * spread * np.sqrt(weights.size / depth))
        constants = (
            self._graph.constant(weights, scale),
            self._graph.constant(np.zeros(depth, np.int32), scale * _SCALE),
        )
        sliding = {"strideH": 1, "strideW": 1, "dilationHFactor": 1, "dilationWFactor": 1}
        if is_depthwise:
            kind, options = "DEPTHWISE_CONV_2D", builtin_options("DepthwiseConv2DOptions", depthMultiplier=1, **sliding)
        else:
            kind, options = "CONV_2D", builtin_options("Conv2DOptions", **sliding)
        for _ in range(times):
            self._apply(kind, constants, (*self._shape[:3], depth), options)
        return self

    def pool(self) -> "_Chain":
        options = builtin_options("Pool2DOptions", strideH=1, strideW=1, filterHeight=2, filterWidth=1)
        return self._apply("MAX_POOL_2D", [], self._shape, options)

    def double(self, times: int) -> "_Chain":
        for _ in range(times):
            self._apply("ADD", [self._last], self._shape, builtin_options("AddOptions"))
        return self

    def maximum(self, with_constant: bool = False) -> "_Chain":
        values = self._random.randint(-128, 128, self._shape).astype(np.int8)
        return self._apply(
            "MAXIMUM", [self._graph.constant(values, _SCALE) if with_constant else self._first], self._shape
        )

    def pad(self, rows: int) -> "_Chain":
        amounts = self._graph.constant(np.array([[0, 0], [rows, rows], [0, 0], [0, 0]], np.int32))
        return self._apply("PAD", [amounts], (1, self._shape[1] + 2 * rows, *self._shape[2:]))

    def transpose(self, order: Sequence[int]) -> "_Chain":
        constant = self._graph.constant(np.array(order, np.int32))
        return self._apply("TRANSPOSE", [constant], tuple(self._shape[axis] for axis in order))

    def _apply(self, kind: str, others: Sequence[int], shape: tuple[int, ...], options: object = None) -> "_Chain":
        output = self._graph.tensor(shape, "int8", _SCALE)
        self._graph.operator(kind, [self._last, *others], [output], options)
        self._last, self._shape = output, shape
        return self


def transposing_source() -> bytes:
    """Planes become pixels, as at the start of a model from PyTorch."""
    return _Chain(3, 32, 32).transpose([0, 2, 3, 1]).convolve(8).source()


def probe_flags(accelerator: Accelerator, memory_mode: str) -> dict[str, Any]:
    """They are keywords of `compile`, and fields of `VelaOptions`."""
    return {
        "accelerator_config": accelerator.name,
        "config": [DEFAULT_CONFIG],
        "system_config": _SYSTEMS[accelerator.product],
        "memory_mode": memory_mode,
        "arena_cache_size": _CACHE_BYTES if memory_mode == "Dedicated_Sram" else None,
    }


def _plain(chain: _Chain, accelerator: Accelerator, memory_mode: str, strategy: str = "Performance") -> TfliteModel:
    options = VelaOptions(**probe_flags(accelerator, memory_mode), optimise=strategy)
    return TfliteModel(run_vela(chain.source(), options).model)


def memory_probes(accelerator: Accelerator, memory_mode: str) -> dict[str, TfliteModel]:
    """They depend on nothing else but Vela's release, so whoever reads a log can make them again."""
    # These two are narrow at both ends, so that nearly all of their traffic is to SRAM, wherever the arena lies.
    separable = _Chain(16, 16, 1).convolve(48).convolve(48, 3, is_depthwise=True, times=8).convolve(1)
    doubling = _Chain(16, 16, 1).convolve(48).double(times=16).convolve(1)
    chains = {
        "streamed weights": (_Chain(1, 1, 96).convolve(96, times=20), "Size"),
        "copied weights": (_Chain(6, 6, 64).convolve(64, times=16), "Performance"),
        "weights read again": (_Chain(24, 24, 16).convolve(16, 3, times=2), "Size"),
        "latency": (_Chain(1, 1, 8).convolve(8, times=16), "Performance"),
        "long reads": (_Chain(16, 16, 32).pool().maximum().pool().maximum().pool().maximum(), "Performance"),
        "short reads": (_Chain(48, 32, 5).pool(), "Performance"),
        "writes": (_Chain(24, 32, 2).convolve(24), "Performance"),
        "sums in SRAM": (doubling, "Performance"),
        "depthwise layers": (separable, "Performance"),
    }
    with threads(2) as pool:
        built = pool.map(lambda each: _plain(each[0], accelerator, memory_mode, each[1]), chains.values())
        return dict(zip(chains, built, strict=True))


class _Form(NamedTuple):
    name: str
    chain: Callable[[], _Chain]
    is_in: Callable[[FeatureMap], bool]


_FORMS = (
    _Form(
        "a fill in four tiles",
        lambda: _Chain(2, 24, 8).pad(12),
        lambda fm: fm.layout is Layout.NHWC and 0 < fm.tile_width_0 < fm.width,
    ),
    _Form(
        "a low unused tile",
        lambda: _Chain(3, 4, 8).convolve(8).pad(3).maximum(with_constant=True).convolve(8),
        lambda fm: not 0 < fm.tile_width_0 < fm.width and 0 < fm.tile_height_1 < min(fm.tile_height_0, fm.height),
    ),
    _Form(
        "a short unused stride",
        lambda: _Chain(1, 1, 4).convolve(8).convolve(16).convolve(24),
        lambda fm: fm.height == 1 and fm.stride_y_bytes < fm.width * fm.depth * fm.element_bytes,
    ),
)


def search_probes(accelerator: Accelerator, memory_mode: str) -> Iterator[tuple[str, TfliteModel]]:
    """Yields a searched weight stream, and each form without a precedent that we write for this NPU."""
    # Zero runs, a palette and plain codes each win in one layer.
    weights = _Chain(6, 6, 16).convolve(16, 3, spread=0.4).convolve(16, 3, spread=3).convolve(16, 3)
    yield "searched weights", _searched(_plain(weights, accelerator, memory_mode), keeps_precedent=True)
    for form in _FORMS:
        model = _searched(_plain(form.chain(), accelerator, memory_mode), keeps_precedent=False)
        kernels = (each for call in model.calls for each in call.stream.operations if isinstance(each, Kernel))
        if any(form.is_in(fm) for kernel in kernels if not kernel.engine for fm in feature_maps(kernel).values()):
            yield form.name, model


def _searched(plain: TfliteModel, keeps_precedent: bool) -> TfliteModel:
    programs = encode_programs(plain.programs(), Encoder.SEARCH, keeps_precedent=keeps_precedent, store=StreamStore())
    data = emit(plain, programs).data
    read_back_and_prove(plain, data)
    return TfliteModel(data)

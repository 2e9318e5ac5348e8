"""Each step of a stream as one record of numbers, which compiled code can read."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from npu_encode.cycles.hardware import Hardware, output_cycles
from npu_encode.cycles.memory_system import MemorySystem
from npu_encode.npu import operations as ops
from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.chains import output_map
from npu_encode.npu.loops import times_of
from npu_encode.npu.memory import TABLES
from npu_encode.npu.program import input_maps
from npu_encode.npu.waits import Queue, Step, Wait
from npu_encode.npu.weight_order import RoundsOrder

DEPTH_FIRST, PART_KERNEL, DEPTHWISE, POOLING, ELEMENTWISE, COPY, DMA_WAIT, KERNEL_WAIT = range(8)
NO_PORT = -1
FIRST_INPUT_BANK, ALL_BANKS = 2, 48

_MAP = np.dtype([(name, "i8") for name in "port height width depth element_bytes is_bricked is_dense grain".split()])
STEP = np.dtype(
    [("kind", "i8"), ("count", "i8"), ("ifm", _MAP), ("ifm2", _MAP), ("ofm", _MAP)]
    + [(name, "i8") for name in "block_height block_width block_depth slice_depth ifm_end accumulator_start".split()]
    + [(name, "i8") for name in "window_width window_height stride_x stride_y dilation_x dilation_y".split()]
    + [(name, "i8") for name in "pad_top pad_left upscale micro_height micro_width micro_depth decode_cycles".split()]
    + [(name, "i8") for name in "weight_port weight_bytes weight1_bytes scale_port scale_bytes".split()]
    + [
        ("output_cycles", "f8"),
        ("ifm3", _MAP),
        ("round_elements", "i8"),
        ("element_cycles", "f8"),
        ("round_decoding", "f8"),
        ("members", "i8"),
    ]
)
_NO_MAP = (NO_PORT, 0, 0, 0, 0, 0, 0, 0)
_BLANKS = [_NO_MAP if STEP[number] == _MAP else 0 for number in range(5, len(STEP.descr))]
_INPUT_BANKS = {128: 8, 2048: 32}  # the KiB of Ethos-U85's input buffer, where that is not 16
_FAST_WEIGHTS_PER_CYCLE, _MOST_SPEED_UP = 32, 4


def _record(kind: int, count: int, maps: Sequence[tuple[int, ...]] = (_NO_MAP,) * 3, *rest: Any) -> tuple[Any, ...]:
    """Fills a `STEP` record. `count` is a kernel's BLOCKDEP, a wait's parameter or a copy's bytes."""
    return kind, count, *maps, *rest, *_BLANKS[len(rest) :]


def _port(feature_map: ops.FeatureMap, system: MemorySystem) -> int:
    tile = feature_map.tiles[0]
    return NO_PORT if tile is None else system.port_of(tile.buffer.region)


def _map(feature_map: ops.FeatureMap, shape: tuple[int, int, int], system: MemorySystem) -> tuple[int, ...]:
    size = feature_map.element_bytes
    is_bricked, is_dense = (
        feature_map.layout is ops.Layout.NHCWB16,
        shape[1] == 1 or feature_map.stride_x_bytes == shape[2] * size,
    )
    # The largest power of two that divides the address of every run of bytes.
    steps = (
        64
        | feature_map.stride_y_bytes * (shape[0] > 1)
        | (16 if is_bricked else feature_map.stride_x_bytes * (shape[1] > 1))
    )
    return _port(feature_map, system), *shape, size, is_bricked, is_dense, steps & -steps


def _kernel(kernel: ops.Kernel, accelerator: Accelerator, system: MemorySystem, hardware: Hardware) -> tuple[Any, ...]:
    assert kernel.block and kernel.shram
    second = _map(kernel.ifm2, kernel.ifm2.shape, system) if isinstance(kernel, ops.Binary) else _NO_MAP
    maps = _map(kernel.ifm, ops.needed_ifm_shape(kernel), system), second, _map(kernel.ofm, kernel.ofm.shape, system)
    kind, slice_depth, window, padding = ELEMENTWISE, 0, ops.Window(), ops.Padding()
    micro, weights, scales = accelerator.micro_block, (NO_PORT, 0, 0), (NO_PORT, 0)
    if isinstance(kernel, ops.WindowKernel):
        kind, window, padding = POOLING, kernel.window, kernel.padding
        if isinstance(kernel, ops.Pooling) and kernel.mode is ops.PoolingMode.SUM:
            kind, slice_depth = DEPTH_FIRST, 32 // kernel.ifm.element_bytes
        if kernel.scales:
            scales = system.port_of(kernel.scales[0].buffer.region), sum(span.length for span in kernel.scales)
    if isinstance(kernel, ops.WeightedKernel):
        order = accelerator.family.weight_orders(kernel, accelerator)[0]
        kind = DEPTHWISE if order.is_depthwise else PART_KERNEL if order.is_part_kernel else DEPTH_FIRST
        slice_depth = 0 if order.is_depthwise else order.ifm_block_depth
        first, second_bytes, *_ = *(span.length for span in kernel.weights), 0
        weights = system.port_of(kernel.weights[0].buffer.region), first, second_bytes
        if kernel.ofm.height == window.height == 1:  # the MACs of two rows then work on one
            micro = 1, micro[0] * micro[1], micro[2]
    return _record(
        kind,
        kernel.block_dependency,
        maps,
        *(*kernel.block, slice_depth, *kernel.shram[:2], *window, *padding[:2], bool(kernel.upscale)),
        *(*micro[:2], micro[2] * accelerator.cores, 32 * micro[2] // hardware.weights_per_cycle, *weights, *scales),
        output_cycles(kernel, accelerator),
    )


def _on_engine(
    kernel: ops.Kernel, accelerator: Accelerator, system: MemorySystem, hardware: Hardware
) -> tuple[Any, ...]:
    """A kernel or a chain of Ethos-U85, whose MACs take the elements of a window in rounds."""
    assert kernel.block and kernel.engine
    others = [_map(each, each.shape, system) for name, each in input_maps(kernel).items() if name != "ifm"]
    first, ofm = _map(kernel.ifm, ops.needed_ifm_shape(kernel), system), output_map(kernel)
    maps = first, [*others, _NO_MAP][0], _map(ofm, kernel.ofm.shape, system)
    plane, size = (kernel.engine.micro_height, kernel.engine.micro_width), kernel.ifm.element_bytes
    micro_depth = accelerator.macs // (8 * plane[0] * plane[1])
    kind, slice_depth, window, padding = ELEMENTWISE, 0, ops.Window(), ops.Padding()
    weights, scales, rounds = (NO_PORT, 0, 0), (NO_PORT, 0), (0, 0.0, 0.0)
    if isinstance(kernel, ops.WindowKernel):
        kind, window, padding, rounds = POOLING, kernel.window, kernel.padding, (1, size, 0)
        if ops.sums_channels(kernel):
            kind, slice_depth = DEPTH_FIRST, accelerator.family.input_slice_depth(kernel, accelerator)
            rounds = 1, slice_depth / 8 * size, 0
        for span in kernel.scales:
            scales = system.port_of(span.buffer.region), span.length
    if isinstance(kernel, ops.WeightedKernel):
        orders, stored = accelerator.family.weight_orders(kernel, accelerator), sum(s.length for s in kernel.weights)
        order, weights = orders[0], (system.port_of(kernel.weights[0].buffer.region), stored, 0)
        assert isinstance(order, RoundsOrder)
        count, bits = order.round_elements * max(slice_depth, 1), 8 * stored / (order.stream_length * len(orders))
        cycles = size * (
            hardware.depthwise_cycles / 10 if order.is_depthwise else slice_depth / 8 / (1 + order.is_sparse)
        )
        # Zeros take few bits, and are decoded faster.
        speed = hardware.weights_per_cycle * order.decoders * min(max(_MOST_SPEED_UP / bits, 1), _MOST_SPEED_UP)
        speed = _FAST_WEIGHTS_PER_CYCLE * (2 if bits < 8 else 1) if order.is_fast else speed
        rounds = order.round_elements, cycles, count * micro_depth / speed
    return _record(
        kind,
        kernel.block_dependency,
        maps,
        *(*kernel.block, slice_depth, _INPUT_BANKS.get(accelerator.macs, 16) + FIRST_INPUT_BANK, ALL_BANKS),
        *(*window, *padding[:2], bool(kernel.upscale), *plane, micro_depth, 0, *weights, *scales),
        *(output_cycles(kernel, accelerator), [*others, _NO_MAP, _NO_MAP][1], *rounds, 1 + len(kernel.chain)),
    )


def _timing_of(kernel: ops.Kernel) -> tuple[Any, ...]:
    """Returns a key that is equal for kernels that differ only in their addresses, as most stripes do."""
    return tuple([_placeless(getattr(kernel, name)) for name in kernel.__dataclass_fields__ if name != "origin"])


def _placeless(operand: Any) -> Any:
    if type(operand) is ops.FeatureMap:
        return operand[:-1], operand.tiles[0] and operand.tiles[0].buffer
    return operand


def step_records(
    steps: Sequence[Step], accelerator: Accelerator, system: MemorySystem, hardware: Hardware
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the distinct records, and the index of each step's, for each iteration of a loop."""
    numbers: dict[Any, int] = {}
    records: list[tuple[Any, ...]] = []
    indices = []
    for step in steps:
        key = _timing_of(step) if isinstance(step, ops.Kernel) else step
        if key not in numbers:
            numbers[key] = len(records)
            if isinstance(step, Wait):
                records.append(_record(DMA_WAIT if step.queue is Queue.DMA else KERNEL_WAIT, step.unfinished))
            elif isinstance(step, ops.Copy):
                ports = [
                    NO_PORT if b is TABLES else system.port_of(b.region) for b, _ in (step.source, step.destination)
                ]
                records.append(
                    _record(COPY, step.total_bytes, [(ports[0], *_NO_MAP[1:]), _NO_MAP, (ports[1], *_NO_MAP[1:])])
                )
            elif isinstance(step, ops.Kernel):
                records.append((_on_engine if step.engine else _kernel)(step, accelerator, system, hardware))
        indices.append(numbers[key])
    return np.array(records, STEP), np.repeat(np.array(indices, np.int64), list(map(times_of, steps)))

"""Chooses each kernel's block by the cycle model, where the gain does not hang on the model's less certain numbers."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from npu_encode.constants.usage import stream_passes
from npu_encode.cycles.hardware import output_cycles
from npu_encode.cycles.memory_system import MemorySystem
from npu_encode.errors import InputError
from npu_encode.npu import operations as ops
from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.loops import times_of
from npu_encode.npu.memory import aligned
from npu_encode.npu.program import Program, feature_maps
from npu_encode.parallel import in_threads
from npu_encode.schedule.costs import Target, cycles_per_byte
from npu_encode.schedule.layers import Layers, is_unstaged, weights_key
from npu_encode.schedule.stand_ins import cycles_alone, rough_stream_bytes, stand_in
from npu_encode.vela.blocks import with_shram

_LARGEST = ops.Block(32, 64, 128)
_SHORTLIST = 10
_LEAST_GAIN = 0.01  # of a layer's cycles
_SWITCH_CYCLES = 40  # for the commands that set another block
_FEWEST_ELEMENTS = 512
_DIRECT_WEIGHT = 0.05  # of the time with weights in flash, beside that with weights in SRAM


def choose_blocks(programs: Sequence[Program], target: Target) -> list[Program]:
    """Kernels with the same weights get the same block, so that the weights are still stored once."""
    if not all(map(is_unstaged, programs)) or not programs[0].accelerator.family.has_block_rules:
        return list(programs)
    layers, groups = Layers(programs, target.is_thrifty), defaultdict(list)
    operations: list[list[Any]] = [list(program.operations) for program in programs]
    for own in operations:
        for index, kernel in enumerate(own):
            if isinstance(kernel, ops.Kernel):
                key = weights_key(kernel) if isinstance(kernel, ops.WeightedKernel) else stand_in(kernel, 0, target)
                groups[key].append((own, index))
    questions = []
    for members in groups.values():
        first = members[0][0][members[0][1]]
        size, counts = rough_stream_bytes(first, layers), Counter[ops.Kernel]()
        for own, index in members:
            counts[stand_in(own[index], size, target)] += times_of(own[index])
        questions.append((first.block.depth if layers.must_keep(first) else None, tuple(counts.items())))
    distinct = list(dict.fromkeys(questions))
    blocks = in_threads(
        lambda q: _best_block(Counter(dict(q[1])), q[0], layers.accelerator, target), distinct, "choosing blocks"
    )
    chosen = dict(zip(distinct, blocks, strict=True))
    for members, question in zip(groups.values(), questions, strict=True):
        for own, index in members if chosen[question] else ():
            own[index] = _reblocked(own[index], chosen[question], layers)
    return [replace(program, operations=tuple(own)) for program, own in zip(programs, operations, strict=True)]


def _reblocked(kernel: Any, block: Any, layers: Layers) -> ops.Kernel:
    new = with_shram(replace(kernel, block=block, shram=None), layers.accelerator)
    if isinstance(kernel, ops.WeightedKernel) and weights_key(new) != weights_key(kernel):
        return layers.with_values(new, layers.weights(kernel), layers.records(kernel))
    return new


def _best_block(
    counts: Counter[ops.Kernel], depth: int | None, accelerator: Accelerator, target: Target
) -> ops.Block | None:
    """Returns a block that beats the kernels' own, or None. It must have that `depth`, if one is given."""
    main = max(counts, key=lambda kernel: counts[kernel] * math.prod(kernel.ofm.shape))
    if math.prod(main.ofm.shape) < _FEWEST_ELEMENTS:
        return None
    options, blocks = [list(counts)], [main.block]
    for block in _promising_blocks(main, depth, accelerator, target):
        try:
            kernels = [with_shram(replace(kernel, block=block, shram=None), accelerator) for kernel in counts]
        except InputError:
            continue
        if all(
            new.shram and old.shram and new.shram[-1] is old.shram[-1] for new, old in zip(kernels, counts, strict=True)
        ):
            options, blocks = [*options, kernels], [*blocks, block]
        if len(options) > _SHORTLIST:
            break

    def cycles(numbers: list[int], system: MemorySystem, is_direct: bool) -> np.ndarray:
        found = cycles_alone(
            [kernel for number in numbers for kernel in options[number]], accelerator, system, is_direct
        )
        return found.reshape(len(numbers), -1) @ np.array(list(counts.values()))

    everyone = list(range(len(options)))
    near = cycles(everyone, target.system, not target.may_copy)
    passes = np.array([_flash_cycles(each, counts, accelerator, target) for each in options])
    scores = near + _DIRECT_WEIGHT * np.maximum(passes, near)
    for number in sorted(everyone[1:], key=lambda each: scores[each]):
        if scores[number] + _SWITCH_CYCLES * counts.total() > scores[0] * (1 - _LEAST_GAIN):
            break
        if all(np.diff(cycles([0, number], system, not target.may_copy))[0] <= 0 for system in _variants(target)):
            return blocks[number]
    return None


def _flash_cycles(
    kernels: list[ops.Kernel], counts: Counter[ops.Kernel], accelerator: Accelerator, target: Target
) -> float:
    """Returns how long the streams would take from flash, where they are read again for each block of the plane."""
    total = sum(
        count * stream_passes(kernel) * (kernel.weights[0].length + kernel.scales[0].length)
        for kernel, count in zip(kernels, counts.values(), strict=True)
        if isinstance(kernel, ops.WeightedKernel)
    )
    return total * cycles_per_byte(accelerator, target.system, target.region)


def _variants(target: Target) -> Iterator[MemorySystem]:
    """Yields the memory system with 4 and with 8 outstanding reads from SRAM, each with another speed of flash."""
    system = target.system
    for reads, speed in ((4, 0.5), (8, 2)):
        ports = list(system.ports)
        flash, sram = system.constants_port, system.port_of(target.region)
        ports[flash] = ports[flash].with_bandwidth_times(speed)._replace(rlatency=int(ports[flash].rlatency / speed))
        ports[sram] = ports[sram]._replace(maxr=reads)
        yield system._replace(ports=(ports[0], ports[1]))


def _sizes(length: int, step: int, most: int) -> np.ndarray:
    """Lists the least block size for each number of blocks along an axis."""
    sizes = np.unique(-(-length // (step * np.arange(1, length + 1))) * step)
    return sizes[sizes <= most]


def _promising_blocks(
    kernel: ops.Kernel, block_depth: int | None, accelerator: Accelerator, target: Target
) -> Iterator[ops.Block]:
    """Yields blocks that should fit SHRAM, best first by a rough formula. The cycle model has the last word."""
    (height, width, depth), (micro_y, micro_x, micro_z) = kernel.ofm.shape, accelerator.micro_block
    window = kernel.window if isinstance(kernel, ops.WindowKernel) else ops.Window()
    micro_z *= accelerator.cores
    depths = {
        *range(ops.BRICK_DEPTH, min(depth, _LARGEST.depth + 1), ops.BRICK_DEPTH),
        min(aligned(depth, micro_z), _LARGEST.depth),
    }
    axes = (
        _sizes(height, micro_y, _LARGEST.height),
        _sizes(width, micro_x, _LARGEST.width),
        [block_depth] if block_depth else sorted(depths),
    )
    y, x, z = (each.ravel() for each in np.meshgrid(*axes, indexing="ij"))
    size, sums, scale = kernel.ifm.element_bytes, ops.sums_channels(kernel), 2 if kernel.upscale else 1
    tall = -(-((y - 1) * window.stride_y + min(window.dilated_height, 8)) // scale)
    wide = -(-((x - 1) * window.stride_x + min(window.dilated_width, 8)) // scale)
    is_part_kernel = getattr(kernel, "traversal", None) is ops.Traversal.PART_KERNEL_FIRST
    job_depth = min(aligned(kernel.ifm.depth, 8), 16 if is_part_kernel or size > 1 else 32) if sums else z
    maps = len(feature_maps(kernel)) - 1
    needed = 2 * maps * tall * wide * job_depth * size
    if isinstance(kernel, ops.WindowKernel):
        needed = needed + 2 * (1 if height == window.height == 1 else y) * x * z * (4 + (size > 1))
    fits = needed <= accelerator.shram_bytes_per_core - 4096 + 2048 * accelerator.kernels_destroy_tables

    rows, columns, slices = -(-height // y), -(-width // x), -(-depth // z)
    blocks, elements = rows * columns * slices, window.width * window.height
    pixels = (height // y * y + aligned(height % y, micro_y)) * (width // x * x + aligned(width % x, micro_x))
    groups = pixels / (micro_y * micro_x) * aligned(depth, micro_z) / micro_z
    steps = -(-elements // 4) * size
    if sums:
        steps = steps * -(-kernel.ifm.depth // 8) if is_part_kernel else elements * -(-kernel.ifm.depth * size // 32)
    # Small blocks wait for the weight decoder.
    macs = (
        4
        * steps
        * groups
        * (np.maximum(8 * micro_y * micro_x / (y * x), 1) if sums else 1)
        * isinstance(kernel, ops.WindowKernel)
    )
    output = height * width * aligned(depth, micro_z) * output_cycles(kernel, accelerator)
    read_rows = np.minimum(tall, kernel.ifm.height) * rows - (rows * y - height) * window.stride_y // scale
    read_columns = np.minimum(wide, kernel.ifm.width) * columns - (columns * x - width) * window.stride_x // scale
    again = slices if sums and kernel.ifm.depth > 2 * job_depth else 1
    burst = 8 * accelerator.beat_bytes
    run = (
        np.minimum(wide, kernel.ifm.width) * ops.BRICK_DEPTH * size
        if kernel.ifm.layout
        else (job_depth * size) * np.where(job_depth >= kernel.ifm.depth, wide, 1)
    )
    read = (
        read_rows
        * read_columns
        * maps
        * again
        * size
        * (aligned(kernel.ifm.depth) if kernel.ifm.layout else kernel.ifm.depth)
    )
    streamed = (
        rows * columns * (kernel.weights[0].length + kernel.scales[0].length)
        if isinstance(kernel, ops.WeightedKernel)
        else 0
    )
    port = target.system.ports[target.system.port_of(target.region)]
    per_burst = max((port.rlatency + 12) / (port.maxr or 32), 8)
    traffic = (read * (run + burst - 16) / run + streamed) / burst * per_burst
    units = np.stack(np.broadcast_arrays(macs, output, traffic))
    time = (units**4).sum(axis=0) ** 0.25 + (units.sum(axis=0) - units.max(axis=0)) / blocks + 10 * blocks
    time = time + _DIRECT_WEIGHT * np.maximum(
        streamed * cycles_per_byte(accelerator, target.system, target.region), time
    )
    for number in np.flatnonzero(fits)[np.argsort(time[fits], kind="stable")][: 4 * _SHORTLIST]:
        yield ops.Block(int(y[number]), int(x[number]), int(z[number]))

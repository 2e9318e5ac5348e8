"""Joins the stripes of each layer into one kernel, over tensors that are stored whole."""

import zlib
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from npu_encode.errors import InputError
from npu_encode.layers.network import Network, allocation
from npu_encode.layers.recovery.cascades import Cascades, Layer
from npu_encode.layers.slices import in_plain_form
from npu_encode.layers.stripes import rows_of, stripe
from npu_encode.layers.tensors import Use, with_origins
from npu_encode.npu import operations as ops
from npu_encode.npu.addressing import accesses, view_of
from npu_encode.npu.blocks import fitted, reblocked
from npu_encode.npu.chains import chained, member_name, members, own_inputs
from npu_encode.npu.checks import check_alignment
from npu_encode.npu.memory import Address, Space
from npu_encode.npu.program import Program, feature_maps, with_operands

_HEIGHT_BIT = 1  # of a broadcast


def unstriped(program: Program, cascades: Cascades, striped: Network) -> Network | None:
    """Returns None if the program has no stripes, or if its layers would not compute the same one after another."""
    if len(cascades.layers) == len(program.operations):
        return None
    origins = _origins(cascades, striped)
    try:
        placed = [_in_whole_tensors(index, each, origins[index]) for index, each in enumerate(program.operations)]
        for copy in (each for each in placed if isinstance(each, ops.Copy)):
            check_alignment(copy, program.accelerator)
        layers: list[tuple[ops.Operation, list[int]]] = []
        for layer in cascades.layers:
            whole = _joined([placed[index] for index in layer.stripes], layer, program)
            layers += [(whole, layer.stripes)] if whole else [(placed[index], [index]) for index in layer.stripes]
        for operation in (each for each, _ in layers if not isinstance(each, ops.HostStep)):
            program.accelerator.family.check_operation(operation, program.accelerator)
    except InputError:  # a part of a tensor has lost its alignment, or a whole layer is beyond the NPU's limits
        return None
    groups = [stripes for _, stripes in layers]
    numbers = {index: number for number, stripes in enumerate(groups) for index in stripes}
    one_by_one = [[index] for index in range(len(placed))]
    if _writers(program, one_by_one, numbers) != _writers(replace(program, operations=tuple(placed)), groups, numbers):
        return None
    return striped.with_program(replace(program, operations=tuple(whole for whole, _ in layers)))


def _origins(cascades: Cascades, striped: Network) -> dict[int, dict[tuple[str, int], Address]]:
    """Makes an allocation for each whole tensor. Returns each tile's origin, by its operation, operand and base."""
    tensors: dict[object, list[tuple[Use, int]]] = defaultdict(list)
    for use in cascades.uses:
        tensor, distance = cascades.place_of(use)
        tensors[tensor].append((use, distance))
    origins: dict[int, dict[tuple[str, int], Address]] = defaultdict(dict)
    for own in (each for tensor, each in tensors.items() if tensor is not striped.sram):
        # The CPU's part of the tensor keeps its alignment, or else the first does.
        anchor = next((distance for use, distance in own if use.of_the_cpu), own[0][1])
        low = min(use.low + distance for use, distance in own)
        start = low - (low - anchor) % striped.cpu_alignment
        buffer = allocation(max(use.high + distance for use, distance in own) - start, striped.sram)
        for use, distance in own:
            origins[use.index][use.operand, use.accesses[0].base] = Address(buffer, distance - start)
    return origins


def _in_whole_tensors(index: int, operation: ops.Operation, origins: dict[tuple[str, int], Address]) -> ops.Operation:
    if not isinstance(operation, ops.Kernel):
        return with_origins(operation, {operand: origin for (operand, _), origin in origins.items()})
    maps = {}
    for operand, fm in feature_maps(operation).items():
        tiles = [
            tile and origins.get((operand, tile.offset), Address(tile.buffer, 0)).plus(tile.offset) for tile in fm.tiles
        ]
        if len({tile.buffer for tile in tiles if tile}) > 1:
            raise InputError(f"the tiles of operation {index} lie in several tensors")
        is_unwrapped = tiles[0] and not tiles[1] and tiles[2] == tiles[0].plus(fm.tile_height_0 * fm.stride_y_bytes)
        moved = fm._replace(tiles=(tiles[0], None, None, None) if is_unwrapped else tuple(tiles))
        maps[operand] = rows_of(moved, 0, fm.height) if is_unwrapped else moved
    return with_operands(operation, maps)


def _joined(stripes: list[Any], layer: Layer, program: Program) -> ops.Kernel | None:
    """Returns the kernel that gives these stripes when it is cut, if there is one."""
    if len(stripes) == 1:
        return None
    first, last = stripes[0], stripes[-1]
    if isinstance(first, ops.WindowKernel):
        first = replace(first, padding=first.padding._replace(bottom=last.padding.bottom))
    whole = chained([_heightened(member, number, first, layer) for number, member in enumerate(members(first))])
    done = 0
    for given in stripes:
        is_whole_row = not given.upscale or (done * given.window.stride_y - first.padding.top) % 2 == 0 or not done
        if not is_whole_row or _geometry(stripe(whole, done, done + given.ofm.height)) != _geometry(given):
            return None
        done += given.ofm.height
    accelerator = program.accelerator
    return reblocked(whole, first.block, accelerator) or fitted(replace(whole, block=None), accelerator)


def _heightened(member: Any, number: int, first: ops.Kernel, layer: Layer) -> ops.Kernel:
    """Gives one member of a layer's first stripe all the rows."""

    def with_rows(fm: ops.FeatureMap, name: str, rows: int) -> ops.FeatureMap:
        if not fm.tiles[0]:
            return rows_of(fm, 0, rows)
        return in_plain_form(rows_of(fm, 0, rows)._replace(stride_y_bytes=layer.row_bytes[name]))

    changes: dict[str, Any] = {"ofm": with_rows(member.ofm, "ofm", layer.rows), "chain": ()}
    if isinstance(member, ops.WindowKernel):
        rows = ops.window_input_size(changes["ofm"], member.window, member.padding, member.upscale)[0]
        return replace(member, ifm=with_rows(member.ifm, "ifm", rows), **changes)
    for operand, fm in own_inputs(member).items():
        name = member_name(operand, number)
        if getattr(member.routing, f"{operand}_link") != ops.NO_LINK or layer.row_bytes.get(name):
            changes[operand] = with_rows(fm, name, layer.rows)
    if isinstance(member, ops.Binary):
        changes["unit_broadcast"] = member.unit_broadcast & ~_HEIGHT_BIT
    return replace(member, **changes)


def _geometry(kernel: ops.Kernel) -> list[object]:
    return [getattr(kernel, "padding", None), *((fm.shape, view_of(fm)) for fm in feature_maps(kernel).values())]


def _writers(program: Program, groups: list[list[int]], layers: dict[int, int]) -> dict[object, int]:
    """Runs each group at once, and returns a checksum for each read: of the layer that wrote each of its bytes."""
    sizes = {buffer: buffer.size_bytes for buffer in program.parameters}
    for access in (each for operation in program.operations for each in accesses(operation)):
        if access.buffer.region and access.buffer.space is not Space.CONSTANT:
            sizes[access.buffer] = max(sizes.get(access.buffer, 0), access.extent.end)
    memory, found = {buffer: np.zeros(size, np.uint32) for buffer, size in sizes.items()}, defaultdict[object, int](int)
    for group in groups:
        own = [
            (index, each) for index in group for each in accesses(program.operations[index]) if each.buffer in memory
        ]
        if len(group) > 1:  # a whole layer may write any row before it reads any other
            own.sort(key=lambda each: not each[1].writes)
        for index, access in own:
            if access.writes:
                access.view(memory[access.buffer])[...] = zlib.crc32(b"layer %d" % layers[index])
            else:
                found[index, access.operand] += int(access.view(memory[access.buffer]).sum(dtype=np.uint64))
    for buffer in program.parameters:
        for start, end in buffer.spans_read_later:
            found[buffer, start, end] = int(memory[buffer][start:end].sum(dtype=np.uint64))
    return found

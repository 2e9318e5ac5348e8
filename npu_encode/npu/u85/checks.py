"""The rules of a valid operation on Ethos-U85. Each error starts with the operand that breaks one."""

import math

from npu_encode import limits
from npu_encode.errors import InputError
from npu_encode.npu import operations as ops
from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.chains import goes_on, inputs_in_memory, members, output_map, own_inputs
from npu_encode.npu.checks import (
    SIXTEEN_BITS,
    SIZE,
    Bounds,
    check_bounds,
    check_feature_map,
    check_shape_and_activation,
    refuse,
    within,
)
from npu_encode.npu.memory import TABLES, aligned
from npu_encode.npu.u55 import checks as convention
from npu_encode.npu.u85.commands import MICRO_BLOCKS, TABLE_KINDS
from npu_encode.npu.u85.weights import micro_block, record_layout, weight_shares
from npu_encode.npu.weight_order import DECODER_TURN, weight_shape

_WORD, _BYTES, _SHIFT, _FLAG, _LINK = (-(2**31), 2**31 - 1), (0, 2**31 - 1), (0, 63), (0, 1), (ops.NO_LINK, 2)
_INPUT_SCALE, _SAMPLING = (_BYTES, _SHIFT, (0, 31), (0, 2)), ((1, 2048), (1, 2**15 - 1), (-2048, 2047))
_BOUNDS = Bounds(
    {
        "window": (SIZE, SIZE, (1, 4), (1, 4), (1, 2), (1, 2)),
        "padding": ((0, 127), (0, 127), (0, 128), (0, 128)),
        "block": ((1, 128), (1, 128), (1, 1024)),
        "activation": ((0, max(ops.Function)), SIXTEEN_BITS, SIXTEEN_BITS),
        "routing": (_LINK, _LINK, _LINK, (0, 7), (0, 3), _FLAG),
        "engine": ((0, 3), (0, 2), _FLAG, (1, 4), (1, 4), (0, 17)),
        "ofm_scale": (_BYTES, _SHIFT),
        **dict.fromkeys(("ifm_scale", "ifm2_scale"), _INPUT_SCALE),
        **dict.fromkeys(("down", "across"), _SAMPLING),
        **dict.fromkeys(("rows", "planes"), ((1, 65535), _BYTES)),
    },
    {
        "length": (1, 2**31 - 1),
        "block_dependency": (0, 7),
        "table_slot": (0, 7),
        **dict.fromkeys(("scalar", "ifm_scalar"), _WORD),
        **dict.fromkeys(("most_index", "source_row_bytes", "source_plane_bytes", "index_skip_bytes"), _BYTES),
    },
)
_MOST_MEMBERS, _MOST_INPUTS, _RECORD_BYTES = 4, 3, 10
_OF_OTHER_FAMILIES = ("shram", "loop", "ifm_rounding", "operand_scales", "reversed_operands", "unit_broadcast")


def check_operation(operation: ops.Operation, accelerator: Accelerator) -> int:
    """Checks ranges, shapes and bounds, and returns how many bytes the operation touches."""
    if isinstance(operation, ops.Copy):
        _BOUNDS.check(operation)
        if bool(operation.rows or operation.planes) != isinstance(operation, ops.IndexedCopy):
            refuse("rows", f"on {accelerator.name}, only an indexed copy has them")
        if operation.rows and operation.destination.buffer is TABLES:
            refuse("destination", "an indexed copy cannot fill the table memory")
    elif isinstance(operation, ops.Kernel):
        if not operation.engine:  # a hand-written call, which is translated once it has its scales
            return convention.check_operation(operation, accelerator)
        for member in members(operation):
            _check_member(member, accelerator)
        _check_chain(operation)
        for name, feature_map in (inputs_in_memory(operation) | {"ofm": output_map(operation)}).items():
            check_feature_map(name, feature_map)
    return check_bounds(operation)


def _check_member(kernel: ops.Kernel, accelerator: Accelerator) -> None:
    if not (engine := kernel.engine) or not kernel.block:
        raise InputError("engine: it needs a block, and every member of a chain needs both", "give both, or neither")
    _BOUNDS.check(kernel)
    for name in (name for name in _OF_OTHER_FAMILIES if getattr(kernel, name, None)):
        refuse(name, f"{accelerator.name} has none")
    is_wide = engine.accumulator is ops.Accumulator.INT48
    if (engine.micro_height, engine.micro_width) not in MICRO_BLOCKS or (engine.accumulator and not is_wide):
        refuse("engine", f"{accelerator.name} has no such micro-block or accumulator")
    if micro_block(kernel, accelerator).depth < DECODER_TURN * accelerator.weight_decoders:
        refuse("engine", f"the micro-block is too large for {accelerator.name}")
    kind = kernel.activation.function, kernel.clip_range, kernel.ofm.dtype
    if kind[:2] != (ops.Function.CLIP, ops.ClipRange.OFM) and kind not in TABLE_KINDS.values():
        refuse("activation", f"{accelerator.name} has no {kind[0].name} for this type")
    if (table := kernel.table) and table.offset % table.length:
        refuse("table_slot", f"a table of {table.length} bytes must start at a multiple of that")
    check_shape_and_activation(kernel)
    for name, each in (own_inputs(kernel) | {"ofm": kernel.ofm}).items():
        within(f"{name} zero_point", each.zero_point, SIXTEEN_BITS)
        limits.TENSOR_BYTES.check(math.prod(each.shape))
    if isinstance(kernel, ops.Elementwise):
        _check_elementwise(kernel)
    elif isinstance(kernel, ops.WindowKernel):
        _check_window_kernel(kernel, accelerator)
    elif kernel.ifm.depth != kernel.ofm.depth or kernel.upscale:
        refuse("ifm", "a resize keeps the depth, and does not upscale first")


def _check_elementwise(kernel: ops.Elementwise) -> None:
    has_second = isinstance(kernel, ops.Binary) or getattr(kernel, "mode", None) is ops.UnaryMode.LRELU
    if not (kernel.ofm_scale and kernel.ifm_scale) or bool(kernel.ifm2_scale) != has_second:
        refuse("ifm_scale", "an elementwise kernel needs a scale for each operand, and one for its output")
    if any(each and each.rounding is ops.Rounding.TRUNCATE for each in (kernel.ifm_scale, kernel.ifm2_scale)):
        refuse("ifm_scale", "an operand is rounded as TFL or NATURAL")
    if kernel.ifm_scalar is not None and getattr(kernel, "scalar", None) is not None:
        refuse("scalar", "only one operand can be a scalar")
    for name, each in own_inputs(kernel).items():
        if any(length not in (1, full) for length, full in zip(each.shape, kernel.ofm.shape, strict=True)):
            refuse(name, f"its shape {each.shape} does not broadcast to {kernel.ofm.shape}")


def _check_window_kernel(kernel: ops.WindowKernel, accelerator: Accelerator) -> None:
    assert kernel.engine and kernel.block
    is_product = isinstance(kernel, ops.MatrixProduct)
    shape = (kernel.ofm.height, kernel.ofm.depth, kernel.ifm.depth) if is_product else kernel.ofm.shape
    is_pass, is_started = getattr(kernel, "mode", None) is ops.PoolingMode.PASS, kernel.engine.start is ops.Start.IFM2
    if is_pass and (not is_started or kernel.window != ops.Window() or any(kernel.padding) or kernel.upscale):
        refuse("mode", "PASS has no window, and its sums start from IFM2")
    if (kernel.ifm2 and kernel.ifm2.shape) != (shape if is_product or is_started > is_pass else None):
        refuse("ifm2", f"only a matrix product and sums that start from it have one, of the shape {shape}")
    if is_product and (kernel.window != ops.Window() or any(kernel.padding) or kernel.upscale):
        refuse("window", "a matrix product has none")
    if len(kernel.scales) != (not getattr(kernel, "ofm_scale", None)):
        refuse("scales", "a kernel has either one stream of scale records, or ofm_scale")
    for span in kernel.scales:
        records = aligned(kernel.ofm.depth, record_layout(kernel, accelerator).multiple)
        within(
            "scales length",
            span.length,
            (_RECORD_BYTES * (records if span.buffer.region is not None else kernel.ofm.depth), 2**20 - 1),
        )
    if isinstance(kernel, ops.WeightedKernel):
        limits.WEIGHTS.check(math.prod(weight_shape(kernel)))
        if kernel.ifm.element_bytes > 2:
            refuse("ifm", "a convolution takes 8-bit or 16-bit input")
        if isinstance(kernel, ops.Depthwise) and kernel.engine.weight_format & ops.WeightFormat.FAST:
            refuse("engine", "only a convolution has fast weights")
        if kernel.block.depth < kernel.ofm.depth and kernel.block.depth % (DECODER_TURN * accelerator.weight_decoders):
            refuse("block", "its depth must give each weight decoder the same number of channels")
        count = len(weight_shares(kernel, accelerator))
        may_be_raw = len(kernel.weights) == 1 and kernel.weights[0].buffer.region is None
        if len(kernel.weights) != count and not may_be_raw:
            refuse("weights", f"the kernel reads {count} stream(s), but has {len(kernel.weights)}")
        for span in kernel.weights:
            within("weights length", span.length, (1, 2**31 - 1))


def _check_chain(kernel: ops.Kernel) -> None:
    """Each operand must come from exactly one place, and a link from an earlier member with as many elements."""
    if len(members(kernel)) > _MOST_MEMBERS or len(inputs_in_memory(kernel)) > _MOST_INPUTS:
        refuse("routing", f"a chain has at most {_MOST_MEMBERS} kernels, and {_MOST_INPUTS} inputs in memory")
    held: dict[int, ops.FeatureMap] = {}
    for number, member in enumerate(members(kernel)):
        links, scalars = member.routing[:2], [getattr(member, name, None) for name in ("ifm_scalar", "scalar")]
        for (name, each), link, scalar in zip(own_inputs(member).items(), links, scalars, strict=False):
            if (link != ops.NO_LINK) + (scalar is not None) + bool(each.tiles[0]) != 1:
                refuse(name, "it must be exactly one of these: in memory, a scalar, or a link")
            if link != ops.NO_LINK and (link not in held or math.prod(held[link].shape) != math.prod(each.shape)):
                refuse(name, f"no earlier member of its chain leaves as many elements in link {link}")
        is_fed = any(link != ops.NO_LINK for link in links[: len(own_inputs(member))])
        if number and not (is_fed and isinstance(member, ops.Elementwise) and member.block == kernel.block):
            refuse(
                "routing", "a chain goes on with elementwise kernels that read a link, and have the first one's block"
            )
        if goes_on(member) != (number < len(kernel.chain)) or goes_on(member) == bool(member.ofm.tiles[0]):
            refuse("ofm", "the last member of a chain writes to memory, and every other to a link")
        if goes_on(member) and (member.routing.transpose or member.routing.reverse):
            refuse("routing", "a link cannot be transposed or reversed")
        held[member.routing.ofm_link] = member.ofm

"""How a kernel's weights are divided among the decoders and ordered, and what its scale records look like."""

from npu_encode.npu import operations as ops
from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.weight_order import Channels, RecordLayout, RoundsOrder, decoder_channels, weight_shape

LANES = 8  # the input channels that the MACs of one output take in a cycle
_SMALL_MACS, _MIDDLE_MACS = 256, 512


def micro_block(kernel: ops.Kernel, accelerator: Accelerator) -> ops.Block:
    assert kernel.engine
    height, width = kernel.engine.micro_height, kernel.engine.micro_width
    return ops.Block(height, width, accelerator.macs // (LANES * height * width))


def _has_format(kernel: ops.Kernel, bit: ops.WeightFormat) -> bool:
    return bool(kernel.engine and kernel.engine.weight_format & bit)


def _is_part_kernel(kernel: ops.Kernel) -> bool:
    return isinstance(kernel, ops.Convolution) and kernel.traversal is ops.Traversal.PART_KERNEL_FIRST


def input_slice_depth(kernel: ops.Kernel, accelerator: Accelerator) -> int:
    """No register holds it."""
    if _is_part_kernel(kernel):
        return 16
    if _has_format(kernel, ops.WeightFormat.SPARSE):
        return 128 // kernel.ifm.element_bytes
    is_small = accelerator.macs <= _SMALL_MACS and micro_block(kernel, accelerator).depth == 16
    return 32 if is_small or kernel.ifm.element_bytes == 4 else 64


def input_block_depth(output_depth: int, element_bytes: int, accelerator: Accelerator) -> int:
    """The input buffer is allotted 16, 32 or 64 bytes of depth at a time, and at most 32 on the smallest NPU (Vela)."""
    size_bytes, most_bytes = output_depth * element_bytes, 32 if accelerator.macs < _SMALL_MACS else 64
    unit_bytes = next((unit for unit in (16, 32) if size_bytes <= unit), most_bytes)
    return (size_bytes + -size_bytes % unit_bytes) // element_bytes


def weight_shares(kernel: ops.WeightedKernel, accelerator: Accelerator) -> list[Channels]:
    count = 1 if _has_format(kernel, ops.WeightFormat.FAST) else accelerator.weight_decoders
    return [decoder_channels(kernel.ofm.depth, number, count) for number in range(count)]


def weight_orders(kernel: ops.WeightedKernel, accelerator: Accelerator) -> list[RoundsOrder]:
    assert kernel.block
    (depth, *rest), window, is_wide = weight_shape(kernel), kernel.window, kernel.ifm.element_bytes > 1
    is_depthwise, is_sparse = isinstance(kernel, ops.Depthwise), _has_format(kernel, ops.WeightFormat.SPARSE)
    inputs = micro_inputs = 1 if is_depthwise else input_slice_depth(kernel, accelerator)
    elements, gap, strides = 1, 0, (1, 1)
    if is_depthwise:
        gap = 0 if accelerator.macs <= _SMALL_MACS and not is_wide else 2 if accelerator.macs <= _MIDDLE_MACS else 6
        elements, strides = 10, (window.stride_y, window.stride_x)
    elif _is_part_kernel(kernel):
        elements, strides = 10 if is_wide or is_sparse else 5, (window.stride_y, window.stride_x)
        micro_inputs = LANES if is_wide and not is_sparse else inputs
    return [
        RoundsOrder(
            (len(channels), rest[0], rest[1], rest[2]),
            depth,
            number,
            accelerator.weight_decoders,
            kernel.block.depth,
            micro_block(kernel, accelerator).depth,
            inputs,
            micro_inputs,
            elements,
            gap,
            *strides,
            window.dilation_y,
            window.dilation_x,
            is_depthwise,
            _is_part_kernel(kernel),
            is_sparse and not is_depthwise,
            _has_format(kernel, ops.WeightFormat.FAST),
        )
        for number, channels in enumerate(weight_shares(kernel, accelerator))
    ]


def record_layout(kernel: ops.Kernel, accelerator: Accelerator) -> RecordLayout:
    is_wide = bool(kernel.engine and kernel.engine.accumulator is ops.Accumulator.INT48)
    return RecordLayout(6 if is_wide else 4, 2 if is_wide else 4, max(micro_block(kernel, accelerator).depth, 16))

"""How a kernel's weights are divided among the cores, and in which order each core reads its share."""

from npu_encode.npu.accelerators import Accelerator
from npu_encode.npu.operations import Depthwise, Kernel, Traversal, WeightedKernel, WindowKernel
from npu_encode.npu.weight_order import WeightOrder, weight_shape


def weight_orders(kernel: WeightedKernel, accelerator: Accelerator) -> list[WeightOrder]:
    assert kernel.block is not None
    (depth, height, width, ifm_depth), is_depthwise = weight_shape(kernel), isinstance(kernel, Depthwise)
    return [
        WeightOrder(
            (len(channels), height, width, ifm_depth),
            len(range(channels.start, kernel.block.depth, channels.step)),
            accelerator.micro_block[2],
            is_depthwise,
            kernel.traversal is Traversal.PART_KERNEL_FIRST and not is_depthwise,
            kernel.ifm.element_bytes,
            kernel.window.dilation_y,
            kernel.window.dilation_x,
        )
        for channels in accelerator.stream_channels(depth)
    ]


def input_slice_depth(kernel: Kernel, _accelerator: Accelerator) -> int:
    is_part_kernel = isinstance(kernel, WindowKernel) and kernel.traversal is Traversal.PART_KERNEL_FIRST
    return 16 if is_part_kernel or kernel.ifm.element_bytes > 1 else 32

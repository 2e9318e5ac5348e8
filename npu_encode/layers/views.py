"""Feature maps over bytes that already exist, with any strides."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from npu_encode.npu import operations as ops
from npu_encode.npu.addressing import tile_address
from npu_encode.npu.memory import Address

UNSCALED = ops.Scale(1, 0)
EXACT_ONE = ops.Scale(1 << 30, 30)  # the same, as a scale record holds it
PLAIN_OPERANDS = ops.OperandScales(ops.ScaledOperand.BOTH, 1, 0, 1)
_AXES = ("height", "width", "depth")


def view(dtype: str, start: Address, shape: Sequence[int], steps: Sequence[int] = ()) -> ops.FeatureMap:
    """Returns NHWC with the zero point 0. `steps` are the elements from row to row and from pixel to pixel."""
    (height, width, depth), size = map(int, shape), ops.ELEMENT_BYTES[dtype]
    across = int(steps[1]) if steps and width > 1 else depth
    down = int(steps[0]) if steps and height > 1 else width * across
    geometry = height, width, depth, height, height, width, ops.Layout.NHWC, down * size, across * size, size
    return ops.FeatureMap(dtype, *geometry, 0, 0.0, (start, None, None, None))


def part_of(whole: ops.FeatureMap, axis: int, first: int, count: int) -> ops.FeatureMap:
    """Returns some rows, columns or channels of NHWC in one tile."""
    step = (whole.stride_y_bytes, whole.stride_x_bytes, whole.element_bytes)[axis]
    changes: dict[str, Any] = {
        _AXES[axis]: count,
        "tiles": (tile_address(whole, 0).plus(first * step), None, None, None),
    }
    part = whole._replace(**changes)
    return part._replace(tile_height_0=part.height, tile_height_1=part.height, tile_width_0=part.width)


def unclamped(dtype: str) -> ops.Activation:
    return ops.Activation(ops.Function.CLIP, *ops.FULL_CLAMP[dtype])


def copy_of(ifm: ops.FeatureMap, ofm: ops.FeatureMap) -> ops.Pooling:
    return ops.Pooling(mode=ops.PoolingMode.AVG, ifm=ifm, ofm=ofm, activation=unclamped(ofm.dtype), ofm_scale=UNSCALED)


def binary(mode: ops.BinaryMode, a: ops.FeatureMap, b: ops.FeatureMap | int, result: ops.FeatureMap) -> ops.Binary:
    """Returns a kernel that scales nothing. `b` may be a scalar."""
    is_sum = mode in (ops.BinaryMode.ADD, ops.BinaryMode.SUB)
    return ops.Binary(
        mode=mode,
        ifm=a,
        ifm2=view(a.dtype, tile_address(a, 0), (1, 1, 1))._replace(tiles=(None,) * 4) if isinstance(b, int) else b,
        scalar=b if isinstance(b, int) else None,
        ofm=result,
        activation=unclamped(result.dtype),
        ofm_scale=UNSCALED,
        operand_scales=PLAIN_OPERANDS if is_sum else None,
    )


def by_halves(
    mode: ops.BinaryMode,
    source: ops.FeatureMap,
    axis: int,
    result: ops.FeatureMap,
    new_tensor: Callable[[int], Address],
) -> Iterator[ops.Binary]:
    """Yields kernels that find the MAX or the MIN along an axis, half against half. `new_tensor` takes a size."""
    while (length := source.shape[axis]) > 1:
        half = 1 << length.bit_length() - 2
        shape = [half if number == axis else size for number, size in enumerate(source.shape)]
        kept = result
        if half > 1:
            place = new_tensor(shape[0] * shape[1] * shape[2] * source.element_bytes)
            kept = view(source.dtype, place, shape)._replace(zero_point=source.zero_point)
        yield binary(mode, part_of(source, axis, 0, half), part_of(source, axis, half, half), kept)
        for first in range(2 * half, length, half):
            some = part_of(kept, axis, 0, count := min(half, length - first))
            yield binary(mode, some, part_of(source, axis, first, count), some)
        source = kept

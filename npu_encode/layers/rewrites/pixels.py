"""Finds the tensors that kernels see only as whole pixels, so that a rewrite may store those in another way."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from npu_encode.layers.rewrites.draft import Draft
from npu_encode.layers.tensors import Tensor, Use
from npu_encode.npu import operations as ops
from npu_encode.npu.addressing import tile_address
from npu_encode.npu.chains import is_regular, output_map
from npu_encode.npu.memory import Address, Space, aligned
from npu_encode.npu.program import operand_of, with_operands


@dataclass(eq=False)
class Pixels:
    """All its uses start at its first byte. In NHWC, one may see the pixels in other rows, or several as one."""

    uses: list[Use]
    whole: ops.FeatureMap  # as its first writer has it

    @property
    def start(self) -> Address:
        return tile_address(self.whole, 0)

    def has_one_shape(self, draft: Draft) -> bool:
        """Whether each use sees the rows and the columns that were written, or the first of them."""
        return all(_is_crop(operand_of(draft.operations[use.index], use.operand), self.whole) for use in self.uses)

    def change(self, draft: Draft, changed: Callable[[ops.FeatureMap], ops.FeatureMap]) -> None:
        for use in self.uses:
            kernel = draft.operations[use.index]
            draft.operations[use.index] = with_operands(kernel, {use.operand: changed(operand_of(kernel, use.operand))})


def find_pixels(draft: Draft) -> dict[tuple[int, str], Pixels]:
    """Returns them by each operation and operand that uses one."""
    tensors = [*draft.network.tensors, *draft.network.tensors_elsewhere]
    found = (pixels for tensor in tensors if (pixels := _pixels(tensor, draft.network.program.operations)))
    return {(use.index, use.operand): pixels for pixels in found for use in pixels.uses}


def _pixels(tensor: Tensor, operations: Any) -> Pixels | None:
    if tensor.is_pinned:
        return None
    kernels = [operations[use.index] for use in tensor.uses]
    if not all(isinstance(each, ops.Kernel) and is_regular(each) and not each.loop for each in kernels):
        return None
    whole = output_map(kernels[0])
    if not tensor.uses[0].writes or whole != _stored_densely(whole, whole.layout, whole):
        return None
    for use, kernel in zip(tensor.uses, kernels, strict=True):
        view = operand_of(kernel, use.operand)
        if not isinstance(view, ops.FeatureMap) or view.tiles != whole.tiles or view.dtype != whole.dtype:
            return None
        if not _is_crop(view, whole) and not _is_reshape(view, whole):
            return None
    is_its_own = tensor.buffer.space is Space.ALLOCATION or len(tensor.outline) <= 2
    return Pixels(tensor.uses, whole) if is_its_own else None


def _is_crop(view: ops.FeatureMap, whole: ops.FeatureMap) -> bool:
    is_inside = view.height <= whole.height and view.width <= whole.width and view.depth == whole.depth
    strides = [
        (view.height > 1, view.stride_y_bytes, whole.stride_y_bytes),
        (view.width > 1 and view.layout is ops.Layout.NHWC, view.stride_x_bytes, whole.stride_x_bytes),
        (view.depth > ops.BRICK_DEPTH, view.stride_c_bytes, whole.stride_c_bytes),
    ]
    return is_inside and view.layout is whole.layout and all(own == theirs for counts, own, theirs in strides if counts)


def _is_reshape(view: ops.FeatureMap, whole: ops.FeatureMap) -> bool:
    is_flat = view.layout is whole.layout is ops.Layout.NHWC and view == _stored_densely(view, view.layout, view)
    return is_flat and view.height * view.width * view.depth == whole.height * whole.width * whole.depth


def _stored_densely(view: ops.FeatureMap, layout: ops.Layout, whole: ops.FeatureMap) -> ops.FeatureMap:
    size = view.element_bytes
    if layout is ops.Layout.NHWC:
        column, brick, depth = view.depth * size, size, view.depth
    else:
        column, brick, depth = view.stride_x_bytes, whole.width * ops.BRICK_DEPTH * size, aligned(view.depth)
        column = column if view.layout is layout else ops.BRICK_DEPTH * size
        brick = view.stride_c_bytes if view.layout is layout and view.depth == whole.depth <= ops.BRICK_DEPTH else brick
    return view._replace(
        layout=layout, stride_y_bytes=whole.width * depth * size, stride_x_bytes=column, stride_c_bytes=brick
    )


def in_nhwc(view: ops.FeatureMap, whole: ops.FeatureMap) -> ops.FeatureMap:
    """Returns a use of the tensor once that is stored in NHWC."""
    return view if view.layout is ops.Layout.NHWC else _stored_densely(view, ops.Layout.NHWC, whole)


def with_depth(view: ops.FeatureMap, whole: ops.FeatureMap, depth: int) -> ops.FeatureMap:
    """Returns a use of the tensor once its pixels have another depth."""
    narrowed = view._replace(depth=view.depth // whole.depth * depth)
    return _stored_densely(narrowed, view.layout, whole if _is_crop(view, whole) else view)


def shaped(view: ops.FeatureMap, shape: tuple[int, int, int], width: int | None = None) -> ops.FeatureMap:
    """Returns the bytes from its start on as NHWC of another shape. `width` is that of whole rows, if wider."""
    height, columns, depth = shape
    view = view._replace(height=height, width=columns, depth=depth)
    view = view._replace(tile_height_0=height, tile_height_1=height, tile_width_0=columns)
    return _stored_densely(view, ops.Layout.NHWC, view._replace(width=width or columns))

"""Exchanges the rows and the columns of a run of layers.

The NPU works on pairs of columns, so a width of 5 wastes a sixth of its time, and a width of 25 hardly any. The layer
before the run writes through swapped strides, as Vela's TRANSPOSE does. The run ends where one pixel is left.
"""

from dataclasses import replace
from typing import Any

from npu_encode.layers.rewrites.bundles import Product, products_of
from npu_encode.layers.rewrites.draft import Draft
from npu_encode.layers.rewrites.pixels import Pixels, find_pixels, shaped
from npu_encode.npu import operations as ops
from npu_encode.npu.memory import aligned
from npu_encode.npu.program import feature_maps, with_operands
from npu_encode.npu.scaling import is_linear

_WORTHWHILE = 0.97  # of the run's cycles, and of the work of its micro-blocks


def exchange_axes(draft: Draft) -> None:
    pixels, products, done = find_pixels(draft), products_of(draft), set[int]()
    for index, kernel in enumerate(draft.operations):
        first = pixels.get((index, "ofm"))
        if not first or index in done or [use.index for use in first.uses if use.writes] != [index]:
            continue
        if kernel.chain or not _wastes_less(first.whole, kernel, draft):
            continue
        if run := _run_from(first, draft, pixels, products):
            done.update(_exchanged(index, first, *run, draft, pixels, products))


def _wastes_less(whole: ops.FeatureMap, kernel: ops.Kernel, draft: Draft) -> bool:
    tall, wide, _ = draft.accelerator.family.micro_block(kernel, draft.accelerator)
    now, then = (
        aligned(rows, tall) * aligned(columns, wide) for rows, columns in (whole.shape[:2], whole.shape[1::-1])
    )
    return then < _WORTHWHILE * now


def _run_from(
    first: Pixels, draft: Draft, pixels: dict[tuple[int, str], Pixels], products: dict[int, Product]
) -> tuple[list[Pixels], list[int]] | None:
    """Returns all the tensors and the layers that must turn with one tensor, if all of them can."""
    tensors, layers = [first], dict[int, None]()
    for tensor in tensors:
        if not tensor.has_one_shape(draft) or tensor.start.buffer.region != draft.memory.region:
            return None
        for use in tensor.uses[1:] if tensor is first else tensor.uses:
            kernel = draft.operations[use.index]
            is_sum = use.index in products or (isinstance(kernel, ops.Pooling) and is_linear(kernel))
            if kernel.chain or not (is_sum or isinstance(kernel, ops.Elementwise)):
                return None
            layers[use.index] = None
            for name in (name for name, each in feature_maps(kernel).items() if each.shape[:2] != (1, 1)):
                if not (other := pixels.get((use.index, name))):
                    return None
                if other not in tensors:
                    tensors.append(other)
    return tensors, list(layers)


def _exchanged(
    entry: int,
    first: Pixels,
    tensors: list[Pixels],
    layers: list[int],
    draft: Draft,
    pixels: dict[tuple[int, str], Pixels],
    products: dict[int, Product],
) -> list[int]:
    """Turns the layers, and returns them, if that is faster."""
    turned = {}
    for tensor in tensors:
        height, width, depth = tensor.whole.shape
        turned[tensor] = draft.bricks_for(tensor.whole, (width, height, depth))
    turned[first] = shaped(turned[first], turned[first].shape)
    kernels = {}
    for index in layers:
        maps = feature_maps(kernel := draft.operations[index])
        own = {
            name: _view(each, turned[t]) for name, each in maps.items() if (t := pixels.get((index, name))) in turned
        }
        kernels[index] = draft.reshaped(_turned(with_operands(kernel, own), products.get(index), draft))
    place, kernel = turned[first], draft.operations[entry]
    swapped = shaped(kernel.ofm, kernel.ofm.shape)._replace(
        tiles=place.tiles, stride_y_bytes=place.stride_x_bytes, stride_x_bytes=place.stride_y_bytes
    )
    kernels[entry] = replace(kernel, ofm=swapped)
    if not all(kernels.values()):
        return []
    old = [draft.operations[index] for index in kernels]
    if draft.cycles(list(kernels.values())).sum() >= _WORTHWHILE * draft.cycles(old).sum():
        return []
    for index, kernel in kernels.items():
        draft.operations[index] = kernel
    draft.hinders_rolling = True
    return layers


def _view(old: ops.FeatureMap, whole: ops.FeatureMap) -> ops.FeatureMap:
    height, width = old.width, old.height
    sizes = {"height": height, "width": width, "tile_height_0": height, "tile_height_1": height, "tile_width_0": width}
    return whole._replace(zero_point=old.zero_point, scale=old.scale, **sizes)  # type: ignore[arg-type]


def _turned(kernel: Any, product: Product | None, draft: Draft) -> Any:
    if isinstance(kernel, ops.Binary):
        return replace(kernel, unit_broadcast=0)
    if not isinstance(kernel, ops.WindowKernel):
        return kernel
    (width, height, stride_x, stride_y, dilation_x, dilation_y), (top, left, bottom, right) = (
        kernel.window,
        kernel.padding,
    )
    window = ops.Window(height, width, stride_y, stride_x, dilation_y, dilation_x)
    kernel = replace(kernel, window=window, padding=ops.Padding(left, top, right, bottom))
    return replace(product, weights=product.weights.swapaxes(1, 2)).stored_in(kernel, draft) if product else kernel

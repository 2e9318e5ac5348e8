"""Gives each convolution the form that is fastest by the cycle model. `forms.py` has the forms."""

from dataclasses import replace
from typing import Any

import numpy as np

from npu_encode.codec.scales import RECORD_BYTES, ScaleRecords
from npu_encode.layers.rewrites.bundles import Product, products_of
from npu_encode.layers.rewrites.draft import Draft
from npu_encode.layers.rewrites.forms import LANES, Form, folds, gathers, rough_cycles, unfolds
from npu_encode.layers.rewrites.pixels import Pixels, find_pixels, in_nhwc, shaped
from npu_encode.layers.sliding import Axis
from npu_encode.layers.weights import estimated_bytes
from npu_encode.npu import operations as ops
from npu_encode.npu.addressing import tile_address
from npu_encode.npu.chains import without_chain
from npu_encode.npu.memory import Space

_ZERO_BYTES = 0.15  # of a weight that is 0, when encoded
_LEAST_GAIN = 0.05  # of the layer's cycles
_FORMS_MODELLED = 3
_ONE = 1 << 14, 14  # as a multiplier and a shift that every kind of record holds


def fill_lanes(draft: Draft, may_gather: bool = True, may_reshape: bool = True) -> None:
    """A gather needs SRAM for its copy. Without `may_reshape`, each tensor keeps its shape, and so can roll."""
    pixels = find_pixels(draft)
    for index, product in products_of(draft).items():
        layer = _Layer(draft, product, pixels.get((index, "ifm")), pixels.get((index, "ofm")))
        if forms := layer.forms(may_gather, may_reshape):
            layer.take_the_best_of(forms)


class _Layer:
    def __init__(self, draft: Draft, product: Product, source: Pixels | None, result: Pixels | None) -> None:
        self._draft, self._product, self._source, self._result = draft, product, source, result
        self._kernel: ops.WeightedKernel = draft.operations[product.index]

    def forms(self, may_gather: bool, may_reshape: bool) -> list[Form]:
        """Returns the most promising of those that the layer's tensors allow."""
        kernel, own = self._kernel, self._own_form()
        if not own:
            return []
        is_narrow, found = min(kernel.ifm.depth, kernel.ofm.depth) <= LANES // 2, list[Form]()
        is_inner = bool(self._source)  # or else the caller or the CPU has laid it out
        if self._can_be_flat(kernel.ifm, self._source) and (may_reshape or not is_inner):
            found += folds(own) if is_narrow else unfolds(own)
        if is_narrow and may_gather and self._draft.can_insert_before(self._product.index):
            found += gathers(own)
        can_repeat = may_reshape and not kernel.chain and self._can_be_flat(kernel.ofm, self._result)
        found = [form for form in found if can_repeat or len(form.weights) == len(own.weights)]
        now = self._rough_cost(own._replace(weights=self._product.weights))
        return sorted((form for form in found if self._rough_cost(form) < now), key=self._rough_cost)[:_FORMS_MODELLED]

    def _own_form(self) -> Form | None:
        """Returns the layer as a full convolution. A single column counts as a row."""
        kernel, weights, window = self._kernel, self._product.weights, self._kernel.window
        if self._product.is_depthwise and (kernel.ofm.depth > LANES // 2 or kernel.ifm.depth != kernel.ofm.depth):
            return None
        if self._product.is_depthwise:
            weights = weights * np.eye(len(weights), dtype=weights.dtype)[:, None, None]
        (height, width, _), (top, left, _, right) = ops.needed_ifm_shape(kernel), kernel.padding
        if self._source and not right and self._source.has_one_shape(self._draft):
            width = self._source.whole.width
        elif not right and kernel.ifm.layout is ops.Layout.NHWC and kernel.ifm.stride_x_bytes > 0:
            width = self._written_width(width)
        rows = Axis(height, kernel.ofm.height, window.height, window.stride_y, window.dilation_y, top)
        columns = Axis(width, kernel.ofm.width, window.width, window.stride_x, window.dilation_x, left)
        return Form([columns, rows], weights.swapaxes(1, 2)) if self._is_column else Form([rows, columns], weights)

    @property
    def _is_column(self) -> bool:
        kernel = self._kernel
        if kernel.chain or not kernel.ifm.width == kernel.ofm.width == 1 < kernel.ifm.height:
            return False
        is_flat = self._can_be_flat(kernel.ifm, self._source) and self._can_be_flat(kernel.ofm, self._result)
        is_dense = all(each.stride_y_bytes == each.stride_x_bytes or each.layout for each in (kernel.ifm, kernel.ofm))
        return is_flat and is_dense

    def _written_width(self, needed: int) -> int:
        """A stride may leave the last columns of an input unread. They can be read too, if its tensor has them."""
        ifm, use = self._kernel.ifm, self._draft.uses.get((self._product.index, "ifm"))
        width, end = (
            ifm.stride_y_bytes // ifm.stride_x_bytes,
            tile_address(ifm, 0).offset + ifm.height * ifm.stride_y_bytes,
        )
        is_written = use and len(use.sources) == 1 and all(each.of_the_cpu and end <= each.high for each in use.sources)
        return (
            width
            if is_written and ifm.height > 1 and needed < width < needed + self._kernel.window.stride_x
            else needed
        )

    def _can_be_flat(self, view: ops.FeatureMap, tensor: Pixels | None) -> bool:
        """Whether the pixels of each row lie end to end, or can be made to."""
        if any(view.tiles[1:]) or tile_address(view, 0).buffer.space is Space.CONSTANT:
            return False
        if view.layout is ops.Layout.NHWC:
            return view.width == 1 or view.stride_x_bytes == view.depth * view.element_bytes
        return tensor is not None

    def _rough_cost(self, form: Form) -> float:
        size, accelerator = self._kernel.ifm.element_bytes, self._draft.accelerator
        micro_block = ops.Block(*accelerator.micro_block[:2], accelerator.micro_block[2] * accelerator.cores)
        cycles = rough_cycles(form.axes, form.weights.shape, size, micro_block)
        flash_bytes = (
            np.count_nonzero(form.weights) + _ZERO_BYTES * form.weights.size + RECORD_BYTES * len(form.weights)
        )
        if form.gather:
            shape = form.weights.shape[3], *(axis.taps for axis in form.gather), self._kernel.ifm.depth
            cycles += rough_cycles(form.gather, shape, size, micro_block) + self._draft.kernel_cycles
            flash_bytes += RECORD_BYTES * shape[0]
        return cycles + flash_bytes * self._draft.cycles_per_flash_byte

    def take_the_best_of(self, forms: list[Form]) -> None:
        draft, index, given = self._draft, self._product.index, self._draft.operations
        tensors = [each for each in (self._source, self._result) if each]
        near = sorted({index, *(use.index for each in tensors for use in each.uses)})
        own = min(self._cost([each]) for each in (self._kernel, draft.reshaped(self._kernel)) if each)
        least = self._cost([given[each] for each in near if each != index]) + (1 - _LEAST_GAIN) * own
        best = None
        for form in forms:
            draft.operations = list(given)
            *gather, draft.operations[index] = kernels = self._kernels(form)
            if all(kernels) and (cost := self._cost([*gather, *(draft.operations[each] for each in near)])) < least:
                least, best = cost, (form, draft.operations, gather)
        draft.operations = given
        if best:
            form, draft.operations, gather = best
            draft.inserted[index] = gather
            draft.hinders_rolling |= len(form.weights) != self._kernel.ofm.depth or bool(self._source and not gather)

    def _cost(self, kernels: list[ops.Kernel]) -> float:
        weighted = (each for each in kernels if isinstance(each, ops.WeightedKernel))
        flash_bytes = sum(estimated_bytes(k, self._draft.accelerator)[-1] for k in weighted)
        return float(
            (self._draft.cycles(kernels) + self._draft.kernel_cycles).sum()
            + flash_bytes * self._draft.cycles_per_flash_byte
        )

    def _kernels(self, form: Form) -> list[Any]:
        """Returns the form's kernels, None for one that fits no block. It lays its tensors out as the form needs."""
        draft, product, (outputs, _, _, lanes) = self._draft, self._product, form.weights.shape
        repeats = outputs != self._kernel.ofm.depth
        for tensor, must_be_flat in ((self._source, not form.gather), (self._result, repeats)):
            if tensor and (must_be_flat or self._is_column):
                tensor.change(draft, lambda view, whole=tensor.whole: in_nhwc(view, whole))  # type: ignore[misc]
        kernel, (rows, columns) = draft.operations[product.index], form.axes
        ifm, ofm, found = kernel.ifm, kernel.ofm, []
        if self._is_column:
            ifm, ofm = (shaped(each, (1, each.height, each.depth)) for each in (ifm, ofm))
        if form.gather:
            place = draft.new_tensor(rows.size * columns.size * lanes * ifm.element_bytes)
            copy = shaped(ifm._replace(tiles=(place, None, None, None)), (rows.size, columns.size, lanes))
            found.append(self._gather(ifm, copy, form.gather))
            ifm = copy
        else:
            ifm = _refolded(ifm, columns.size, lanes)
        ofm = _refolded(ofm, columns.outputs, outputs) if repeats else ofm
        records = ScaleRecords(*(np.resize(each, outputs) for each in product.records))
        convolution = _convolution(replace(kernel, ifm=ifm, ofm=ofm), form.axes)
        return [*found, draft.reshaped(Product(0, False, form.weights, records).stored_in(convolution, draft))]

    def _gather(self, ifm: ops.FeatureMap, ofm: ops.FeatureMap, axes: list[Axis]) -> Any:
        weights = np.eye(ofm.depth, dtype=np.int16).reshape(ofm.depth, axes[0].taps, axes[1].taps, -1)
        records = ScaleRecords(*(np.full(ofm.depth, each) for each in (0, *_ONE)))
        plain = replace(
            without_chain(self._kernel),
            ifm=ifm,
            ofm=ofm,
            activation=ops.Activation(ops.Function.CLIP, *ops.FULL_CLAMP[ifm.dtype]),
            clip_range=ops.ClipRange.OFM,
            table_slot=0,
        )
        return self._draft.reshaped(
            Product(0, False, weights, records).stored_in(_convolution(plain, axes), self._draft)
        )


def _refolded(view: ops.FeatureMap, width: int, depth: int) -> ops.FeatureMap:
    """Returns the same rows, cut into other pixels."""
    return shaped(view, (view.height, width, depth))._replace(stride_y_bytes=view.stride_y_bytes)


def _convolution(kernel: ops.WeightedKernel, axes: list[Axis]) -> ops.Convolution:
    rows, columns = axes
    settings: dict[str, Any] = {name: getattr(kernel, name) for name in kernel.__dataclass_fields__}
    window = ops.Window(columns.taps, rows.taps, columns.stride, rows.stride, columns.dilation, rows.dilation)
    padding = ops.Padding(rows.before, columns.before, rows.after, columns.after)
    result = replace(ops.Convolution(**settings), window=window, padding=padding)
    height, width, _ = ops.needed_ifm_shape(result)
    sizes = {"height": height, "width": width, "tile_height_0": height, "tile_height_1": height, "tile_width_0": width}
    return replace(result, ifm=result.ifm._replace(**sizes))  # type: ignore[arg-type]

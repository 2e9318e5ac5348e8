"""Cuts an output into stripes, and finds the part of each input that a stripe reads."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, Literal, NamedTuple

import numpy as np

from npu_encode.errors import InputError
from npu_encode.npu.operations import Padding, Window
from npu_encode.tir.views import Tensor

StripeShape = tuple[int | None, int | None, int | None]  # height, width, depth; None is the whole axis
Pair = int | tuple[int, int]  # height, width
PaddingChoice = Literal["VALID", "SAME"] | tuple[int, int, int, int]  # top, left, bottom, right
WHOLE: StripeShape = (None, None, None)


class Stripe(NamedTuple):
    batch: tuple[int, ...]
    rows: slice
    columns: slice
    channels: slice

    def of(self, tensor: Tensor) -> Tensor:
        """Axes of length 1 are broadcast."""
        tensor = tensor.with_rank(len(self.batch) + 3)
        indices: list[int | slice] = [*self.batch, self.rows, self.columns, self.channels]
        for axis, size in enumerate(tensor.shape):
            if size == 1:
                indices[axis] = 0 if axis < len(self.batch) else slice(None)
        return tensor[tuple(indices)]


def integers(values: object, count: int, least: int, what: str) -> tuple[int, ...]:
    items: Sequence[Any] = values if isinstance(values, Sequence) else [values] * count
    if len(items) != count or not all(isinstance(item, int | np.integer) and item >= least for item in items):
        raise InputError(f"{what} must be {count} integers of at least {least}, not {values!r}")
    return tuple(map(int, items))


def stripes(ofm: Tensor, shape: StripeShape) -> Iterator[Stripe]:
    full = ofm.with_rank(3).shape
    if not isinstance(shape, Sequence) or len(shape) != 3:
        raise InputError(f"stripe must be a height, a width and a depth, each a size or None, not {shape!r}")
    given = [whole if size is None else size for size, whole in zip(shape, full[-3:], strict=True)]
    cuts = [
        [slice(start, min(start + step, whole)) for start in range(0, whole, step)]
        for step, whole in zip(integers(given, 3, 1, "stripe"), full[-3:], strict=True)
    ]
    for batch, *box in product(np.ndindex(*full[:-3]), *cuts):
        yield Stripe(batch, *box)


class Sliding:
    """A window that slides over `ifm` to make `ofm`."""

    def __init__(
        self, ifm: Tensor, ofm: Tensor, size: Pair, stride: Pair, dilation: Pair, padding: PaddingChoice
    ) -> None:
        pairs = {"size": size, "stride": stride, "dilation": dilation}
        self.window = Window(*(n for name, pair in pairs.items() for n in integers(pair, 2, 1, name)[::-1]))
        self._ifm, source, result = ifm, ifm.with_rank(len(ofm.shape)).with_rank(3), ofm.with_rank(len(ifm.shape))
        self._sizes = source.shape[-3:-1]
        self._reaches = self.window.dilated_height, self.window.dilated_width
        self._strides = self.window.stride_y, self.window.stride_x
        axes = list(zip(self._sizes, self._reaches, self._strides, strict=True))
        if padding == "SAME":
            totals = [max((length - 1) // step * step + reach - length, 0) for length, reach, step in axes]
            self._padding = (*(total // 2 for total in totals), *(total - total // 2 for total in totals))
        else:
            self._padding = integers(0 if padding == "VALID" else padding, 4, 0, "padding, unless VALID or SAME,")
        expected = source.shape[:-3] + tuple(
            (length + sum(self._padding[axis::2]) - reach) // step + 1
            for axis, (length, reach, step) in enumerate(axes)
        )
        if result.with_rank(3).shape[:-1] != expected:
            raise InputError(
                f"{ofm.name!r} has shape {ofm.shape}, but this window over {ifm.shape} gives {expected} "
                "before the channels"
            )

    def read_by(self, stripe: Stripe, all_channels: bool) -> tuple[Tensor, Padding]:
        cuts, before, after = [], [], []
        for axis, made in enumerate((stripe.rows, stripe.columns)):
            start = made.start * self._strides[axis] - self._padding[axis]
            stop = (made.stop - 1) * self._strides[axis] - self._padding[axis] + self._reaches[axis]
            if stop <= 0 or start >= self._sizes[axis]:
                raise InputError("a stripe would read only padding", "use less padding or larger stripes")
            cuts.append(slice(max(start, 0), stop))
            before.append(max(-start, 0))
            after.append(max(stop - self._sizes[axis], 0))
        read = Stripe(stripe.batch, cuts[0], cuts[1], slice(None) if all_channels else stripe.channels)
        return read.of(self._ifm), Padding(*before, *after)

"""How a window slides over a tensor."""

from typing import NamedTuple


class Axis(NamedTuple):
    """Along the rows or the columns."""

    size: int
    outputs: int
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0  # padding

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def after(self) -> int:
        return max((self.outputs - 1) * self.stride + self.reach - self.before - self.size, 0)

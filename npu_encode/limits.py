"""Limits on input, each far above any real model. They are checked before the memory is taken."""

from typing import NamedTuple

from npu_encode.errors import InputError


class Limit(NamedTuple):
    most: int
    unit: str

    def check(self, amount: int) -> None:
        if amount > self.most:
            raise InputError(
                f"it has {amount:,} {self.unit}, over the limit of {self.most:,}", "split or shrink the model"
            )


FILE_BYTES = Limit(1 << 28, "bytes")
TABLES = Limit(1 << 20, "tables and vectors")
STREAM_BYTES = Limit((1 << 24) - 4, "bytes of commands")  # what the driver can express
OPERATIONS = Limit(500_000, "NPU operations and waits")
TENSOR_BYTES = Limit(1 << 27, "bytes in one region or tensor")
WEIGHTS = Limit(1 << 27, "decoded weights")
TRAFFIC_BYTES = Limit(1 << 33, "bytes of NPU reads and writes")
BLOCK_JOBS = Limit(1 << 22, "block jobs in one NPU operator")

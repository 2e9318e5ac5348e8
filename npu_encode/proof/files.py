"""The proof that stands between a compiled model and the disk."""

from collections.abc import Iterator
from contextlib import contextmanager

from npu_encode.containers.container import Container, NpuCall
from npu_encode.containers.detect import open_model
from npu_encode.errors import CheckError, InputError, located
from npu_encode.proof.equivalence import Effect, prove_equivalent
from npu_encode.proof.outliving import prove_nothing_is_lost


def read_back_and_prove(before: Container, data: bytes, sram_bytes: int | None = None) -> Container:
    """Opens `data` afresh, and raises `CheckError` unless it computes what `before` does.

    Its SRAM may have grown to `sram_bytes`.
    """
    with _failing():
        after = open_model(data)
        if len(after.calls) != len(before.calls) or after.surroundings() != before.surroundings():
            raise CheckError("the file changed outside the NPU's commands and constants")
        if after.sram_bytes > max(before.sram_bytes, sram_bytes or 0):
            raise CheckError(f"its SRAM grew from {before.sram_bytes:,} to {after.sram_bytes:,} bytes")
        pairs = zip(before.calls, after.calls, strict=True)
        prove_nothing_is_lost(before, {old: _prove_call(old, new, before, after) for old, new in pairs})
    return after


@contextmanager
def _failing() -> Iterator[None]:
    try:
        yield
    except (CheckError, InputError) as error:
        cause = f"the proof failed, so nothing was written: {error.problem}"
        raise CheckError(cause, "please report this with the model") from None


def _prove_call(old: NpuCall, new: NpuCall, before: Container, after: Container) -> Effect:
    growth = after.region_bytes(before.sram_region) - before.region_bytes(before.sram_region)
    with located(old.name):
        if change := old.payload.header_change(new.payload, growth):
            raise CheckError(change)
        return prove_equivalent(old.stream, new.stream)

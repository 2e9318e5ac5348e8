"""The proof that stands between a compiled model and the disk."""

from collections.abc import Iterator
from contextlib import contextmanager

from npu_encode.containers.container import Container, NpuCall
from npu_encode.containers.detect import open_model
from npu_encode.errors import CheckError, InputError
from npu_encode.proof.equivalence import Effect, prove_equivalent
from npu_encode.proof.outliving import prove_nothing_is_lost


def read_back_and_prove(before: Container, data: bytes, sram_bytes: int | None = None) -> Container:
    """Opens `data` afresh, and raises `CheckError` unless it computes what `before` does."""
    after = read_back(data)
    prove(before, after, sram_bytes)
    return after


def read_back(data: bytes) -> Container:
    """Opens a file that we made. If that fails, the fault is ours and not the user's."""
    with _failing():
        model = open_model(data)
        for call in model.calls:
            _ = call.stream
        return model


def prove(before: Container, after: Container, sram_bytes: int | None = None) -> None:
    """Raises `CheckError` unless `after` computes what `before` does. Its SRAM may have grown to `sram_bytes`."""
    with _failing():
        if len(after.calls) != len(before.calls) or after.surroundings() != before.surroundings():
            raise CheckError("the file changed outside the NPU's commands and constants")
        if after.sram_bytes > max(before.sram_bytes, sram_bytes or 0):
            raise CheckError(f"its SRAM grew from {before.sram_bytes:,} to {after.sram_bytes:,} bytes")
        pairs = zip(before.calls, after.calls, strict=True)
        prove_nothing_is_lost(before, {old: _prove_call(old, new, before, after) for old, new in pairs})


@contextmanager
def _failing() -> Iterator[None]:
    try:
        yield
    except (CheckError, InputError) as error:
        raise CheckError(
            f"the proof failed, so nothing was written: {error}. Please report this with the model"
        ) from None


def _prove_call(old: NpuCall, new: NpuCall, before: Container, after: Container) -> Effect:
    growth = after.region_bytes(before.sram_region) - before.region_bytes(before.sram_region)
    try:
        if change := old.payload.header_change(new.payload, growth):
            raise CheckError(change)
        return prove_equivalent(old.stream, new.stream)
    except CheckError as error:
        raise CheckError(f"{old.name}: {error}") from None

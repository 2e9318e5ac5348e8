"""The proof that stands between a compiled model and the disk."""

from collections.abc import Iterator
from contextlib import contextmanager

from npu_encode.containers.container import Container
from npu_encode.containers.detect import open_model
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.containers.tflite.state import exposed_state
from npu_encode.errors import CheckError, InputError, ProofError, located
from npu_encode.proof.equivalence import prove_equivalent
from npu_encode.proof.inference import prove_same_inference
from npu_encode.proof.outliving import prove_nothing_is_lost


def read_back_and_prove(before: Container, data: bytes, sram_bytes: int | None = None) -> Container:
    """Opens `data` afresh, and raises `CheckError` unless it computes what `before` does."""
    with _failing():
        prove(before, after := open_model(data), sram_bytes)
    return after


def prove(before: Container, after: Container, sram_bytes: int | None = None) -> None:
    """Raises `CheckError` unless both models compute the same.

    `sram_bytes` is a budget. SRAM may grow to it, and only a budget below the old need allows an input to be reused.
    """
    if len(after.calls) != len(before.calls) or after.surroundings() != before.surroundings():
        raise CheckError("the file changed outside the NPU's commands and constants")
    if after.sram_bytes > max(before.sram_bytes, sram_bytes or 0):
        raise CheckError(f"its SRAM grew from {before.sram_bytes:,} to {after.sram_bytes:,} bytes")
    if _exposed(after) - _exposed(before):
        raise CheckError("its state is no longer safe from TFLite Micro's planner")
    pairs = list(zip(before.calls, after.calls, strict=True))
    for old, new in pairs:
        if change := old.payload.header_change(new.payload, before.staging_growth(old, after, new)):
            raise CheckError(f"{old.name}: {change}")
    if isinstance(before, TfliteModel) and isinstance(after, TfliteModel) and before.is_straight_line:
        if not after.is_straight_line:
            raise CheckError("the arena no longer starts where the NPU expects it")
        prove_same_inference(before, after, sram_bytes is not None and sram_bytes < before.sram_bytes)
        return
    effects = {}
    for old, new in pairs:
        with located(old.name):
            effects[old] = prove_equivalent(old.stream, new.stream)
    if effects:
        prove_nothing_is_lost(before, effects)


def _exposed(model: Container) -> set[tuple[int, int]]:
    return set(exposed_state(model)) if isinstance(model, TfliteModel) else set()


@contextmanager
def _failing() -> Iterator[None]:
    try:
        yield
    except (CheckError, InputError) as error:
        cause = f"the proof failed, so nothing was written: {error.problem}"
        raise ProofError(cause, "this is a bug in npu_encode, so please report it with the model") from None

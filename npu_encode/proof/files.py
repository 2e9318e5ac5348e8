"""The proof that stands between a compiled model and the disk."""

from collections.abc import Iterator
from contextlib import contextmanager

from npu_encode.containers.container import Container
from npu_encode.containers.detect import open_model
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.containers.tflite.state import exposed_state
from npu_encode.errors import CheckError, InputError, ProofError
from npu_encode.proof.inference import prove_same_inference
from npu_encode.proof.residents import prove_copied_once
from npu_encode.proof.routes import routes_of


def read_back_and_prove(
    before: Container,
    data: bytes,
    sram_bytes: int | None = None,
    may_reuse_inputs: bool = False,
    changes_sums: bool = False,
) -> Container:
    """Opens `data` afresh, and raises `CheckError` unless it computes what `before` does."""
    with _failing():
        prove(before, after := open_model(data), sram_bytes, may_reuse_inputs, changes_sums)
    return after


def read_back_with_residents(every_time: Container, data: bytes) -> Container:
    """Does the same for a file that makes the first copy of `every_time` only once."""
    with _failing():
        once = open_model(data)
        assert isinstance(every_time, TfliteModel) and isinstance(once, TfliteModel)
        prove_copied_once(every_time, once)
    return once


def prove(
    before: Container,
    after: Container,
    sram_bytes: int | None = None,
    may_reuse_inputs: bool = False,
    changes_sums: bool = False,
) -> None:
    """Raises `CheckError` unless both models compute the same.

    SRAM may grow to `sram_bytes`. Without `may_reuse_inputs`, each input that `before` never writes must stay whole.
    With `changes_sums`, layers may have other channels and forms, which takes longer to prove.
    """
    if len(after.calls) != len(before.calls) or after.surroundings() != before.surroundings():
        raise CheckError("the file changed outside the NPU's commands and constants")
    if after.sram_bytes > max(before.sram_bytes, sram_bytes or 0):
        raise CheckError(f"its SRAM grew from {before.sram_bytes:,} to {after.sram_bytes:,} bytes")
    if _exposed(after) - _exposed(before):
        raise CheckError("its state is no longer safe from TFLite Micro's planner")
    for old, new in zip(before.calls, after.calls, strict=True):
        if change := old.payload.header_change(new.payload, before.staging_growth(old, after, new)):
            raise CheckError(f"{old.name}: {change}")
    for old_route, new_route in zip(routes_of(before), routes_of(after), strict=True):
        prove_same_inference(old_route, new_route, may_reuse_inputs, changes_sums)


def _exposed(model: Container) -> set[tuple[int, int]]:
    return set(exposed_state(model)) if isinstance(model, TfliteModel) else set()


@contextmanager
def _failing() -> Iterator[None]:
    try:
        yield
    except (CheckError, InputError) as error:
        cause = f"the proof failed, so nothing was written: {error.problem}"
        raise ProofError(cause, "this is a bug in npu_encode, so please report it with the model") from None

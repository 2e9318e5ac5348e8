"""The proof that stands between a compiled model and the disk."""

from npu_encode.errors import CheckError, InputError
from npu_encode.formats.container import Container
from npu_encode.formats.detect import open_model
from npu_encode.sim.equivalence import prove_equivalent


def read_back_and_prove(before: Container, data: bytes) -> Container:
    """Opens `data` afresh, and raises `CheckError` unless it computes what `before` does."""
    old_streams = [call.stream for call in before.calls]
    try:
        after = open_model(data)
        if len(after.calls) != len(before.calls) or after.surroundings() != before.surroundings():
            raise CheckError("the file changed outside the NPU's commands and constants")
        for old, call in zip(old_streams, after.calls, strict=True):
            try:
                prove_equivalent(old, call.stream)
            except CheckError as error:
                raise CheckError(f"{call.name}: {error}") from None
    except (CheckError, InputError) as error:
        raise CheckError(
            f"the proof failed, so nothing was written: {error}. Please report this with the model"
        ) from None
    return after

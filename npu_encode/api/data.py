"""Opens the data sets that users pass for a model."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager

from npu_encode.containers.container import Container
from npu_encode.containers.pte.method import methods_of
from npu_encode.containers.pte.model import PteModel
from npu_encode.containers.tensors import TensorInfo
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.errors import DataError, InputError
from npu_encode.evaluation.datasets import DataSet, DataSource, open_data
from npu_encode.evaluation.screening import Split, split
from npu_encode.source.reference import has_state

STATE_NOTICE = "the model has state, which carried over from each sample to the next; --reset-state starts each afresh"


def data_for(
    container: Container, infos: Sequence[TensorInfo], source: DataSource, but: object = None
) -> AbstractContextManager[DataSet]:
    """Arrays may also be named as in one of the model's signatures."""
    aliases = {name: position for inputs, _ in container.signatures.values() for name, position in inputs.items()}
    return open_data(source, infos, aliases, but)


def keeps_state(container: Container) -> bool:
    if isinstance(container, PteModel):
        return any(method.state for method in methods_of(container))
    return isinstance(container, TfliteModel) and has_state(container)


@contextmanager
def calibration_for(
    container: Container, source: DataSource | None, flash_budget: object, save_changed: object, is_trusted: bool
) -> Iterator[Split | None]:
    """Refuses bad calibration data before any long work starts."""
    if source is None:
        if save_changed is not None:
            raise DataError("--save-changed has nothing to save, since no weight can change", "add --calibration")
        yield None
        return
    if flash_budget is None:
        raise DataError("--calibration changes weights only to meet a budget", "add --flash-budget")
    if container.calls or not isinstance(container, TfliteModel):
        raise DataError("--calibration needs a source .tflite model", "give the model that this one was made from")
    with ExitStack() as stack:
        try:
            data = stack.enter_context(data_for(container, container.inputs, source))
            parts = split(data, container.inputs, keeps_state(container), is_trusted)
        except InputError as error:
            raise DataError(error.problem, error.remedy) from None
        yield parts

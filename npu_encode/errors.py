"""The exceptions that the package raises on purpose. Each message is one line: place, cause, then remedy."""

from collections.abc import Iterator
from contextlib import contextmanager


class NpuEncodeError(Exception):
    """The base of every error that is not a bug."""

    uart = ""  # what a user's firmware printed before it failed

    def __init__(self, cause: object = "", remedy: object = "", *_: object) -> None:
        self.cause, self.remedy, self.place = str(cause), str(remedy), ""
        self.locate("")

    @property
    def problem(self) -> str:
        """The message without its remedy, for quoting in another message."""
        return ": ".join(filter(None, (self.place, self.cause)))

    def locate(self, place: str, remedy: str = "") -> None:
        """Puts a wider place in front of the error's own, and gives it a remedy if it has none."""
        self.place, self.remedy = ": ".join(filter(None, (place, self.place))), self.remedy or remedy
        self.args = ("; ".join(filter(None, (self.problem, self.remedy))),)


@contextmanager
def located(place: str, remedy: str = "") -> Iterator[None]:
    """Adds a place, and perhaps a remedy, to any of our errors that passes through."""
    try:
        yield
    except NpuEncodeError as error:
        error.locate(place, remedy)
        raise


class InputError(NpuEncodeError):
    """A model, a module or an option cannot be used."""


class CallError(InputError, TypeError):
    """A public function was given too many arguments, too few, or a keyword that it does not have."""


class DataError(InputError):
    """Calibration was asked for, but cannot be done as it was asked."""


class NothingOffloadedError(InputError):
    """Vela left every operator of a source model to the CPU."""

    reason = ""  # each kind of operator, and why the NPU cannot run it


class CannotFollowError(InputError):
    """An ExecuTorch program has something that only ExecuTorch can run."""


class VelaError(InputError):
    """Vela gave up on a model, or crashed."""

    reason = ""  # in its own words


class CheckError(NpuEncodeError):
    """The input was understood, but a proof or a budget failed."""


class FlashBudgetError(CheckError):
    """Nothing fits the flash budget."""

    smallest_bytes = 0


class ProofError(CheckError):
    """Our own result failed its proof. Vela's build is not in doubt."""


class BoundsError(InputError):
    """An access leaves its buffer. To a run, that is a hazard."""

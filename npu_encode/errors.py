"""The exceptions that the package raises on purpose. Each message is one line: cause, then remedy."""


class NpuEncodeError(Exception):
    """The base of every error that is not a bug."""

    @property
    def cause(self) -> str:
        """The message without its remedy, for quoting in another message."""
        return str(self).rpartition("; ")[0] or str(self)


class InputError(NpuEncodeError):
    """A model, a module or an option cannot be used."""


class CallError(InputError, TypeError):
    """A public function was given too many arguments, too few, or a keyword that it does not have."""


class NothingOffloadedError(InputError):
    """Vela left every operator of a source model to the CPU."""

    reason = ""  # each kind of operator, and why the NPU cannot run it


class CheckError(NpuEncodeError):
    """The input was understood, but a proof or a budget failed."""

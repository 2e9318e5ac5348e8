"""What every command shares: one-line errors, exit codes, progress and output."""

import argparse
import json
import os
import signal
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, nullcontext, redirect_stderr, redirect_stdout, suppress
from typing import Any, NoReturn, TextIO

from npu_encode import progress
from npu_encode.errors import CheckError, InputError, NpuEncodeError
from npu_encode.report.text import printable

PROGRAM = "npu-encode"
DONE, CHECK_FAILED, BAD_INPUT, INTERRUPTED = 0, 1, 2, 128 + signal.SIGINT


class Parser(argparse.ArgumentParser):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # An abbreviation that works today would break when a flag is added.
        super().__init__(*args, **{**kwargs, "allow_abbrev": False})

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}", f"see `{self.prog} --help`")


def _print_to(stream: TextIO, lines: Iterable[str]) -> OSError | None:
    try:
        for line in lines:
            print(line, file=stream)
        stream.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # or Python complains again at exit
        return error
    return None


def print_lines(lines: Iterable[str]) -> None:
    """Prints to standard output. A reader that has left, as `head` does, changes no exit code."""
    if (error := _print_to(sys.stdout, lines)) and not isinstance(error, BrokenPipeError):
        raise InputError(f"{error.strerror or error}", "check the disk, and where the output goes")


def print_aside(line: str) -> None:
    """Prints to standard error, if that can be written."""
    _print_to(sys.stderr, [line])


@contextmanager
def printing_clear_of(*outputs: str | None) -> Iterator[None]:
    """Keeps text out of a standard stream that is also an output, as with `-o /dev/stdout`."""

    def is_output(descriptor: int) -> bool:
        for path in filter(None, outputs):
            with suppress(OSError, ValueError):
                if path != os.devnull and os.path.samestat(os.stat(path), os.fstat(descriptor)):
                    return True
        return False

    with open(os.devnull, "w") as nowhere:
        aside = nowhere if is_output(2) else sys.stderr
        with redirect_stderr(aside), redirect_stdout(aside if is_output(1) else sys.stdout):
            yield


def print_json(result: dict[str, Any]) -> None:
    print_lines([json.dumps(result)])


def report_error(program: str, error: NpuEncodeError) -> int:
    print_aside(f"{program}: error: {printable(str(error))}")
    return CHECK_FAILED if isinstance(error, CheckError) else BAD_INPUT


def report_interrupt(program: str) -> int:
    print_aside(f"{program}: interrupted")
    return INTERRUPTED


def _bar(items: Collection[Any], label: str) -> Iterable[Any]:
    from tqdm import tqdm

    return tqdm(items, desc=label, delay=0.5, leave=False)


def guarded(program: str, command: Callable[[], int]) -> int:
    try:
        with progress.shown_by(_bar) if sys.stderr.isatty() else nullcontext():
            return command()
    except NpuEncodeError as error:
        return report_error(program, error)
    except MemoryError:
        return report_error(program, InputError("out of memory", "free some, or use a smaller model"))
    except KeyboardInterrupt:
        return report_interrupt(program)
    except (ImportError, OSError) as error:  # our files and streams report their own errors, so this is a library
        cause = str(error).strip().rpartition("\n")[2][:200]
        return report_error(program, InputError(f"cannot load a library ({cause})", "allow more memory, or reinstall"))
    finally:
        with suppress(InputError):
            print_lines([])  # flushes what argparse printed

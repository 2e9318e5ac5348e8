"""What every command shares: one-line errors, exit codes, progress and output."""

import argparse
import gc
import json
import os
import signal
import sys
from collections.abc import Callable, Collection, Iterable
from contextlib import nullcontext
from typing import Any, NoReturn

from npu_encode import progress
from npu_encode.errors import CheckError, InputError, NpuEncodeError
from npu_encode.report.text import printable

PROGRAM = "npu-encode"
DONE, CHECK_FAILED, BAD_INPUT = 0, 1, 2


class Parser(argparse.ArgumentParser):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # An abbreviation that works today would break when a flag is added.
        super().__init__(*args, **{**kwargs, "allow_abbrev": False})

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")


def print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        print(line)


def print_json(result: dict[str, Any]) -> None:
    print(json.dumps(result))


def report_error(program: str, error: NpuEncodeError) -> int:
    print(f"{program}: error: {printable(str(error))}", file=sys.stderr)
    return CHECK_FAILED if isinstance(error, CheckError) else BAD_INPUT


def _bar(items: Collection[Any], label: str) -> Iterable[Any]:
    from tqdm import tqdm

    return tqdm(items, desc=label, delay=0.5, leave=False)


def guarded(program: str, command: Callable[[], int]) -> int:
    try:
        with progress.shown_by(_bar) if sys.stderr.isatty() else nullcontext():
            code = command()
        sys.stdout.flush()
    except NpuEncodeError as error:
        return report_error(program, error)
    except MemoryError:
        return report_error(program, InputError("out of memory; free some, or use a smaller model"))
    except KeyboardInterrupt:
        print(f"{program}: interrupted", file=sys.stderr)
        return 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains again at exit
        return DONE
    except OSError as error:  # files report their own errors, so this is standard output
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return report_error(
            program, InputError(f"{error.strerror or error}; check the disk, and where the output goes")
        )
    return code


def run_process(main: Callable[[], int]) -> NoReturn:
    """The settings that suit a process of our own, but not one that calls `main` as a function."""
    # A build system's kill should clean up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # A large model is millions of small objects without cycles, which the collector would scan again and again.
    gc.set_threshold(200_000, 50, 100)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    code = main()
    gc.freeze()
    sys.exit(code)

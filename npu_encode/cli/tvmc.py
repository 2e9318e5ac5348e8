"""The `tvmc` command: `tvmc compile` as TVM 0.18 took it for Ethos-U."""

import argparse
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from npu_encode import __version__
from npu_encode.cli.console import DONE, Parser, guarded, print_aside, print_lines, printing_clear_of
from npu_encode.cli.process import run_process
from npu_encode.cli.tvmc_config import with_defaults
from npu_encode.cli.tvmc_flags import Request, add_flags, read_flags
from npu_encode.codegen.c_names import identifier, require_identifier
from npu_encode.errors import CheckError, InputError
from npu_encode.files import one_command, write_file
from npu_encode.npu.accelerators import OLD_DEFAULT_ACCELERATOR, accelerator_named
from npu_encode.report.text import printable

if TYPE_CHECKING:
    from npu_encode.containers.container import Container

PROGRAM = "tvmc"
_GONE = {"run": "use `npu-encode run`", "tune": "Vela needs no tuning", "micro": "use your firmware's own build"}

_SYSTEM_CONFIGS = {"U55": "Ethos_U55_High_End_Embedded", "U65": "Ethos_U65_Embedded", "U85": "Ethos_U85_SYS_DRAM_Mid"}


def main(argv: Sequence[str] | None = None) -> int:
    @one_command()
    def dispatch() -> int:
        arguments = parsed(with_defaults(list(sys.argv[1:] if argv is None else argv)))
        with printing_clear_of(arguments.output):
            summary, notices = write_archive(arguments)
            for notice in notices:
                print_aside(f"{PROGRAM}: notice: {printable(notice)}")
            print_lines([printable(summary)])
        return DONE

    return guarded(PROGRAM, dispatch)


def parsed(words: list[str]) -> argparse.Namespace:
    if words and words[0] in _GONE:
        raise InputError(f"only `tvmc compile` is provided, not `tvmc {words[0]}`", f"{_GONE[words[0]]}")
    parser = Parser(prog=PROGRAM, description="Compiles a model for Ethos-U to Model Library Format, as TVM 0.18 did.")
    parser.add_argument("--version", action="version", version=f"{PROGRAM} from npu-encode {__version__}")
    parser.add_argument("-v", "--verbose", action="count", help=argparse.SUPPRESS)
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    epilog = "TVM 0.18's other flags are honoured, listed as having no effect, or refused."
    add_flags(commands.add_parser("compile", help="write module.tar", epilog=epilog), words)
    return parser.parse_args(words)


@one_command()
def write_archive(arguments: argparse.Namespace) -> tuple[str, list[str]]:
    """Returns a line that says what was written, and the notices."""
    request = read_flags(arguments)
    require_identifier(arguments.module_name, "module name")
    if odd := [pool for pool in request.pools if identifier(pool) != pool]:
        raise InputError(f"the pool {odd[0]!r} cannot be a member of a C struct", "rename it")

    from npu_encode.api.compile import compile as compile_model
    from npu_encode.api.inputs import naming, opened
    from npu_encode.codegen.inference_plan import plan_inference
    from npu_encode.codegen.mlf import model_library
    from npu_encode.containers.detect import open_model

    with opened(arguments.model, shapes=request.input_shapes) as source:
        _check_shapes(source, request)
        if source.calls and request.accelerator and accelerator_named(request.accelerator) != source.accelerator:
            raise InputError(
                f"it was compiled for {source.accelerator.name}, not for {request.accelerator}",
                "change --target-ethos-u-accelerator_config, or give the source model",
            )
        options = _compile_options(request, is_source=not source.calls)
    result = compile_model(source.data if request.input_shapes else arguments.model, **options)
    with naming(arguments.model):
        compiled = open_model(result.data)
        needed, limit = plan_inference(compiled).arena_bytes, request.arena_limit_bytes
        if limit is not None and needed > limit:
            raise CheckError(
                f"it needs {needed} bytes of the pool {request.arena_pool!r}, which has {limit}",
                "enlarge the pool, or add --target-ethos-u-enable_striping=1",
            )
        archive = model_library(compiled, arguments.module_name, request.pools, request.arena_pool)
    write_file(arguments.output, archive)
    ignored = [f"these flags have no effect here: {', '.join(request.ignored)}"] if request.ignored else []
    summary = f"{arguments.model} -> {arguments.output} for {compiled.accelerator.name}, workspace {needed:,} bytes"
    return summary, [*ignored, *result.notices]


def _check_shapes(model: "Container", request: Request) -> None:
    shapes = {info.name: info.shape for info in model.inputs}
    for name, shape in request.input_shapes.items():
        if shapes.get(name) != shape:
            own = " ".join(f"{info.name}:{list(info.shape)}" for info in model.inputs)
            raise InputError(
                f"--input-shapes cannot change its inputs, which are {own}", "export it with the new shape"
            )


def _compile_options(request: Request, is_source: bool) -> dict[str, Any]:
    options: dict[str, Any] = {
        "accelerator_config": request.accelerator,
        "optimise": "Size" if request.minimise_sram else None,
        "vela_args": [] if request.copy_constants else ["--disable-buffering"],
        "placement": request.copy_constants,
    }
    if not is_source:
        return options
    from npu_encode.codegen.inference_plan import CACHE_LINE_BYTES

    limit = request.arena_limit_bytes
    # TVM's code had one workspace, so the NPU shares the SRAM with the CPU.
    accelerator = accelerator_named(request.accelerator or OLD_DEFAULT_ACCELERATOR)
    return options | {
        "accelerator_config": accelerator.name,
        "config": "Arm/vela.ini",
        "system_config": _SYSTEM_CONFIGS[accelerator.product],
        "memory_mode": "Shared_Sram",
        "arena_cache_size": limit and limit - limit % CACHE_LINE_BYTES,  # the workspace is rounded up to whole lines
    }


def run() -> NoReturn:
    run_process(PROGRAM, main)

"""Runs a model once."""

import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from npu_encode.api.data import STATE_NOTICE, data_for, keeps_state
from npu_encode.api.firmware import ELF_MAGIC, run_firmware
from npu_encode.api.inputs import (
    ModelSource,
    builds_for,
    content_of,
    naming,
    opened_builds,
    protects_inputs,
    require_compiled,
)
from npu_encode.api.memories import ConfigFiles, memory_system_for, with_board
from npu_encode.api.outputs import refuse_overwriting
from npu_encode.arguments import checked
from npu_encode.containers.container import Container
from npu_encode.containers.pte.method import method_named, methods_of, port_infos
from npu_encode.containers.pte.model import PteModel
from npu_encode.containers.tensors import TensorInfo
from npu_encode.cycles.counters import Counters, total
from npu_encode.cycles.memory_system import MemorySystem
from npu_encode.cycles.model import estimate
from npu_encode.errors import InputError
from npu_encode.evaluation.datasets import DataSet, DataSource
from npu_encode.files import FilePath, write_files
from npu_encode.npu.accelerators import Accelerator
from npu_encode.progress import track
from npu_encode.report.runs import BACKENDS, DEFAULT_TIME_LIMIT_SECONDS, Run, Tensor
from npu_encode.sim.device import Regions, Runnable
from npu_encode.sim.input_values import TensorSource, load_input, random_inputs, seeded
from npu_encode.sim.runner import Runner, complete, delegates_runner, runner_for
from npu_encode.sim.simulator import Simulator

if TYPE_CHECKING:
    from npu_encode.corstone.board import Board

Inputs = TensorSource | Sequence[TensorSource] | Mapping[str, TensorSource]
_LONGEST_TIME_LIMIT_SECONDS = 1_000_000


@checked
@protects_inputs
def run(
    model: ModelSource,
    inputs: Inputs = (),
    output: FilePath | None = None,
    *,
    seed: int = 0,
    backend: str = "sim",
    fvp: FilePath | None = None,
    time_limit: float | None = None,
    keep: FilePath | None = None,
    board: FilePath | None = None,
    config: ConfigFiles = (),
    system_config: str | None = None,
    memory_mode: str | None = None,
    timing_adapter: Mapping[str, int] | None = None,
    delegate: int | None = None,
    method: str | None = None,
    accelerator_config: str | None = None,
    data: DataSource | None = None,
    reset_state: bool = False,
    save_input: FilePath | None = None,
) -> Run:
    """Runs a source or compiled model on arrays or files, or on seeded random inputs if there are none.

    With `output`, the outputs are saved as `output_0`, `output_1` and so on in an `.npz` file.
    A lone output may also go to a `.npy` or `.bin` file. `save_input` saves the inputs in the same way.
    The backends `fvp` and `emulator` boot firmware for each NPU operator, for at most `time_limit` seconds, and save
    it with its log in the folder `keep`. The keywords from `board` on choose the memory system.
    Of an ExecuTorch program, it runs one `method`, or only one `delegate`. Of a source with several builds, it runs
    the first for `accelerator_config`. `model` may also be the ELF file of firmware of your own, for a board with
    that NPU.
    With a data set in `data`, it runs every sample, and each output gets a leading axis of samples. State carries over
    from one to the next unless `reset_state` is set. The counters are those of one inference.
    """
    _check_backend_options(backend, fvp, time_limit, keep)
    flags = with_board(board, accelerator_config, config, system_config, memory_mode)
    memory, seconds = (*flags[1:], timing_adapter), time_limit or DEFAULT_TIME_LIMIT_SECONDS
    if data is not None and not _is_empty(inputs):
        raise InputError("--input gives one sample and --data many", "give only one of them")
    if data is not None and save_input is not None:
        raise InputError("--save-input is for one sample", "leave --data out")
    if (content := content_of(model)).startswith(ELF_MAGIC):
        if (
            output is not None
            or data is not None
            or delegate is not None
            or method is not None
            or timing_adapter
            or keep
            or save_input
            or not _is_empty(inputs)
            or system_config
            or memory_mode
        ):
            raise InputError(
                "firmware brings its own inputs and memories",
                "give only --backend, --accelerator-config, --time-limit and --fvp",
            )
        with naming(model):
            return run_firmware(content, backend, flags.accelerator_config, seconds, fvp)
    paths = [Path(each) for each in (output, save_input) if each is not None]
    with opened_builds(model, content) as builds:
        is_compiled = any(each.calls for each in builds)
        container = builds_for(builds, flags.accelerator_config if is_compiled else accelerator_config)[0]
        runner, values, notices = _prepared(container, inputs, seed, delegate, method)
        samples = None
        device: Board | _CountingSimulator
        if backend == "sim":
            device = _CountingSimulator(memory_system_for(container, *memory) if container.calls else None)
        else:
            require_compiled(container)
            device = _board(backend, container.accelerator, memory_system_for(container, *memory), fvp, seconds, keep)
        with nullcontext() if data is None else data_for(container, runner.inputs, data) as data_set:
            refuse_overwriting(paths)  # before a run that may take minutes
            if data_set is None:
                [arrays] = complete([runner.infer(values)], device)
            else:
                new_runner = partial(runner_for, container, delegate=delegate, method=method)
                arrays, samples = _run_all(new_runner, data_set, device, reset_state), len(data_set)
                notices = [STATE_NOTICE] if keeps_state(container) and not reset_state else []
        outputs = _output_tensors(runner.outputs, arrays)
        notices += _choice_notices(container, is_chosen=method is not None or delegate is not None)
    saved = ((output, "output", arrays), (save_input, "input", values))
    write_files({Path(path): _saved(own, role, Path(path)) for path, role, own in saved if path is not None})
    notices += [*runner.notices, *sorted(device.notices)]
    if not container.calls:
        return Run(outputs, "reference", tuple(notices), samples=samples)
    return Run(outputs, backend, tuple(notices), total(device.counters), device.cycles_label, samples=samples)


def _choice_notices(container: Container, is_chosen: bool) -> Iterator[str]:
    """Says which part ran, of a file that has several."""
    if container.condition:
        yield f"this is the build under `{container.condition}`; --accelerator-config chooses by the NPU"
    if isinstance(container, PteModel) and not is_chosen:
        first, *others = (each.name for each in methods_of(container) if each.computes)
        if others:
            yield f"this is the method {first!r}; --method runs {' or '.join(map(repr, others))}"


def _run_all(
    new_runner: Callable[[], Runner], data: DataSet, device: "Board | _CountingSimulator", resets: bool
) -> list[np.ndarray]:
    """Returns each output of all samples. The device keeps the counters of the last."""
    runner, rows = new_runner(), []
    for sample in track(data, "running"):
        device.counters.clear()
        rows.append([np.array(each) for each in complete([runner.infer(sample)], device)[0]])
        runner = new_runner() if resets else runner
    columns = list(zip(*rows, strict=True))
    if any(len({each.shape for each in column}) > 1 for column in columns):
        raise InputError("an output's shape changes from sample to sample", "run them one at a time with --input")
    return [np.concatenate(each) if each[0].shape[:1] == (1,) else np.stack(each) for each in columns]


def _saved(arrays: Sequence[np.ndarray], role: str, path: Path) -> bytes:
    file, suffix = io.BytesIO(), path.suffix.lower()
    if suffix not in (".npy", ".bin"):
        named: dict[str, Any] = {f"{role}_{number}": array for number, array in enumerate(arrays)}
        np.savez(file, **named)
    elif len(arrays) != 1:
        raise InputError(
            f"a {suffix} file holds one array, but the model has {len(arrays)} {role}s", "name an .npz file"
        )
    elif suffix == ".npy":
        np.save(file, arrays[0])
    else:
        file.write(arrays[0].tobytes())
    return file.getvalue()


class _CountingSimulator:
    """The simulator, with the counters and notices that a board has. A source model has no memory system."""

    cycles_label = "modelled"

    def __init__(self, system: MemorySystem | None) -> None:
        self.counters: list[Counters] = []
        self._system, self._simulator = system, Simulator()
        self._modelled: dict[Runnable, Counters] = {}

    @property
    def notices(self) -> set[str]:
        return {assumption.value for assumption in self._simulator.assumptions}

    def run(self, call: Runnable, runs: Sequence[Regions]) -> None:
        assert self._system
        self._simulator.run(call, runs)
        if call not in self._modelled:
            self._modelled[call] = estimate(call.stream, self._system).counters
        self.counters += [self._modelled[call]] * len(runs)


def _check_backend_options(backend: str, fvp: FilePath | None, time_limit: float | None, keep: FilePath | None) -> None:
    if backend not in BACKENDS:
        raise InputError(f"unknown backend {backend!r}", f"choose one of {', '.join(BACKENDS)}")
    if fvp is not None and backend != "fvp":
        raise InputError(f"--fvp has no effect on the backend {backend}", "add --backend fvp")
    if backend == "sim" and (time_limit is not None or keep is not None):
        raise InputError("--time-limit and --keep are for firmware", "add --backend fvp or --backend emulator")
    if time_limit is not None and not 0 < time_limit <= _LONGEST_TIME_LIMIT_SECONDS:
        raise InputError(
            f"the time limit is {time_limit}", f"give seconds above 0, up to {_LONGEST_TIME_LIMIT_SECONDS:,}"
        )


def _board(
    backend: str,
    accelerator: Accelerator,
    system: MemorySystem,
    fvp: FilePath | None,
    seconds: float,
    keep: FilePath | None,
) -> "Board":
    from npu_encode.corstone.board import Board
    from npu_encode.corstone.emulator.machine import Emulator
    from npu_encode.corstone.fvp import Fvp

    return Board(Fvp(accelerator, seconds, fvp) if backend == "fvp" else Emulator(accelerator, seconds), system, keep)


def _is_empty(inputs: Inputs) -> bool:
    return isinstance(inputs, list | tuple | Mapping) and not inputs


def _prepared(
    container: Container, inputs: Inputs, seed: int, delegate: int | None, method: str | None
) -> tuple[Runner, list[np.ndarray], list[str]]:
    """Inputs that fit only a `.pte`'s delegates, and not the program around them, go straight to those."""
    if isinstance(container, PteModel) and delegate is None and not _is_empty(inputs):
        chosen = method_named(container, method)
        runner: Runner = delegates_runner(container, chosen)
        if _fit(inputs, lambda: runner.inputs) and not _fit(inputs, lambda: port_infos(container, chosen)[0]):
            return runner, *_input_values(runner.inputs, inputs, seed)
    runner = runner_for(container, delegate=delegate, method=method)
    return runner, *_input_values(runner.inputs, inputs, seed)


def _fit(inputs: Inputs, infos: Callable[[], Sequence[TensorInfo]]) -> bool:
    try:
        return bool(_input_values(infos(), inputs, 0))
    except InputError:
        return False


def _input_values(infos: Sequence[TensorInfo], inputs: Inputs, seed: int) -> tuple[list[np.ndarray], list[str]]:
    """Loads the inputs, or makes random ones and a notice that says so."""
    if isinstance(inputs, Mapping):
        if sorted(inputs) != sorted(info.name for info in infos):
            raise InputError(f"its inputs are named {[info.name for info in infos]}, not {list(inputs)}", "give those")
        inputs = [inputs[info.name] for info in infos]
    sources = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
    if not sources:
        return random_inputs(infos, seeded(seed)), [f"no input was given, so it is random, from seed {seed}"]
    if len(sources) != len(infos):
        listed = ", ".join(f"{info.name!r} {info}" for info in infos)
        raise InputError(f"it has {len(infos)} input(s), but {len(sources)} were given", f"give, in order: {listed}")
    return [load_input(source, info) for source, info in zip(sources, infos, strict=True)], []  # type: ignore[arg-type]


def _output_tensors(infos: Sequence[TensorInfo], arrays: Sequence[np.ndarray]) -> tuple[Tensor, ...]:
    pairs = zip(infos, arrays, strict=True)
    return tuple(Tensor(info.name, array, info.scale, info.zero_point) for info, array in pairs)

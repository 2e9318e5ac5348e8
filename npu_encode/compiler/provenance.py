"""Finds the source layer of each kernel in a result. That takes another run of Vela, so only reports and errors ask."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate

from npu_encode.compiler.baselines import Baseline
from npu_encode.containers.container import Container, NpuCall
from npu_encode.containers.detect import open_model
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.errors import InputError
from npu_encode.evaluation.tracing import TRACED_INPUTS, KernelSite, Tracing, trace
from npu_encode.graph.editing import EditableModel
from npu_encode.npu.addressing import tile_address
from npu_encode.npu.chains import output_map
from npu_encode.npu.operations import Kernel
from npu_encode.sim.runner import runner_for
from npu_encode.source.inputs import made_up_inputs
from npu_encode.source.routines.splicing import VELAS
from npu_encode.vela.compiler import run_vela
from npu_encode.vela.layers import DebugDatabase, Row

Origins = Mapping[str, Sequence[int]]  # by NPU operator, the number of the baseline's kernel that each came from


def layer_names(source: Container, baseline: Baseline, origins: Origins | None = None) -> dict[str, list[str | None]]:
    """Returns a name for each kernel, by NPU operator."""
    if not isinstance(source, TfliteModel) or not (build := baseline.build) or len(source.model.subgraphs) > 1:
        return {}
    database, layers = _database(baseline), EditableModel(source).main.layers
    names: dict[int | None, str] = {number: str(layers[position]) for number, position in enumerate(build.positions)}

    def name(row: Row | int | None) -> str | None:
        return str(layers[row]) if isinstance(row, int) else names.get(database.source_operator(row)) if row else None

    rows = zip(baseline.container.calls, _rows(database, baseline, origins), strict=False)
    return {call.name: list(map(name, own)) for call, own in rows}


def debug_database(baseline: Baseline, result: Container, origins: Origins | None = None) -> str:
    """Returns Vela's debug database, with the offsets of the result's commands."""
    if not baseline.build:
        return ""
    database = _database(baseline)
    database.tables["queue"] = [
        row | {"offset": str(4 * word)}
        for call, rows in zip(result.calls, _rows(database, baseline, origins), strict=False)
        for word, row in zip(_first_words(call), rows, strict=True)
        if isinstance(row, dict)
    ]
    offsets = sorted(result.data.find(call.payload.with_commands(call.payload.commands)) for call in result.calls)
    for row, offset in zip(database.tables.get("cmdstream", ()), offsets, strict=False):
        if "file_offset" in row:
            row["file_offset"] = str(offset)
    for row in database.tables.get("source", ()) if baseline.build.positions else ():
        row["ext_key"] = str(dict(enumerate(baseline.build.positions)).get(int(row["ext_key"]), row["ext_key"]))
    if _addresses(result) != _addresses(baseline.container):
        database.tables["tensors"] = []
    return database.text()


def _database(baseline: Baseline) -> DebugDatabase:
    build = baseline.build
    assert build
    options = replace(build.options, extra=[*build.options.extra, "--enable-debug-db"])
    return DebugDatabase(run_vela(build.given, options).debug_database)


def _kernel_words(call: NpuCall) -> list[int]:
    return [word for word, step in call.stream.unrolled.numbered_steps() if isinstance(step, Kernel)]


def _first_words(call: NpuCall) -> list[int]:
    """Returns the word at which each kernel is started, which for a chain is that of its first member."""
    family = call.payload.accelerator.family
    others = {"DMA_START", "DMA_WAIT", "KERNEL_WAIT", "STOP", *family.registers}
    starts = [word for word, name, _ in family.read_commands(call.payload.commands) if name not in others]
    counts = [1 + len(step.chain) for step in call.stream.unrolled.steps if isinstance(step, Kernel)]
    return [starts[first] for first in accumulate(counts[:-1], initial=0)] if counts else []


def _addresses(model: Container) -> list[object]:
    kernels = (step for call in model.calls for step in call.stream.steps if isinstance(step, Kernel))
    return [tile_address(output_map(kernel), 0).offset for kernel in kernels]


def _rows(database: DebugDatabase, baseline: Baseline, origins: Origins | None) -> Iterator[list[Row | int | None]]:
    """Yields, for each kernel of the result, the queue's row, or for a kernel of ours its layer's position."""
    build = baseline.build
    assert build
    calls = (open_model(build.vela.model) if build.kernel_positions else baseline.container).calls
    velas = (
        queue.get(4 * word)
        for call, queue in zip(calls, database.queues(), strict=False)
        for word in _first_words(call)
    )
    positions = iter(build.kernel_positions)
    for call in baseline.container.calls:
        own = [next(positions, VELAS) for _ in _first_words(call)]
        rows = [next(velas, None) if position == VELAS else position for position in own]
        yield [rows[number] for number in origins[call.name]] if origins else rows


def traced_names(source: TfliteModel, result: Container) -> dict[str, list[str | None]]:
    """Names the kernels of any build of a source model, by running both. A step towards a layer takes its name."""
    if [(i.dtype, i.size_bytes) for i in source.inputs] != [(i.dtype, i.size_bytes) for i in runner_for(result).inputs]:
        raise InputError("it takes other inputs than --source", "name the model that it was compiled from")
    samples = made_up_inputs(EditableModel(source).main, TRACED_INPUTS)
    tracing = Tracing(source, trace(source, samples), theirs := trace(result, samples))
    names: dict[str, list[str | None]] = {}
    for call in result.calls:
        sites = [KernelSite(call.name, word) for word in _kernel_words(call)]
        own: list[str | None] = [None]
        for site in reversed(sites):
            owner = tracing.owner(site)[0] if site in theirs else None
            own.append(str(owner) if owner else own[-1])
        names[call.name] = own[:0:-1]
    return names

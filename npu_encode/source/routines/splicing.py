"""Puts each routine's kernels into Vela's build, as one NPU operator together with its neighbours on the NPU."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

from npu_encode.constants.emitting import emit_pool
from npu_encode.constants.encode import encode_programs
from npu_encode.containers.container import Container, NpuCall, caller_region
from npu_encode.containers.tflite.builder import npu_operator
from npu_encode.containers.tflite.editor import Editor
from npu_encode.containers.tflite.lifetimes import Site
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.containers.tflite.npu_model import empty_payload
from npu_encode.containers.tflite.schema import NPU_OPERATOR, OWN_INPUTS, indices, operator_kind, tensor_bytes
from npu_encode.errors import InputError
from npu_encode.layers.handwritten.completing import complete_kernels
from npu_encode.npu import operations as ops
from npu_encode.npu.accelerators import OLD_DEFAULT_ACCELERATOR, Accelerator, accelerator_named
from npu_encode.npu.loops import times_of
from npu_encode.npu.memory import ALIGNMENT, ARENA_REGION, Address, Buffer, Space, aligned
from npu_encode.npu.program import Program, relocated
from npu_encode.source.routines.routine import Routine
from npu_encode.vela.options import VelaOptions

VELAS = -1  # in place of a layer's position, for a kernel that Vela made


class _Part(NamedTuple):
    """An operator of the main subgraph. One on the CPU has neither a call nor a routine."""

    operator: Any
    call: NpuCall | None
    routine: Routine | None

    @property
    def inputs(self) -> list[int]:
        return indices(self.operator.inputs)[OWN_INPUTS if self.call else 0 :]


def spliced(build: Container, routines: Sequence[Routine], options: VelaOptions) -> tuple[TfliteModel, list[int]]:
    """Also returns, for each kernel of the main subgraph, the position of the source's layer that it is for."""
    assert isinstance(build, TfliteModel)
    editor, by_kind = Editor(build), {each.layer.kind: each for each in routines}
    main, calls = editor.model.subgraphs[0], {site: call for call, site in build.sites.items()}
    parts = [
        _Part(operator, calls.get(Site(0, at)), by_kind.get(operator_kind(editor.model, operator)))
        for at, operator in enumerate(main.operators)
    ]
    named = {t for operator in main.operators for t in (*indices(operator.inputs), *indices(operator.outputs))}
    spare = {t for part in parts if part.routine for t in indices(part.operator.outputs)[part.routine.result_count :]}
    main.outputs = [tensor for tensor in indices(main.outputs) if tensor not in spare]
    parts = [part for part in parts if not part.routine or part.routine.operations]
    main.operators, positions = [part.operator for part in parts], list[int]()
    if any(part.routine for part in parts):
        main.operators, positions = _Splice(build, editor, parts, options).operators()
    editor.drop_unused(named)
    return editor.result(), positions


class _Splice:
    def __init__(self, build: TfliteModel, editor: Editor, parts: list[_Part], options: VelaOptions) -> None:
        self._editor, self._parts, self._main = editor, parts, editor.model.subgraphs[0]
        self._plan = build.arena_plan[0]
        first = next((part for part in parts if part.call), None)
        if first and first.call:
            self._payload, self._stop_masks = first.call.payload, [first.call.stream.stop_mask]
            self._shared = indices(first.operator.inputs)[1:OWN_INPUTS]
        else:
            if options.extra_value("--cop-format") not in (None, "COP1"):
                raise InputError("Vela made no NPU operator whose header could serve")
            self._payload = empty_payload(accelerator_named(options.accelerator_config or OLD_DEFAULT_ACCELERATOR))
            scratch = editor.add_bytes(0, "scratch", 0, 0)
            self._shared, self._stop_masks = [editor.add_bytes(0, "read_only", -1, 0), scratch, scratch], []
        self._start = self._plan[self._shared[1]] if first else 0
        self._is_dedicated = build.has_dedicated_sram
        self._regions = self._regions_of_all()

    def _regions_of_all(self) -> dict[int, Buffer]:
        sizes = {ARENA_REGION: 0}
        for part in self._parts:
            for region, buffer in part.call.regions.items() if part.call else ():
                sizes[region] = max(sizes.get(region, 0), buffer.size_bytes)
            for tensor in [*part.inputs, *indices(part.operator.outputs)] if part.routine else ():
                if self._plan[tensor] < self._start:
                    raise InputError("Vela keeps one of its tensors outside the arena")
                end = self._plan[tensor] - self._start + tensor_bytes(self._main.tensors[tensor])
                sizes[ARENA_REGION] = max(sizes[ARENA_REGION], aligned(end))
        return {region: caller_region(region, size, None) for region, size in sizes.items() if region}

    def operators(self) -> tuple[list[Any], list[int]]:
        operators, own, programs, positions = list[Any](), list[Any](), list[Program](), list[int]()
        for is_on_npu, group in groupby(self._parts, lambda part: bool(part.call or part.routine)):
            run = list(group)
            if not is_on_npu:
                operators += [part.operator for part in run]
                continue
            operations: list[ops.Operation] = []
            for part in run:
                operations += (more := self._operations(part))
                count = sum(times_of(each) for each in more if isinstance(each, ops.Kernel))
                positions += [part.routine.layer.position if part.routine else VELAS] * count
            programs.append(Program("", self._payload.accelerator, tuple(self._regions.values()), tuple(operations)))
            operators.append(self._operator_for(run))
            own.append(operators[-1])
        self._store(own, programs)
        return operators, positions

    def _operations(self, part: _Part) -> list[ops.Operation]:
        if part.call:
            program = part.call.stream.program()
            homes = {old: Address(self._regions[region], 0) for region, old in part.call.regions.items() if region}
        else:
            assert part.routine
            program, layer = _encoded(part.routine, self._payload.accelerator), part.routine.layer
            placed = zip(layer.inputs + layer.outputs, part.inputs + indices(part.operator.outputs), strict=True)
            arena = Address(self._regions[ARENA_REGION], -self._start)
            homes = {part.routine.buffers[given]: arena.plus(self._plan[built]) for given, built in placed}

        def moved(address: Address) -> Address:
            return homes[address.buffer].plus(address.offset) if address.buffer.space is Space.CALLER else address

        operations = [relocated(each, moved) for each in program.operations]
        for index, operation in enumerate(operations):
            if isinstance(operation, ops.Kernel):  # it now has a kernel before it
                operations[index] = replace(operation, block_dependency=0)
                break
        return operations

    def _operator_for(self, run: list[_Part]) -> Any:
        """A tensor that only the run itself reads is no longer listed."""
        made = [tensor for part in run for tensor in indices(part.operator.outputs)]
        read = [tensor for part in run for tensor in part.inputs]
        others = (part for part in self._parts if all(part is not own for own in run))
        needed = {*indices(self._main.outputs), *(tensor for part in others for tensor in part.inputs)}
        needed |= {t for part in run if part.call for t in indices(part.operator.outputs) if t not in read}
        inputs, known = list[int](), set[int]()
        for part in run:
            inputs += [tensor for tensor in dict.fromkeys(part.inputs) if tensor not in known]
            known |= {*part.inputs, *indices(part.operator.outputs)}
        commands = self._editor.add_bytes(0, "ethos_u_command_stream", -1, 0)
        outputs = [tensor for tensor in dict.fromkeys(made) if tensor in needed]
        return npu_operator(self._editor.code_of(NPU_OPERATOR), [commands, *self._shared, *inputs], outputs)

    def _store(self, operators: list[Any], programs: list[Program]) -> None:
        constants, arena, fast = self._shared
        size = self._regions[ARENA_REGION].size_bytes
        growth = 0 if self._is_dedicated else size - tensor_bytes(self._main.tensors[arena])
        for tensor in (self._main.tensors[each] for each in ([arena] if self._is_dedicated else [arena, fast])):
            tensor.shape, tensor.shapeSignature = [size], None
        contents = [content for content, _ in emit_pool(programs, self._stop_masks * len(programs))]
        for operator, content in zip(operators, contents, strict=True):
            self._editor.store(operator.inputs[0], self._payload.with_commands(content.commands, growth))
        self._editor.store(constants, contents[0].constants or bytes(ALIGNMENT))


def _encoded(routine: Routine, accelerator: Accelerator) -> Program:
    written = Program("", accelerator, tuple(routine.buffers.values()), tuple(routine.operations))
    return encode_programs([complete_kernels(written)])[0]

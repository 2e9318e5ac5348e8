"""TIR to `Program`. Aliases are resolved, every operand is checked, and all but the plainest loops are unrolled."""

import math
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm import ir, tirx

from npu_encode import limits
from npu_encode.errors import InputError, located
from npu_encode.npu.accelerators import Accelerator, accelerator_named
from npu_encode.npu.chains import chained, goes_on
from npu_encode.npu.loops import FEWEST_TIMES, looped, times_of
from npu_encode.npu.memory import CONSTANT_REGION, Address, Buffer, Space
from npu_encode.npu.operations import Kernel, Loop, Operation
from npu_encode.npu.program import Program
from npu_encode.progress import track
from npu_encode.tir import attributes
from npu_encode.tir.dialect import CALLS, CallReader, loop_of
from npu_encode.tir.host import host_steps
from npu_encode.tir.operands import Argument
from npu_encode.tir.origin import weight_orders
from npu_encode.tir.scope import Scope
from npu_encode.tir.tvm018 import as_it_was_meant, without_unread_operands

MAX_STATEMENTS = 4_000_000  # after unrolling; a full command stream holds no more operations


def _extern_name(expression: Any) -> str | None:
    if isinstance(expression, ir.Call) and getattr(expression.op, "name", None) == "tirx.call_extern":
        return str(getattr(expression.args[0], "value", ""))
    return None


def uses_dialect(function: Any) -> bool:
    if not isinstance(function, tirx.PrimFunc):
        return False
    if attributes.ACCELERATOR in function.attrs:
        return True
    calls: list[ir.Call] = []
    tvm_ffi.structural_walk(function.body, (ir.Call, calls.append))
    return any((_extern_name(call) or "").startswith("ethosu_") for call in calls)


def dialect_functions(module: tvm.IRModule) -> dict[str, tirx.PrimFunc]:
    """By name, with `npu_2` before `npu_10`."""
    found = {variable.name_hint: function for variable, function in module.functions.items() if uses_dialect(function)}
    return {name: found[name] for name in sorted(found, key=lambda name: (len(name), name))}


def to_programs(module: tvm.IRModule, accelerator: Accelerator | None = None) -> list[Program]:
    """A program for each function of the dialect. Other functions are passed over."""
    constants: dict[int, Buffer] = {}
    programs = []
    for name, function in dialect_functions(module).items():
        with located(name):
            programs.append(_FunctionReader(function, _accelerator(function, accelerator), constants).program(name))
    return programs


def _accelerator(function: tirx.PrimFunc, given: Accelerator | None) -> Accelerator:
    if attributes.ACCELERATOR not in function.attrs:
        if given is None:
            raise InputError("no accelerator is named", f"pass one, or set the attribute {attributes.ACCELERATOR}")
        return given
    own = accelerator_named(function.attrs[attributes.ACCELERATOR])
    if given not in (None, own):
        raise InputError(f"the function is for {own.name}, not {given.name}", "leave the accelerator out")
    return own


class _FunctionReader:
    def __init__(self, function: tirx.PrimFunc, accelerator: Accelerator, constants: dict[int, Buffer]) -> None:
        self._function, self._accelerator = function, accelerator
        self._constants = constants  # by tensor, so that functions that share one share its buffer
        self._scope, self._calls = Scope(), CallReader()
        self._operations: list[Operation] = []
        self._chain: list[Operation] = []  # the members of one that has not ended yet
        self._statements = self._calls_read = 0

    def program(self, name: str) -> Program:
        function = self._function
        tensors, regions, live_out = (
            attributes.by_parameter(function, key)
            for key in (attributes.CONSTANTS, attributes.REGIONS, attributes.LIVE_OUT)
        )
        parameters = []
        for index, variable in enumerate(function.params):
            shape, dtype = self._scope.shape_and_type(variable)
            region: Any = regions.get(index)
            if index in tensors:
                buffer = self._constant(variable.name, shape, dtype, tensors[index], region)
            else:
                edges: Any = live_out.get(index)
                spans = None if edges is None else tuple(zip(map(int, edges[::2]), map(int, edges[1::2]), strict=False))
                buffer = Buffer(
                    variable.name, Space.CALLER, shape, dtype, None if region is None else int(region), spans
                )
                parameters.append(buffer)
            self._scope.declare(variable, Address(buffer, 0))
        body = function.body
        for statement in track(body.seq if isinstance(body, tirx.SeqStmt) else [body], "reading TIR"):
            self._run(statement)
        if self._chain:
            raise InputError("its last call writes to a link, which nothing reads", "end the chain in memory")
        keys = attributes.POOL, attributes.STORED_BYTES, attributes.ANY_FORM
        pool, stored_bytes, any_form = (self._scope.number(function.attrs.get(key, 0), key) for key in keys)
        details = weight_orders(function), pool, host_steps(function), stored_bytes, not any_form
        program = Program(name, self._accelerator, tuple(parameters), tuple(self._operations), *details)
        return as_it_was_meant(program, function.attrs)

    def _constant(self, name: str, shape: tuple[int, ...], dtype: str, tensor: Any, region: Any) -> Buffer:
        if not isinstance(tensor, tvm.runtime.Tensor):
            raise InputError(f"the constant of {name!r} must be a tvm.runtime.Tensor")
        if tensor.__chandle__() not in self._constants:
            values = tensor.numpy()
            own_region = None if region is None else CONSTANT_REGION
            buffer = Buffer(name, Space.CONSTANT, values.shape, str(values.dtype), own_region, values=values)
            self._constants[tensor.__chandle__()] = buffer
        buffer = self._constants[tensor.__chandle__()]
        if math.prod(buffer.shape) != math.prod(shape) or buffer.element_bytes != np.dtype(dtype).itemsize:
            raise InputError(
                f"parameter {name!r} is {dtype} {shape}, but its constant is {buffer.dtype} {buffer.shape}"
            )
        return buffer

    def _run(self, statement: Any) -> None:
        scope = self._scope
        self._statements += 1
        if self._statements > MAX_STATEMENTS:
            raise InputError(f"unrolled, the function has over {MAX_STATEMENTS:,} statements", "split it")
        match statement:
            case tirx.Evaluate():
                self._evaluate(statement.value)
            case tirx.SeqStmt():
                for child in statement.seq:
                    self._run(child)
            case tirx.AllocBuffer():
                scope.allocate(statement.buffer)
            case tirx.DeclBuffer():
                scope.declare(statement.buffer, scope.pointer(statement.data))
            case tirx.Bind():
                scope.bind(statement.var, statement.value)
            case tirx.BufferStore() if scope.is_scalar_allocation(statement.buffer):
                scope.bind(statement.buffer, statement.value)
            case tirx.AttrStmt():
                self._run(statement.body)
            case tirx.For():
                self._unroll(statement)
            case tirx.IfThenElse():
                taken = (
                    statement.then_case if scope.integer(statement.condition, "a condition") else statement.else_case
                )
                if taken is not None:
                    self._run(taken)
            case _:
                raise InputError(f"the NPU cannot run a {type(statement).__name__}", "move it to a function of its own")

    def _unroll(self, loop: tirx.For) -> None:
        first, extent = (
            self._scope.integer(loop.min, "a loop's start"),
            self._scope.integer(loop.extent, "a loop's extent"),
        )
        step = 1 if loop.step is None else self._scope.integer(loop.step, "a loop's step")
        if step < 1:
            raise InputError(f"a loop's step must be positive, not {step}")
        if first == 0 and step == 1 and extent >= FEWEST_TIMES and self._read_as_loop(loop, extent):
            return
        for value in range(first, first + extent, step):
            self._scope.bind_index(loop.loop_var, value)
            self._run(loop.body)

    def _read_as_loop(self, loop: tirx.For, times: int) -> bool:
        """Takes a loop of one call in which only feature maps move, as in `x[i * 64 + 16]`, without unrolling it."""
        call = loop.body.value if isinstance(loop.body, tirx.Evaluate) else None
        if call is None or (name := _extern_name(call)) not in CALLS or times > limits.OPERATIONS.most:
            return False
        arguments = self._scope.moving_arguments(call.args[1:], loop.loop_var, times)
        if arguments is None or (run := loop_of(name, arguments, times)) is None:
            return False
        self._add(name, arguments, run)
        return True

    def _evaluate(self, expression: Any) -> None:
        if isinstance(expression, tirx.IntImm):
            return
        name = _extern_name(expression)
        if name not in CALLS:
            raise InputError(f"{name or 'an expression'} is no call of the dialect, which has {', '.join(CALLS)}")
        self._add(name, self._scope.arguments(expression.args[1:]))

    def _add(self, name: str, arguments: tuple[Argument, ...], loop: Loop | None = None) -> None:
        with located(f"call {self._calls_read} ({name})"):
            self._chain.append(operation := without_unread_operands(self._calls.operation(name, arguments)))
            if isinstance(operation, Kernel) and operation.engine and goes_on(operation):
                return
            if len(self._chain) > 1 and not isinstance(operation, Kernel):
                raise InputError("a copy cannot stand in the middle of a chain", "put it before the chain's first call")
            operation, self._chain = chained(self._chain), []
            self._accelerator.family.check_operation(operation, self._accelerator)
        for each in looped(operation, loop) if loop and isinstance(operation, Kernel) else [operation]:
            if each is not operation:
                with located(f"call {self._calls_read} ({name})"):
                    self._accelerator.family.check_operation(each, self._accelerator)
            self._operations.append(each)
            self._calls_read += times_of(each)

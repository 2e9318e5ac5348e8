"""`Program` to TIR: a sequence of calls and loops, whose integers are all int32."""

from collections.abc import Sequence
from typing import Any

import tvm
from tvm import ir, tirx

from npu_encode.npu.loops import times_of
from npu_encode.npu.memory import TABLES, Buffer, Space
from npu_encode.npu.program import Program
from npu_encode.progress import track
from npu_encode.tir import attributes
from npu_encode.tir.dialect import CallWriter
from npu_encode.tir.host import HOST_STEPS, host_attribute
from npu_encode.tir.operands import Argument, Load
from npu_encode.tir.origin import WEIGHT_ORDERS


def to_module(programs: Sequence[Program], like: tvm.IRModule | None = None) -> tvm.IRModule:
    """A function for each program. From `like` come the other functions, and attributes that are not ours."""
    module = tvm.IRModule() if like is None else like.clone()
    tensors: dict[Buffer, Any] = {}
    for program in programs:
        inherited = {"global_symbol": program.name} if like is None else dict(like[program.name].attrs.items())
        module[program.name] = _FunctionWriter(program, tensors).function(inherited)
    return module


def module_text(module: tvm.IRModule) -> str:
    """TVMScript for reading. Constants are left out; `module.script(show_meta=True)` has them."""
    return str(module.script())


class _Shared(dict[Argument, Any]):
    """One TIR expression for each distinct argument."""

    def __init__(self, bytes_of: dict[Buffer, Any]) -> None:
        self._bytes_of = bytes_of

    def __missing__(self, argument: Argument) -> Any:
        if isinstance(argument, Load):
            buffer, offset = argument.address
            expression = tirx.BufferLoad(self._bytes_of[buffer], [tirx.IntImm("int32", offset)])
        elif isinstance(argument, str):
            expression = ir.StringImm(argument)
        elif isinstance(argument, float):
            expression = tirx.FloatImm("float32", argument)
        else:
            expression = tirx.IntImm("int32", int(argument))
        self[argument] = expression
        return expression


class _FunctionWriter:
    def __init__(self, program: Program, tensors: dict[Buffer, Any]) -> None:
        self._program, self._tensors = program, tensors
        self._bytes_of: dict[Buffer, Any] = {}
        self._declarations: list[Any] = []
        self._counter: Any = None  # of the loop that is being written
        # Shared immediates keep a module of 66,000 calls small. Floats are apart because 1.0 == 1.
        self._expressions, self._floats = _Shared(self._bytes_of), _Shared(self._bytes_of)

    def function(self, inherited: dict[str, Any]) -> tirx.PrimFunc:
        buffers = self._program.buffers()
        parameters = [*self._program.parameters, *(buffer for buffer in buffers if buffer.space is Space.CONSTANT)]
        variables = [self._declare(buffer) for buffer in parameters]
        for buffer in buffers:
            if buffer not in self._bytes_of:
                self._declare(buffer)
        prototype = tirx.call_extern("handle", "")
        extern, handle, calls = prototype.op, prototype.ty, CallWriter(self._convert)
        statements = self._declarations
        whole = track(self._program.operations, "writing TIR")
        for operation in (each for own in whole for each in (own, *getattr(own, "chain", ()))):
            if (times := times_of(operation)) > 1:
                self._counter = tirx.Var("i", "int32")
            call = tirx.Evaluate(ir.Call(extern, calls.arguments(operation), ret_ty=handle))
            marks = {attributes.RUN: 1}
            statements.append(
                tirx.For(self._counter, 0, times, tirx.ForKind.SERIAL, call, annotations=marks) if times > 1 else call
            )
        body = tirx.SeqStmt(statements) if len(statements) > 1 else [*statements, tirx.Evaluate(0)][0]
        own = self._attributes(parameters)
        kept = {key: value for key, value in (inherited | own).items() if key not in own or value}
        # Without `s_tir`, the parser gives buffers a default layout, and the text would not read back equal.
        return tirx.PrimFunc(variables, body).with_attr({**kept, "s_tir": True})

    def _declare(self, buffer: Buffer) -> Any:
        scope = attributes.TABLE_SCOPE if buffer is TABLES else "global"
        variable = tirx.decl_buffer(buffer.shape, buffer.dtype, buffer.name, scope=scope, layout=None)
        if buffer.space in (Space.ALLOCATION, Space.TABLES):
            self._declarations.append(tirx.AllocBuffer(variable))
        self._bytes_of[buffer] = variable
        if len(buffer.shape) != 1 or buffer.element_bytes != 1:
            alias = tirx.decl_buffer((buffer.size_bytes,), "uint8", f"{buffer.name}_bytes", layout=None)
            self._declarations.append(tirx.DeclBuffer(alias, data=variable.data))
            self._bytes_of[buffer] = alias
        return variable

    def _attributes(self, parameters: list[Buffer]) -> dict[str, Any]:
        constants, regions, live_out = {}, {}, {}
        for index, buffer in enumerate(parameters):
            if buffer.values is not None:
                if buffer not in self._tensors:
                    self._tensors[buffer] = tvm.runtime.tensor(buffer.values)
                constants[str(index)] = self._tensors[buffer]
            if buffer.region is not None:
                regions[str(index)] = buffer.region
            if buffer.live_out is not None:
                live_out[str(index)] = [edge for span in buffer.live_out for edge in span]
        program = self._program
        return {
            attributes.ACCELERATOR: program.accelerator.name,
            attributes.CONSTANTS: constants,
            attributes.REGIONS: regions,
            attributes.LIVE_OUT: live_out,
            WEIGHT_ORDERS: {digest: list(numbers) for digest, numbers in program.weight_orders.items()},
            attributes.POOL: program.pool,
            HOST_STEPS: host_attribute(program.host_steps),
            attributes.STORED_BYTES: program.stored_bytes,
            attributes.ANY_FORM: int(not program.needs_precedent),
        }

    def _convert(self, arguments: Sequence[Argument]) -> list[Any]:
        floats, others = self._floats, self._expressions
        return [
            floats[each]
            if type(each) is float
            else self._moving(each)
            if type(each) is Load and each.step
            else others[each]
            for each in arguments
        ]

    def _moving(self, load: Load) -> Any:
        step, start = (tirx.IntImm("int32", number) for number in (load.step, load.address.offset))
        return tirx.BufferLoad(self._bytes_of[load.address.buffer], [tirx.Add(tirx.Mul(self._counter, step), start)])

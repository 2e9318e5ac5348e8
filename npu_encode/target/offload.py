"""The Relax pass that compiles partitions for the NPU, and puts calls to them in their place."""

import math
import warnings
from typing import Any, NamedTuple

import numpy as np
import tvm
from tvm import ir, relax

from npu_encode.api.built import BuiltModel
from npu_encode.api.compile import compile as compile_model
from npu_encode.arguments import checked
from npu_encode.containers.detect import open_model
from npu_encode.errors import InputError, NothingOffloadedError
from npu_encode.frontend.graph import Graph, dtype_of, operator_name, shape_of
from npu_encode.frontend.partition import Division, Stage
from npu_encode.frontend.writer import ModelWriter, Port
from npu_encode.npu.accelerators import accelerator_named
from npu_encode.report.results import Compilation, CpuOperator
from npu_encode.target.registration import OFFLOADED, RUN_FUNCTION, register
from npu_encode.target.report import (
    REPORT_FUNCTION,
    CpuFallbackWarning,
    Partitioning,
    bytes_constant,
    report_function,
)


@checked
def OffloadToEthosU(accelerator: str, **options: Any) -> tvm.transform.Pass:  # noqa: N802
    """What the Ethos-U targets run before TVM's default pipeline. `options` are those of `npu_encode.compile`.

    It warns with `CpuFallbackWarning` of operators that stay on the CPU, and raises `InputError` if all would.
    """
    name = accelerator_named(accelerator).name
    register()  # in case TVM's autoloading is switched off

    def run(module: tvm.IRModule, _context: tvm.transform.PassContext) -> tvm.IRModule:
        if (done := (module.attrs or {}).get(OFFLOADED)) is None:
            return _Offloader({**options, "accelerator_config": name}).module(module).with_attr(OFFLOADED, name)
        if done != name:
            raise InputError(f"the module is partitioned for {done} already", f"use that target, not {name}")
        return module

    return tvm.transform.module_pass(run, opt_level=0, name="OffloadToEthosU")


class _Program(NamedTuple):
    model: BuiltModel
    inputs: list[ir.Var]
    outputs: list[ir.Var]


class _Offloader:
    def __init__(self, options: dict[str, Any]) -> None:
        self._options = options
        self._compiled: dict[bytes, Compilation] = {}
        self._programs: list[BuiltModel] = []
        self._cpu_operators: list[CpuOperator] = []

    def module(self, module: tvm.IRModule) -> tvm.IRModule:
        tidy = [relax.transform.ConvertToDataflow(min_size=1), relax.transform.CanonicalizeBindings()]
        for each in tidy:
            module = each(module)
        result = module.clone()
        for variable, function in sorted(module.functions.items(), key=lambda item: item[0].name_hint):
            if isinstance(function, relax.Function):
                body = self._sequence(function.body)
                result[variable] = relax.Function(
                    function.params, body, function.ret_ty, function.is_pure, function.attrs
                )
        report = Partitioning(tuple(self._programs), tuple(self._cpu_operators))
        if not report.programs:
            first = next((f" ({each.kind}: {each.reason})" for each in report.cpu_operators), "")
            raise InputError(
                f"no operator of the module can run on the NPU{first}", "quantise it, or use the target llvm"
            )
        if report.cpu_operators:
            warnings.warn(str(report), CpuFallbackWarning, stacklevel=1)
        result[REPORT_FUNCTION] = report_function(report)
        return relax.transform.Normalize()(result)

    def _sequence(self, sequence: relax.SeqExpr) -> relax.SeqExpr:
        blocks = [
            self._dataflow(Graph(block.bindings))
            if isinstance(block, relax.DataflowBlock)
            else relax.BindingBlock([self._with_effects(binding) for binding in block.bindings])
            for block in sequence.blocks
        ]
        return relax.SeqExpr(blocks, sequence.body)

    def _with_effects(self, binding: Any) -> Any:
        """A binding outside any dataflow block."""
        value = binding.value
        if isinstance(value, relax.If) and isinstance(binding, relax.VarBinding):
            branches = self._sequence(value.true_branch), self._sequence(value.false_branch)
            return relax.VarBinding(binding.var, relax.If(value.cond, *branches))
        if kind := operator_name(value):
            self._cpu_operators.append(CpuOperator(kind, str(binding.var.name), "it may have side effects"))
        return binding

    def _dataflow(self, graph: Graph) -> relax.DataflowBlock:
        # Only Vela knows all that it takes. What it refuses goes to the CPU, and the block is divided again.
        refused: dict[ir.Var, str] = {}
        while True:
            division, known = Division(graph, refused), len(refused)
            programs = [self._program(stage, division, refused) for stage in division.stages]
            if len(refused) == known:
                break
        self._cpu_operators += division.cpu_operators()
        bindings, inputs = [], {each for program in programs if program for each in program.inputs}
        for stage, program in zip(division.stages, programs, strict=True):
            bindings += [_rounded_as_tflite(each) if each.var in inputs else each for each in stage.bindings]
            if program:
                self._programs.append(program.model)
                bindings += _call(program)
        return relax.DataflowBlock(bindings)

    def _program(self, stage: Stage, division: Division, refused: dict[ir.Var, str]) -> _Program | None:
        """None if the stage has no layers, or has some that must stay on the CPU. Those are added to `refused`."""
        results = [layer.output for layer in stage.layers]
        if all(layer.kind in ("RESHAPE", "TRANSPOSE", "SLICE") for layer in stage.layers):
            refused |= dict.fromkeys(results, "a new shape between CPU operators is not worth a program")
            return None
        writer = ModelWriter(stage.layers, division.quantisations)
        source = writer.model(list(map(Port, stage.inputs)), list(map(Port, stage.outputs)))
        try:
            if source not in self._compiled:
                self._compiled[source] = compile_model(source, **self._options)
        except NothingOffloadedError as error:
            refused |= dict.fromkeys(results, f"Vela refuses it: {error.reason}")
            return None
        compilation = self._compiled[source]
        for operator in compilation.cpu_operators:
            owner = writer.variables.get(operator.output)
            is_layer = any(result.same_as(owner) for result in results)  # and no change of an input's layout
            refused |= dict.fromkeys([owner] if is_layer else results, f"Vela refuses it: {operator.reason}")
        if compilation.cpu_operators:
            return None
        model = open_model(compilation.data)
        inputs, outputs = ([writer.variables[info.name] for info in side] for side in (model.inputs, model.outputs))
        return _Program(BuiltModel(compilation.data), inputs, outputs)


def _rounded_as_tflite(binding: Any) -> Any:
    """Relax quantises a float that lies halfway to the even step. Firmware takes the step away from zero."""
    call, op = binding.value, relax.op
    if (
        operator_name(call) != "quantize"
        or dtype_of(call.args[0]) != "float32"
        or math.prod(shape_of(call.args[1])) > 1
    ):
        return binding
    real, scale, zero_point = call.args
    steps = op.divide(real, op.reshape(scale, ()))
    is_halfway = op.equal(op.abs(op.subtract(steps, op.trunc(steps))), relax.const(0.5, "float32"))
    moved = op.where(is_halfway, op.add(op.trunc(steps), op.sign(steps)), steps)
    one = relax.const(np.ones(shape_of(scale), np.float32))
    return relax.VarBinding(binding.var, op.quantize(moved, one, zero_point, call.attrs.axis, call.attrs.out_dtype))


def _call(program: _Program) -> list[relax.VarBinding]:
    """The model is an argument, so the executable holds all that it needs."""
    arguments = relax.Tuple([bytes_constant(program.model.data), *program.inputs])
    types = [variable.ty for variable in program.outputs]
    call = relax.call_dps_packed(RUN_FUNCTION, arguments, types)
    if len(types) == 1:
        return [relax.VarBinding(program.outputs[0], call)]
    results = relax.DataflowVar("npu_results", relax.TupleType(types))
    items = [relax.VarBinding(variable, relax.TupleGetItem(results, n)) for n, variable in enumerate(program.outputs)]
    return [relax.VarBinding(results, call), *items]

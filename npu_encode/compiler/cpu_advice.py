"""What the user is told about each operator that stays on the CPU."""

from collections.abc import Iterator
from dataclasses import replace

from npu_encode.compiler.baselines import Baseline
from npu_encode.compiler.offloading import Survey
from npu_encode.containers.container import Container
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.containers.tflite.ports import float_conversions
from npu_encode.containers.tflite.schema import schema
from npu_encode.cycles.cpu import operator_cycles
from npu_encode.errors import CheckError
from npu_encode.report.results import CpuOperator, Inspection
from npu_encode.source.builds import FASTER_ON_THE_CPU

_BY_KINDS = {
    "ASSIGN_VARIABLE CALL_ONCE READ_VARIABLE VAR_HANDLE": "pass the state in and out as inputs and outputs",
    "IF WHILE": "unroll it, or decide it in the firmware",
    "GATHER GATHER_ND": "make its indices constant, or look the values up in the firmware",
    "DIV FLOOR_DIV": "multiply by a constant instead, or divide in the firmware",
    "L2_NORMALIZATION": "normalise in the firmware, or drop it where only the direction counts",
    "RESIZE_BILINEAR": "resize by 2, 4, 8 or 16, or by the nearest neighbour",
    "SVDF": "use a FULLY_CONNECTED and a depthwise layer",
    "QUANTIZE DEQUANTIZE CAST": "quantise the whole model, with no fallback to floats",
}
_SHOWN, _NOTABLE_SHARE = 4, 0.05


def advised_operators(baseline: Baseline, survey: Survey) -> tuple[CpuOperator, ...]:
    """Returns the baseline's operators on the CPU, each with its estimate and with what would move it."""
    model, found = baseline.container, []
    ports = {each.operator for each in float_conversions(model)} if isinstance(model, TfliteModel) else set()
    for given, operator, cycles in zip(
        model.cpu_operators, baseline.cpu_operators, operator_cycles(model), strict=True
    ):
        if given in ports:
            advice = "give --integer-ports, and convert in the firmware"
        elif not baseline.from_source:
            advice = "compile its source, where it may be lowered"
        elif operator.reason == FASTER_ON_THE_CPU or (given in survey.obstacles and not survey.obstacles[given]):
            advice = "give --require-npu, or larger budgets if its form on the NPU only lacks SRAM or flash"
        else:
            obstacle = survey.obstacles.get(given)
            advice = f"{obstacle}, so {_change(operator)}" if obstacle else _change(operator)
        found.append(replace(operator, cycles=cycles, advice=advice))
    return tuple(found)


def _change(operator: CpuOperator) -> str:
    if not hasattr(schema.BuiltinOperator, operator.kind):
        return "export the model without it, and do its work in the firmware"
    if "float" in (operator.reason or "").lower():
        return "quantise it, or do its work in the firmware"
    known = (advice for kinds, advice in _BY_KINDS.items() if operator.kind in kinds.split())
    return next(known, "give it int8 tensors and a shape that Vela takes, or do its work in the firmware")


def require_npu(operators: tuple[CpuOperator, ...]) -> None:
    if not operators:
        return
    firsts = list({each.kind: each for each in reversed(operators)}.values())[::-1]
    named = [f"{each.kind} {each.output!r}" + f" ({each.reason})" * bool(each.reason) for each in firsts[:_SHOWN]]
    raise CheckError(
        f"--require-npu: {len(operators)} operator(s) stay on the CPU, such as {', '.join(named)}",
        "; ".join(f"for {each.kind}, {each.advice}" for each in firsts[:_SHOWN]),
    )


def port_notices(result: Container, figures: Inspection, is_asked: bool, has_changed: bool) -> Iterator[str]:
    """Says how the firmware converts what `--integer-ports` has changed, or offers that flag."""
    if has_changed:
        for role, ports in (("input", result.inputs), ("output", result.outputs)):
            for number, port in (each for each in enumerate(ports) if each[1].scale):
                yield (
                    f"{role} {number} {port.name!r} is {port.dtype.name} with the scale {port.scale:.9g} and the zero "
                    f"point {port.zero_point}: real = scale * (value - zero point)"
                )
    elif is_asked:
        yield "no input or output is only converted from or to floats, so --integer-ports changed nothing"
    elif isinstance(result, TfliteModel) and (conversions := {each.operator for each in float_conversions(result)}):
        pairs = zip(result.cpu_operators, operator_cycles(result), strict=True)
        share = sum(cycles or 0 for each, cycles in pairs if each in conversions) / (
            figures.cycles + figures.cpu_cycles
        )
        if share > _NOTABLE_SHARE:
            yield f"converting floats takes about {share:.0%} of an inference (estimated); --integer-ports drops that"

"""The result of a run, and how it reads."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from npu_encode.report.text import notes, printable, table

if TYPE_CHECKING:
    import numpy as np

    from npu_encode.cycles.counters import Counters

BACKENDS = ("sim", "fvp", "emulator")
DEFAULT_TIME_LIMIT_SECONDS = 600

_CLASSES_SHOWN, _VALUES_SHOWN = 5, 16


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    values: "np.ndarray"
    scale: float  # 0 if the tensor is not quantised
    zero_point: int

    def to_dict(self) -> dict[str, Any]:
        values = self.values.ravel().tolist()
        finite = (
            [value if math.isfinite(value) else None for value in values] if self.values.dtype.kind == "f" else values
        )
        described = {"name": self.name, "shape": list(self.values.shape), "dtype": str(self.values.dtype)}
        return {**described, "scale": self.scale, "zero_point": self.zero_point, "values": finite}


@dataclass(frozen=True)
class Run:
    outputs: tuple[Tensor, ...]
    backend: str
    notices: tuple[str, ...] = ()
    counters: "Counters | None" = None  # summed over the NPU's runs; None for a source model
    cycles_label: str | None = None  # "measured" on the FVP, and "modelled" elsewhere
    uart: str | None = None  # what a user's own firmware printed
    samples: int | None = None  # of a data set; each output then has a leading axis of them

    @property
    def cycles(self) -> int | None:
        """The NPU's active cycles. CPU operators are not counted."""
        return self.counters.active_cycles if self.counters else None

    def to_dict(self) -> dict[str, Any]:
        return {
            "backend": self.backend,
            "outputs": [each.to_dict() for each in self.outputs],
            "cycles": self.cycles,
            "cycles_label": self.cycles_label,
            "counters": self.counters._asdict() if self.counters else None,
            "uart": self.uart,
            "samples": self.samples,
            "notices": list(self.notices),
        }


def uart_text(uart: str | None) -> Iterator[str]:
    return (printable(line.expandtabs()) for line in (uart or "").splitlines())


def run_text(result: Run) -> Iterator[str]:
    yield from uart_text(result.uart)
    for number, output in enumerate(result.outputs):
        yield printable(f"output {number} {output.name!r}: {output.values.dtype} {list(output.values.shape)}")
        yield from _values(output) if result.samples is None else _over_samples(output)
    if result.counters:
        yield from _counters(result.counters, result.cycles_label)
    yield from notes(result.notices)


def _counters(counters: "Counters", label: str | None) -> Iterator[str]:
    yield f"NPU active cycles ({label}): {counters.active_cycles:,}"
    yield from table(
        [
            (f"beats ({label})", "read", "written"),
            ("AXI0", counters.axi0_read_beats, counters.axi0_write_beats),
            ("AXI1", counters.axi1_read_beats, counters.axi1_write_beats),
        ]
    )


def _over_samples(output: Tensor) -> Iterator[str]:
    rows = output.values.reshape(len(output.values), -1)
    if rows.shape[1] > 1 and rows.shape[1] in output.values.shape[1:]:
        counts = Counter(rows.argmax(1).tolist()).most_common(_VALUES_SHOWN)
        yield from table([("top class", "samples"), *sorted(counts)], left=())
    elif rows.size:
        yield f"  {len(rows):,} samples, with values from {rows.min()} to {rows.max()}"


def _values(output: Tensor) -> Iterator[str]:
    flat = output.values.ravel()
    if flat.size > 1 and flat.size in output.values.shape and flat.dtype.kind != "b":
        top = (-flat.astype(float)).argsort(kind="stable")[:_CLASSES_SHOWN].tolist()
        real = [f"{(float(flat[n]) - output.zero_point) * output.scale:.4g}" if output.scale else "" for n in top]
        yield from table(
            [("top class", "value", "real" if output.scale else ""), *zip(top, flat[top], real, strict=True)], left=()
        )
    elif flat.size:
        more = f" ... (from {flat.min()} to {flat.max()})" if flat.size > _VALUES_SHOWN else ""
        yield "  " + " ".join(map(str, flat[:_VALUES_SHOWN])) + more

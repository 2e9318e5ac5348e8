"""What the public functions return. Bytes are counted from the file; cycles and beats are modelled."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

_LABELS = {"cycles_label": "modelled", "cpu_cycles_label": "estimated"}


@dataclass(frozen=True)
class CpuOperator:
    kind: str
    output: str
    reason: str | None = None  # known only where we ran Vela ourselves
    cycles: int | None = None  # estimated; None where nothing is known, as for a custom operator
    advice: str | None = None  # what would take it off the CPU


@dataclass(frozen=True)
class Constant:
    kind: str
    offset: int
    size_bytes: int
    readers: tuple[int, ...]  # the NPU operator's operations, counted from 0
    flash_read_bytes: int


class OperationCost(NamedTuple):
    """Modelled. Operations overlap, so each is charged the time by which it ends after those before it."""

    kind: str
    cycles: int
    bound: str  # the unit or channel that is busy with it for longest
    axi0_read_beats: int
    axi0_write_beats: int
    axi1_read_beats: int
    axi1_write_beats: int


@dataclass(frozen=True)
class NpuOperator:
    name: str
    command_bytes: int
    operations: dict[str, int]  # how many of each kind
    constants: tuple[Constant, ...]
    costs: tuple[OperationCost, ...] = field(repr=False)


@dataclass(frozen=True)
class LayerCost:
    """All operations of one layer. Cycles and times are modelled."""

    name: str
    operations: int
    cycles: int
    share: float  # of all cycles
    milliseconds: float
    flash_bytes: int  # of the weights, scales and tables that it is the first to read
    bound: str  # "MACs" or "memory"
    busiest: str  # the unit or channel that decides that


@dataclass(frozen=True)
class Pool:
    """Memory that ExecuTorch's runner must be given, under the name that it has there."""

    name: str
    size_bytes: int
    is_sram: bool  # whether it counts as SRAM


@dataclass(frozen=True)
class MethodCost:
    """One run of a method of an ExecuTorch program."""

    name: str
    cycles: int  # modelled
    flash_read_bytes: int
    planned_bytes: int  # for its own tensors
    state_bytes: int  # of those, that one inference leaves for the next
    scratch_bytes: int  # for its largest delegate
    npu_operators: tuple[str, ...]  # their names
    layers: tuple[LayerCost, ...] = ()  # as in an `Inspection`


@dataclass(frozen=True)
class Inspection:
    format: str
    accelerator: str
    file_bytes: int
    bytes_by_kind: dict[str, int]  # sums to `file_bytes`
    sram_bytes: int
    arena_bytes: int
    flash_read_bytes: int  # constants fetched in one inference
    cycles: int  # modelled, for one run of each NPU operator
    beats: dict[str, int]  # modelled
    npu_operators: tuple[NpuOperator, ...]
    cpu_operators: tuple[CpuOperator, ...]
    resolver: tuple[str, ...]  # the calls that TFLite Micro's operator resolver needs
    missing_kernels: tuple[str, ...] = ()  # the operators for which TFLite Micro has no kernel
    has_dedicated_sram: bool = False  # whether `sram_bytes` is the driver's fast memory, and not the arena
    memory_system: str = ""  # what the cycles assume
    layers: tuple[LayerCost, ...] = ()  # the costliest first; only if they were asked for
    clock_hertz: float | None = None  # of the layers' times
    notices: tuple[str, ...] = ()
    pools: tuple[Pool, ...] = ()  # of an ExecuTorch program
    methods: tuple[MethodCost, ...] = ()  # likewise; no inference costs the sum of several
    condition: str = ""  # of the preprocessor's, for one of a source's several builds
    state_spans: tuple[tuple[int, int], ...] = ()  # of the arena, which one inference leaves for the next
    resource_variables: int = 0  # how many the interpreter's `MicroResourceVariables` must hold
    resident_bytes: int = 0  # of constants that the first inference copies into the arena, for all later ones
    first_cycles: int | None = None  # of that inference; `cycles` and the reads are then those of a later one
    builds: tuple["Inspection", ...] = ()  # all of a source's; the other fields are then the first one's
    cpu_cycles: int = 0  # estimated, with the hand-overs to the CPU; they are no part of `cycles`
    runtime_arena_bytes: int | None = None  # in which TFLite Micro loads it on a 32-bit CPU
    runtime_arena_is_exact: bool = True  # or else it is a lower bound, since the needs of some kernel are not known

    def to_dict(self) -> dict[str, Any]:
        result = {**asdict(self), **_LABELS, "builds": [each.to_dict() for each in self.builds]}
        for operator in result["npu_operators"]:
            operator["costs"] = [cost._asdict() for cost in operator["costs"]]
        return result


@dataclass(frozen=True)
class MemoryUse:
    in_use: tuple[int, ...]  # bytes of the fast memory during each operation
    peak_layer: str
    peak_holders: tuple[tuple[str, int], ...]  # what the bytes hold then, largest first


@dataclass(frozen=True)
class Gain:
    """What one change saved. A negative number is a cost."""

    change: str
    file_bytes: int
    sram_bytes: int
    cycles: int
    cpu_cycles: int = 0  # estimated


@dataclass(frozen=True)
class OutputScore:
    """How one output of two models compares over a data set. Errors are in the output's own units."""

    name: str
    differing_samples: int
    agreement: float | None  # the share of top classes that are the same; None where the output has no classes
    largest_error: float
    mean_error: float
    relative_error: float | None  # the root mean square of the errors, over the standard deviation of the values
    scale: float  # the real value of one unit; 0 if the output is not quantised


@dataclass(frozen=True)
class LayerChange:
    name: str
    step: float  # how many times coarser its weights are
    bytes_before: int
    bytes_after: int
    share_of_error: float  # estimated


@dataclass(frozen=True)
class CurvePoint:
    file_bytes: int  # estimated, but for the file that was written
    divergence: float


@dataclass(frozen=True)
class Loss:
    """What changing the weights did to the outputs, on inputs that had no part in choosing them."""

    fitting_inputs: int
    held_out_inputs: int
    outputs: tuple[OutputScore, ...]
    divergence: float
    measure: str  # what `divergence` is
    layers: tuple[LayerChange, ...]
    curve: tuple[CurvePoint, ...] = ()  # other budgets; only for a report


@dataclass(frozen=True)
class Provenance:
    """What it takes to make a result again, and to recognise its files."""

    command: str | None = None  # None for a call from Python
    versions: dict[str, str] = field(default_factory=dict)  # by package
    input_sha256: dict[str, str] = field(default_factory=dict)  # by path
    output_sha256: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Compilation:
    """`before` is the input, or Vela's build of it if that was a source model."""

    data: bytes = field(repr=False)
    from_source: bool
    before: Inspection
    after: Inspection
    cpu_operators: tuple[CpuOperator, ...]
    notices: tuple[str, ...] = ()
    vela_log: str = field(default="", repr=False)
    files: tuple[Path, ...] = ()  # those of the model that were written
    gains: tuple[Gain, ...] = ()  # they add up to `rival` less `after`
    _rival: Inspection | None = None
    _debug_database: Callable[[], str] = field(default=str, repr=False, compare=False)
    loss: Loss | None = None  # None unless weights were changed
    changed_model: bytes | None = field(default=None, repr=False)  # the source model with those weights
    builds: tuple["Compilation", ...] = ()  # of a source with several; the other fields are then the first one's
    condition: str = ""  # of the preprocessor's, for one of those
    is_proved: bool = True  # whether the proof covers all the way from `before`
    tested_against: str | None = None  # what the result was run beside
    enough_sram_bytes: int | None = None  # a budget that costs no more cycles than `before` takes, if it is much less
    assumes_memories: bool = False  # whether it is a compiled file whose memories were not given
    provenance: Provenance = field(default_factory=Provenance, compare=False)
    _rival_data: bytes = field(default=b"", repr=False)  # with any faults of Vela's mended
    _trades: tuple[tuple[int, int], ...] = field(default=(), repr=False)  # the bytes and cycles for each flash budget

    @property
    def rival(self) -> Inspection:
        """What it is fair to compare the result with: under an SRAM budget, the better of Vela's two strategies."""
        return self._rival or self.before

    def to_dict(self) -> dict[str, Any]:
        return {
            "outputs": [str(path) for path in self.files],
            "accelerator": self.after.accelerator,
            **_LABELS,
            "from_source": self.from_source,
            "before": _totals(self.before),
            "rival": _totals(self.rival),
            "after": _totals(self.after),
            "runtime_arena_bytes": self.after.runtime_arena_bytes,
            "memory_system": self.after.memory_system,
            "provenance": asdict(self.provenance),
            "enough_sram_bytes": self.enough_sram_bytes,
            "gains": [asdict(gain) for gain in self.gains],
            "cpu_operators": [asdict(operator) for operator in self.cpu_operators],
            "missing_kernels": list(self.after.missing_kernels),
            "notices": list(self.notices),
            "proved": self.is_proved and not self.loss,
            "tested": self.tested_against is not None,
            "values_changed": self.loss is not None,
            "loss": self.loss and asdict(self.loss),
            "condition": self.condition,
            "builds": [each.to_dict() for each in self.builds],
        }


def _totals(inspection: Inspection) -> dict[str, Any]:
    names = (
        "file_bytes",
        "bytes_by_kind",
        "sram_bytes",
        "arena_bytes",
        "runtime_arena_bytes",
        "runtime_arena_is_exact",
        "flash_read_bytes",
        "cycles",
        "cpu_cycles",
        "first_cycles",
        "resident_bytes",
    )
    return {
        **{name: getattr(inspection, name) for name in names},
        "pools": [asdict(pool) for pool in inspection.pools],
        "methods": [asdict(method) for method in inspection.methods],
    }


@dataclass(frozen=True)
class Difference:
    output: int
    name: str
    trial: str  # which input showed it
    differing: int
    elements: int
    largest_error: float | None  # in the output's own units; None if it is no number
    part: str = ""  # such as a method, in files that have several


@dataclass(frozen=True)
class Verification:
    inputs_tried: int
    differences: tuple[Difference, ...]
    first_differing_kernel: str | None = None  # only for two compiled models with the same kernels
    notices: tuple[str, ...] = ()
    mismatches: tuple[str, ...] = ()  # what the files state differently, such as an output's scale
    first_differing_layer: str | None = None  # the name of its output, where one model is a source model
    scores: tuple[OutputScore, ...] = ()  # only on a data set
    accuracy: tuple[float, float] | None = None  # of each model, only with labels
    compared: tuple[str, ...] = ()  # the parts that were run, unless that is simply the model
    uncompared: tuple[str, ...] = ()  # a sentence on each part that could not be compared

    @property
    def equal(self) -> bool:
        """Whether all that was asked for has been compared, and found the same."""
        return not self.differences and not self.mismatches and not self.uncompared

    def __bool__(self) -> bool:
        return self.equal

    def to_dict(self) -> dict[str, Any]:
        return {"equal": self.equal, **asdict(self)}

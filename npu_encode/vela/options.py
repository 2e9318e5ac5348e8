"""Vela's flags, under Vela's own names."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

STRATEGIES = ("Size", "Performance")
VELA_KEYWORDS = ("accelerator_config", "system_config", "memory_mode", "optimise", "arena_cache_size")
# The flags that are passed on without being looked at, and whether each takes a value.
PASSED_ON = {
    "--tensor-allocator": True,
    "--max-block-dependency": True,
    "--cpu-tensor-alignment": True,
    "--recursion-limit": True,
    "--hillclimb-max-iterations": True,
    "--ignore-ops": True,
    "--cop-format": True,
    "--experimental-softmax-int16-neg-exp-range": True,
    **dict.fromkeys(
        "--separate-io-regions --force-symmetric-int-weights --debug-force-legacy-core --debug-force-regor "
        "--disable-chaining --disable-fwd --disable-cascading --disable-buffering --disable-ifm-reuse "
        "--show-cpu-operations --show-subgraph-io-summary --timing".split(),
        False,
    ),
    **{
        f"--verbose-{topic}": False
        for topic in "all config graph quantization packing tensor-purpose tensor-format schedule allocation operators "
        "high-level-command-stream register-command-stream weights cycle-estimate performance progress".split()
    },
}
_FIRST_FORMAT = "--cop-format=COP1"  # the one whose header we can write, where Vela makes no NPU operator
_OLD_CORE = "--debug-force-legacy-core"


@dataclass(frozen=True)
class VelaOptions:
    accelerator_config: str | None = None
    config: Sequence[str] = ()
    system_config: str | None = None
    memory_mode: str | None = None
    optimise: str | None = None
    arena_cache_size: int | None = None
    extra: Sequence[str] = ()

    def flags(self) -> list[str]:
        """All but `--config`, whose files the caller provides."""
        given = [
            f"--{name.replace('_', '-')}={value}"
            for name in VELA_KEYWORDS
            if (value := getattr(self, name)) is not None
        ]
        return [*given, *self.extra]

    def extra_value(self, flag: str) -> str | None:
        words = [part for word in self.extra for part in word.split("=", 1)]
        return dict(pairwise(words)).get(flag)  # the last one counts, as for Vela

    @property
    def wants_log(self) -> bool:
        return any(word.startswith(("--verbose-", "--show-", "--timing")) for word in self.extra)

    @property
    def uses_old_core(self) -> bool:
        return _OLD_CORE in self.extra

    @property
    def is_for_u85(self) -> bool:
        return "u85" in (self.accelerator_config or "")

    @property
    def writes_raw(self) -> bool:
        return self.extra_value("--output-format") == "raw"

    @property
    def allows_routines(self) -> bool:
        """Whether kernels of our own can join the build, which needs all of its tensors in one arena."""
        return not self.writes_raw and "--separate-io-regions" not in self.extra

    def for_tflite(self) -> "VelaOptions":
        return replace(self, extra=[*self.extra, "--output-format=tflite"])

    def for_pricing(self) -> "VelaOptions":
        """For some layers that are built by themselves, as they would be in the whole model."""
        return replace(self, extra=[*self.extra, _FIRST_FORMAT]) if self.allows_routines else self

    def for_pieces(self) -> "VelaOptions":
        """For a model that is built only to be checked. Its tensors all live at once, so packing gains nothing."""
        kept = [word for word in self.extra if word != "--separate-io-regions"]
        return replace(self, extra=[*kept, "--output-format=tflite", "--tensor-allocator=LinearAlloc", _FIRST_FORMAT])

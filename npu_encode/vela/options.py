"""Vela's flags, under Vela's own names."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

STRATEGIES = ("Size", "Performance")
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
_OLD_CORE, _NEW_CORE = "--debug-force-legacy-core", "--debug-force-regor"
_NEW_CORE_ONLY = ("--ignore-ops", "--separate-io-regions", "--experimental-softmax-int16-neg-exp-range")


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
        names = ("accelerator_config", "system_config", "memory_mode", "optimise", "arena_cache_size")
        given = [f"--{name.replace('_', '-')}={value}" for name in names if (value := getattr(self, name)) is not None]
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
    def suit_both_cores(self) -> bool:
        """Whether both of Vela's cores obey all the flags."""
        is_plain = self.extra_value("--cop-format") in (None, "COP1") and "u85" not in (self.accelerator_config or "")
        return is_plain and not any(word.startswith(_NEW_CORE_ONLY) for word in self.extra)

    def on_other_core(self) -> "VelaOptions":
        others = [word for word in self.extra if word not in (_OLD_CORE, _NEW_CORE)]
        return replace(self, extra=others if self.uses_old_core else [*others, _OLD_CORE])

    @property
    def writes_raw(self) -> bool:
        return self.extra_value("--output-format") == "raw"

    def for_tflite(self) -> "VelaOptions":
        return replace(self, extra=[*self.extra, "--output-format=tflite"])

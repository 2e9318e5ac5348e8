"""Proves what two command streams leave in memory, one call at a time, for every input."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from npu_encode.errors import CheckError
from npu_encode.npu.memory import CONSTANT_REGION
from npu_encode.npu.stream import Stream
from npu_encode.proof.rules import check_rules
from npu_encode.proof.symbols import Machine, WeightPrints, addresses_in, initial_symbols


@dataclass(frozen=True)
class Effect:
    """What the two streams leave in the caller's memory. Each dictionary has an array of bytes for each region."""

    differs: dict[int, np.ndarray]
    consumed: dict[int, np.ndarray]  # whether a kernel reads the value that the caller left there
    _final: dict[int, np.ndarray]  # after the old stream

    def overwritten(self, region: int) -> np.ndarray:
        """Marks the bytes that the old stream changes."""
        return self._final[region] != initial_symbols(region, len(self._final[region]))

    def spoiled_after(self, spoiled: Mapping[int, np.ndarray]) -> dict[int, np.ndarray]:
        """Marks the bytes that differ afterwards, given those that differed before."""
        found = {region: differs.copy() for region, differs in self.differs.items()}
        for region, final in self._final.items():
            for source, marks in spoiled.items():
                start = initial_symbols(source, 1)[0]
                is_moved = (final >= start) & (final < start + np.uint64(len(marks)))
                found[region][is_moved] |= marks[addresses_in(final[is_moved], source)]
        return found


def prove_equivalent(before: Stream, after: Stream) -> Effect:
    """Raises `CheckError` unless `after` is safe. `outliving.py` shows whether the differences matter."""
    check_rules(before, after)
    if before.regions.keys() != after.regions.keys():
        raise CheckError("it uses other regions of memory")
    # Both get the larger size, since a region that grew may now cover a tensor that lay beyond it.
    regions = before.regions.keys() - {CONSTANT_REGION}
    sizes, weights = {n: max(each.regions[n].size_bytes for each in (before, after)) for n in regions}, WeightPrints()
    old, new = Machine(sizes, weights), Machine(sizes, weights)
    old.run(before)
    weights.is_strict = True
    new.run(after)
    differs = {region: old.regions[region] != new.regions[region] for region in sizes}
    return Effect(differs, {region: old.consumed[region] | new.consumed[region] for region in sizes}, old.regions)

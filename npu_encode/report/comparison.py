"""How far a program's outputs are from those of its PyTorch module."""

from dataclasses import asdict, dataclass
from typing import Any

from npu_encode.report.results import OutputScore
from npu_encode.report.text import notes, score_rows, table


@dataclass(frozen=True)
class Comparison:
    """Print it for a table. Errors are in steps of an output's quantisation, where it has one."""

    samples: int
    scores: tuple[OutputScore, ...]  # one for each output
    notices: tuple[str, ...] = ()

    @property
    def largest_error(self) -> float:
        return max((each.largest_error for each in self.scores), default=0.0)

    def to_dict(self) -> dict[str, Any]:
        scores = [asdict(each) for each in self.scores]
        return {
            "samples": self.samples,
            "largest_error": self.largest_error,
            "scores": scores,
            "notices": list(self.notices),
        }

    def __str__(self) -> str:
        heading = f"The program against its module, over {self.samples:,} sample(s):"
        return "\n".join([heading, *table(score_rows(self.scores)), *notes(self.notices)])

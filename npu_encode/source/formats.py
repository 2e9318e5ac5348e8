"""What the check needs of a source model, whatever its format."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Protocol

from npu_encode.containers.container import Container
from npu_encode.containers.tflite.lifetimes import Site
from npu_encode.graph.excerpts import Piece
from npu_encode.source.builds import Build, Meanwhile
from npu_encode.source.comparing import Comparison
from npu_encode.source.edits import Edits
from npu_encode.source.lowerings.lowering import Lowering
from npu_encode.vela.options import VelaOptions


class Judge(Protocol):
    """The reference's results for a source model."""

    def run_ahead(self) -> None:
        """Does the work that needs no build."""

    def compare(self, build: Container, labelled: Container, is_brief: bool = False) -> Comparison:
        """`labelled` names the ports of a raw build. A brief comparison takes the fewest trials."""


class Source(ABC):
    """A whole source model, or pieces of one."""

    lowerings: Sequence[Lowering]  # in the order in which they are tried
    model: Any  # its graphs and their layers, which nothing edits

    @abstractmethod
    def build(
        self, options: VelaOptions, edits: Edits, meanwhile: Meanwhile = lambda: None, plain: Build | None = None
    ) -> Build:
        """Raises `InputError` if Vela fails. `plain`, the build without edits, serves if they change nothing."""

    @abstractmethod
    def judge(self) -> Judge: ...

    @abstractmethod
    def pieces(self) -> list[list[Piece]]:
        """Returns the pieces to check, in groups of equal ones, the smallest first."""

    @abstractmethod
    def excerpt(self, pieces: Sequence[Piece]) -> "Source":
        """Returns a model of some pieces side by side. Its outputs are theirs, in order."""

    def prefixes(self, subgraph: int) -> list[Piece]:
        """Returns longer and longer beginnings of a subgraph, up to the whole."""
        layers = self.model.graphs[subgraph].layers
        return [Piece(tuple(layers[: length + 1])) for length in range(len(layers))]

    def on_cpu(self, build: Container) -> set[Site]:
        return set()

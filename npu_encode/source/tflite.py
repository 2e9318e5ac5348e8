"""A TFLite model as a source for the check."""

from collections.abc import Sequence
from functools import cached_property

from npu_encode.containers.container import Container
from npu_encode.containers.tflite.lifetimes import Site
from npu_encode.graph.editing import EditableModel
from npu_encode.graph.excerpts import Excerpt, Piece, excerpt_of
from npu_encode.source.builds import Build, Meanwhile, build_with_vela
from npu_encode.source.edits import Edits
from npu_encode.source.formats import Source
from npu_encode.source.lowerings import LOWERINGS
from npu_encode.source.pieces import pieces_of
from npu_encode.source.reference import Reference, layers_on_cpu
from npu_encode.vela.options import VelaOptions


class TfliteSource(Source):
    lowerings = LOWERINGS

    def __init__(self, excerpt: Excerpt) -> None:
        self._excerpt = excerpt

    @cached_property
    def model(self) -> EditableModel:
        return self._excerpt.editable()

    def build(
        self, options: VelaOptions, edits: Edits, meanwhile: Meanwhile = lambda: None, plain: Build | None = None
    ) -> Build:
        return build_with_vela(self._excerpt, options, edits, meanwhile, plain=plain)

    def judge(self) -> Reference:
        return Reference(self._excerpt)

    def pieces(self) -> list[list[Piece]]:
        return pieces_of(self.model)

    def excerpt(self, pieces: Sequence[Piece]) -> "TfliteSource":
        return TfliteSource(excerpt_of(pieces))

    def on_cpu(self, build: Container) -> set[Site]:
        return layers_on_cpu(self.model, build)

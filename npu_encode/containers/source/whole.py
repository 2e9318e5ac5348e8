"""Source that holds a whole model in one array, as from `xxd -i` or the evaluation kit."""

from collections.abc import Sequence

from npu_encode.containers.source.arrays import CArray
from npu_encode.containers.source.naming import words_of
from npu_encode.containers.source.replacing import Held, replaced
from npu_encode.containers.source.statements import Statements
from npu_encode.containers.source.text import FileEdits, SourceText
from npu_encode.containers.tflite.micro_arena import micro_arena
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.containers.tflite.schema import IDENTIFIER
from npu_encode.errors import InputError


def whole_model(source: SourceText, models: list[CArray]) -> Held:
    if len({model.data for model in models}) > 1:
        candidates = ", ".join(f"{model.name} ({len(model.data):,} bytes)" for model in models[:8])
        raise InputError(
            f"it holds {len(models)} models: {candidates}", "put the one that you mean in a file of its own"
        )

    def edits_for(data: bytes, sources: Sequence[SourceText]) -> list[FileEdits]:
        statements = Statements(sources, {source.path: [model.body for model in models]})
        if data[4:8] == IDENTIFIER:
            _require_room(statements, TfliteModel(models[0].data), TfliteModel(data))
        return [edits for model in models for edits in replaced(statements, source, model, data)]

    return Held(models[0].require_whole(), edits_for)


def _require_room(statements: Statements, old: TfliteModel, new: TfliteModel) -> None:
    """A budget may let the arena outgrow the one that the source declares."""
    needed = arena.size_bytes if (arena := micro_arena(new)) else new.arena_bytes
    for mention in statements.mentions if old.calls and new.arena_bytes > old.arena_bytes else ():
        size = statements.value(mention.expression) or 0
        if old.arena_bytes <= size < needed and any("arena" in words_of(name) for name in mention.names):
            raise InputError(
                f"{mention.place}: the arena has {size:,} bytes, and the new plan needs {needed:,}",
                f"enlarge it by {new.arena_bytes - old.arena_bytes:,} bytes, or lower --sram-budget",
            )

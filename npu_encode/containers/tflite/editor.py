"""Edits the tensors and the operators of a `.tflite` model, and keeps its arena plan in step."""

from typing import Any

import numpy as np

from npu_encode.containers.tflite.builder import new_tensor, operator_code, pack_model
from npu_encode.containers.tflite.model import PLAN, TfliteModel
from npu_encode.containers.tflite.schema import code_kind, indices, schema


def signature_ports(model: Any, number: int) -> list[Any]:
    signatures = [each for each in model.signatureDefs or () if each.subgraphIndex == number]
    return [port for each in signatures for port in (*(each.inputs or ()), *(each.outputs or ()))]


class Editor:
    """A copy of a model, whose plan follows its tensors."""

    def __init__(self, original: TfliteModel) -> None:
        self._original = original
        self.model = schema.ModelT.InitFromPackedBuf(original.data, 0)
        self.contents = [original.buffer_content(index) for index in range(len(original.model.buffers))]
        self._plan = [list(plan) for plan in original.arena_plan]

    def drop(self, number: int, tensors: set[int]) -> None:
        graph = self.model.subgraphs[number]
        kept = [index for index in range(len(graph.tensors or ())) if index not in tensors]
        new_index = {old: new for new, old in enumerate(kept)} | {-1: -1}

        def renumbered(vector: Any) -> list[int] | None:
            return None if vector is None else [new_index[old] for old in indices(vector) if old in new_index]

        graph.tensors = [graph.tensors[index] for index in kept]
        self._plan[number] = [self._plan[number][index] for index in kept]
        for each in (graph, *(graph.operators or ())):
            each.inputs, each.outputs = renumbered(each.inputs), renumbered(each.outputs)
        for operator in graph.operators or ():
            operator.intermediates = renumbered(operator.intermediates)
        for port in signature_ports(self.model, number):
            port.tensorIndex = new_index.get(port.tensorIndex, port.tensorIndex)

    def add_subgraph(self, graph: Any, plan: list[int]) -> None:
        self.model.subgraphs.append(graph)
        self._plan.append(plan)

    def add_bytes(self, subgraph: int, name: str, offset: int, size_bytes: int) -> int:
        """Adds a tensor in the arena, and returns its number."""
        tensor = new_tensor(name, [size_bytes], "int8", None, 0, 0)
        # The first buffer is empty by TFLite's convention, which Vela's old core does not keep.
        tensor.buffer = self.contents.index(b"") if b"" in self.contents else self.new_buffer()
        self.model.subgraphs[subgraph].tensors.append(tensor)
        self._plan[subgraph].append(offset)
        return len(self._plan[subgraph]) - 1

    def new_buffer(self) -> int:
        self.contents.append(b"")
        return len(self.contents) - 1

    def code_of(self, kind: str) -> int:
        if kind not in (kinds := list(map(code_kind, self.model.operatorCodes))):
            self.model.operatorCodes.append(operator_code(kind))
        return [*kinds, kind].index(kind)

    def store(self, tensor: int, content: bytes) -> None:
        """Makes a tensor of the main subgraph a constant of these bytes."""
        own = self.model.subgraphs[0].tensors[tensor]
        own.buffer, own.shape, own.shapeSignature = len(self.contents), [len(content)], None
        own.type = schema.TensorType.UINT8
        self.contents.append(content)

    def drop_unused(self, tensors: set[int]) -> None:
        """Drops those of the main subgraph's tensors that nothing names any longer, and all unused codes and data."""
        main, graphs = self.model.subgraphs[0], self.model.subgraphs
        lists = [main.inputs, main.outputs]
        lists += [own for each in main.operators for own in (each.inputs, each.outputs, each.intermediates)]
        self.drop(0, tensors.difference(*map(indices, lists)))
        operators = [operator for graph in graphs for operator in graph.operators or ()]
        codes = sorted({operator.opcodeIndex for operator in operators})
        self.model.operatorCodes = [self.model.operatorCodes[each] for each in codes]
        for operator in operators:
            operator.opcodeIndex = codes.index(operator.opcodeIndex)
        holders = [*(tensor for graph in graphs for tensor in graph.tensors or ()), *(self.model.metadata or ())]
        used = sorted({0, *(each.buffer for each in holders)})
        self.contents[:], numbers = [self.contents[each] for each in used], {old: new for new, old in enumerate(used)}
        for holder in holders:
            holder.buffer = numbers[holder.buffer]

    def result(self) -> TfliteModel:
        original, offsets = self._original, [offset for plan in self._plan for offset in plan]
        for entry in (each for each in self.model.metadata or () if each.name == PLAN):
            version, count = np.frombuffer(self.contents[entry.buffer], "<i4", 2).tolist()
            count += len(self._plan) - len(original.arena_plan)
            self.contents[entry.buffer] = np.array([version, count, len(offsets), *offsets], "<i4").tobytes()
        edited = TfliteModel(pack_model(self.model, self.contents) + original.appended_archive)
        edited.envelope = original.envelope
        return edited

"""A compiled model in memory."""

from dataclasses import dataclass, field

import numpy as np

from npu_encode.api.run import run
from npu_encode.arguments import checked
from npu_encode.files import FilePath, write_file


@checked
@dataclass(frozen=True)
class BuiltModel:
    """`data` is the file's content, which `compile`, `inspect`, `run` and `verify` take in place of a path."""

    data: bytes = field(repr=False)

    def save(self, path: FilePath) -> None:
        write_file(path, self.data)

    def run(self, *inputs: np.ndarray) -> list[np.ndarray]:
        """Runs the model on the simulator. Floats for a quantised input are quantised with its scale."""
        return [output.values for output in run(self.data, inputs).outputs]

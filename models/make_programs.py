"""Makes `streaming.pte`, a recurrent cell with random weights. Run `python -m models.make_programs`."""

from pathlib import Path

import torch
from executorch.exir import ExecutorchBackendConfig
from executorch.exir.passes import MemoryPlanningPass

from models.exports import Sample, lowered, quantised


class Cell(torch.nn.Module):
    def __init__(self, start: float = 0.0) -> None:
        super().__init__()
        self.update, self.head = torch.nn.Linear(32, 16), torch.nn.Linear(16, 4)
        self.register_buffer("hidden", torch.full((1, 16), start))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        hidden = torch.tanh(self.update(torch.cat([features, self.hidden], 1)))
        self.hidden.copy_(hidden)
        return self.head(hidden)


class Load(torch.nn.Module):
    """Sets the cell's state, which it shares by its name, and returns what that was."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("hidden", torch.zeros(1, 16))

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        old = self.hidden.clamp(-1, 1)
        self.hidden.copy_(values)
        return old


def streaming(npu: str) -> tuple[bytes, torch.nn.Module, list[Sample]]:
    """Returns the program, its quantised module and some inputs."""
    torch.manual_seed(0)
    samples = [(torch.randn(1, 16),) for _ in range(8)]
    cell = quantised(Cell(), samples, npu)
    edge = lowered({"forward": (cell, samples[0]), "load": (Load(), samples[0])}, npu, on_cpu=["load"])
    config = ExecutorchBackendConfig(memory_planning_pass=MemoryPlanningPass(share_mutable_buffers=True))
    return edge.to_executorch(config).buffer, cell, samples


if __name__ == "__main__":
    Path(__file__).with_name("streaming.pte").write_bytes(streaming("ethos-u55-128")[0])

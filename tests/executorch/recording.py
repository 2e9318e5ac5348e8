"""Makes the files in `programs/`: exports, with what PyTorch computes. Run `python -m tests.executorch.recording`."""

from pathlib import Path

import numpy as np
import torch
from executorch.exir import ExecutorchBackendConfig
from executorch.exir.passes import MemoryPlanningPass
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from executorch.exir.passes.quantize_io_pass import QuantizeInputs, QuantizeOutputs
from torch.nn import functional

from models.exports import lowered, quantised
from models.make_programs import Cell, streaming

U55, U85 = "ethos-u55-128", "ethos-u85-256"


class Function(torch.nn.Module):
    """Its function takes the layers, and then the inputs."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, torch.nn.ModuleList(layers)

    def forward(self, *inputs):
        return self.function(*self.layers, *inputs)


def moves(table, x, index):
    rows = x[0].clone()
    rows[1:3, ::2] = 7.5
    return (
        *(x.permute(2, 0, 1), x.transpose(0, 2).reshape(4, 6), x[:, 1:, -3::2], x[1], x.flip(0, 2)),
        *(
            x[:1].expand(3, -1, -1),
            x.unsqueeze(1).squeeze(1).repeat(1, 2, 1),
            torch.cat([x, -x], -1),
            *x.split([1, 3], 2),
        ),
        *(functional.pad(x, (1, -1, 0, 2), value=0.5), x.index_select(2, index), x[:, index], table(index), rows),
        *(x.gather(2, index.expand(2, 2, 3)), x.index_put((index[:1].clamp(max=1),), x[:1] * 2), torch.full_like(x, 3)),
        x.unsqueeze(0).contiguous(memory_format=torch.channels_last) + 1,
    )


def arithmetic(x, n):
    small, odd = n.to(torch.int8), n * 2 + 1
    return (
        *(x + n, torch.sub(x, x[0], alpha=2), 1 - x, x * 0.3, x / 3, n / odd.flip(0), small * 50, small + n),
        *(torch.div(n, odd.flip(1), rounding_mode=mode) for mode in ("floor", "trunc")),
        *(n % 5, n // 4, (x * 9).to(torch.int32), (x * 4).round(), x.floor() + x.ceil(), x.abs(), x.relu()),
        *(x.clamp(-0.5, 0.25), functional.hardtanh(x), torch.maximum(x, x.flip(0)), torch.minimum(n, odd)),
        *(torch.where(x > 0.1, x, n), (n >= 2) & (x < 0), (n == 3) | (n != 4) ^ (x <= 0), ~n, (x > 1).any(1)),
        *(torch.logical_not(n), x.argmax(1), x.argmin(), x.amax(0), x.amin((0, 1), keepdim=True)),
    )


def integers(a, b):
    return a ^ b, torch.floor_divide(a, b), torch.remainder(a, b), torch.logical_xor(a > 0, b > 9)


def recordings():
    """Yields the name of each program, its bytes, and by method a module with its samples."""
    torch.manual_seed(0)

    def samples(*makers):
        return [tuple(make() for make in makers) for _ in range(3)]

    def integer(low, high, *shape):
        return lambda: torch.randint(low, high, shape, dtype=torch.int32)

    def export(methods, npu, on_cpu=(), **config):
        edge = lowered({name: (module, own[0]) for name, (module, own) in methods.items()}, npu, on_cpu)
        return edge.to_executorch(ExecutorchBackendConfig(**config)).buffer, methods

    rows = samples(lambda: torch.randn(1, 16))
    linear = quantised(torch.nn.Linear(16, 4), rows, U55)
    methods = {
        "forward": (linear, rows),
        "moves": (
            Function(moves, torch.nn.Embedding(3, 2)),
            samples(lambda: torch.randn(2, 3, 4), lambda: torch.randperm(3)),
        ),
        "arithmetic": (Function(arithmetic), samples(lambda: torch.randn(3, 4), integer(-9, 9, 3, 4))),
    }
    pairs = samples(integer(-999, 999, 4, 8), integer(1, 50, 4, 8))
    quotient = Function(lambda a, b: torch.div(a, b, rounding_mode="trunc"))
    methods["around"] = quantised(quotient, pairs, U55), pairs
    unplanned = MemoryPlanningPass(alloc_graph_input=False, alloc_graph_output=False)
    yield "cpu_operators", *export(methods, U55, ["moves", "arithmetic"], memory_planning_pass=unplanned)

    volumes = samples(lambda: torch.randn(1, 4, 4, 4, 4))
    methods = {"integers": (Function(integers), pairs), "volume": (torch.nn.Conv3d(4, 4, 2), volumes)}
    yield "u85", *export({name: (quantised(*each, U85), each[1]) for name, each in methods.items()}, U85)

    cell = quantised(Cell(), rows, U55)
    cell.hidden.fill_(0.5)
    yield "started", *export({"forward": (cell, rows)}, U55, passes=[InitializedMutableBufferPass(["hidden"])])

    edge = lowered({"forward": (linear, rows[0])}, U55)
    edge = edge.transform([QuantizeInputs(edge, [0]), QuantizeOutputs(edge, [0])])
    yield "integer_ports", edge.to_executorch().buffer, {"forward": (linear, rows)}

    data, cell, own = streaming(U55)
    cell.hidden.zero_()
    yield "streaming", data, {"forward": (cell, own)}


if __name__ == "__main__":
    folder = Path(__file__).with_name("programs")
    for name, data, methods in recordings():
        arrays = {}
        for method, (module, samples) in methods.items():
            with torch.no_grad():
                results = [module(*each) for each in samples]
            results = [each if isinstance(each, tuple) else (each,) for each in results]
            for role, rows in (("input", samples), ("output", results)):
                arrays |= {f"{method} {role}_{n}": np.stack(each) for n, each in enumerate(zip(*rows, strict=True))}
        np.savez_compressed(folder / f"{name}.npz", **arrays)
        if name != "streaming":  # that one is in `models/`
            (folder / f"{name}.pte").write_bytes(data)

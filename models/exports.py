"""Exports through ExecuTorch, as its Ethos-U tutorial does. It needs `torch` and `executorch[ethos-u]`."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

Sample = tuple[torch.Tensor, ...]


def quantised(module: torch.nn.Module, samples: Sequence[Sample], npu: str) -> torch.nn.Module:
    quantiser = EthosUQuantizer(EthosUCompileSpec(npu))
    quantiser.set_global(get_symmetric_quantization_config())
    prepared = prepare_pt2e(torch.export.export(module.eval(), samples[0]).module(check_guards=False), quantiser)
    with torch.no_grad():
        for sample in samples:
            prepared(*sample)
    return convert_pt2e(prepared)


def lowered(methods: Mapping[str, tuple[torch.nn.Module, Sample]], npu: str, on_cpu: Collection[str] = ()) -> Any:
    """Takes a module and an example of its inputs for each method. The result's `to_executorch` makes the program."""
    spec = EthosUCompileSpec(npu, memory_mode="Shared_Sram")
    return to_edge_transform_and_lower(
        {name: torch.export.export(module, example) for name, (module, example) in methods.items()},
        partitioner={name: [] if name in on_cpu else [EthosUPartitioner(spec)] for name in methods},
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    )

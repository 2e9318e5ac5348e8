"""Checks, on Vela's result, that a rewritten model still scales each channel as the source does."""

import numpy as np

from npu_encode.codec.kernel_constants import records_of
from npu_encode.codec.scales import unpack_records
from npu_encode.constants.trace import trace_constants
from npu_encode.containers.container import Container
from npu_encode.graph.editing import Graph
from npu_encode.graph.products import read_product
from npu_encode.npu.joining import joined
from npu_encode.npu.operations import Kernel


def keeps_scales(source: Graph, rewritten: Graph, build: Container) -> bool:
    """Whether the build has a record for each channel that a rewrite touched: the source's factor, and the new bias.

    A factor that differs in its last bits changes too few results for a test to find.
    """
    records = _records(build)
    for layer in rewritten.layers:
        old = source.layers[layer.position]
        if layer.inputs[1:] == old.inputs[1:] or not (new := read_product(layer)) or not (product := read_product(old)):
            continue
        factors = dict(
            zip(np.resize(product.scales, len(product.weights)).tolist(), product.factors.tolist(), strict=True)
        )
        scales = np.resize(new.scales, len(new.weights)).tolist()
        has_source_weights = set(scales) <= factors.keys()  # and is no copy that the rewrite added
        for scale, factor, bias in zip(scales, new.factors.tolist(), new.biases.tolist(), strict=True):
            if (factors[scale] if has_source_weights else factor, bias) not in records:
                return False
    return True


def _records(build: Container) -> set[tuple[float, int]]:
    """Returns the factor and the bias of each channel of each kernel."""
    accelerator, found = build.accelerator, set[tuple[float, int]]()
    for program in joined(build.programs()):
        streams: dict[int, list[bytes]] = {}
        for read in trace_constants(program).streams:
            if read.kind == "scales":
                streams.setdefault(read.kernel, []).append(read.origin.content)
        for index, contents in streams.items():
            kernel = program.operations[index]
            assert isinstance(kernel, Kernel)
            layout = accelerator.family.record_layout(kernel, accelerator)
            bias, multiplier, shift = unpack_records(records_of(kernel.ofm.depth, contents, accelerator), layout)
            found.update(zip(np.ldexp(multiplier, -shift).tolist(), bias.tolist(), strict=True))
    return found

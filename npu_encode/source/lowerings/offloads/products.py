"""Leaves a product of two variable tensors to the CPU, where that is faster. The NPU's MACs can only use constants."""

from npu_encode.source.lowerings.cpu import ON_THE_CPU
from npu_encode.source.lowerings.offloads.offload import Layers, Offload, of_kinds


def _has_no_constant(layers: Layers) -> bool:
    return all(map(layers[0].graph.is_feature_map, layers[0].inputs))


PRODUCTS = Offload(ON_THE_CPU, of_kinds("BATCH_MATMUL"), _has_no_constant)

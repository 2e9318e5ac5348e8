"""Vela as an oracle, and as a source of compiled models."""

from functools import cache

import numpy as np
from ethosu import mlw_codec
from ethosu.vela import api

from npu_encode.containers.detect import open_model
from npu_encode.vela.compiler import run_vela
from npu_encode.vela.options import VelaOptions
from tests.support.paths import MODELS


def vela_decode(stream):
    return np.array(mlw_codec.decode(bytearray(stream)), np.int16)


def vela_streams(weights, accelerator, block_depth, part_kernel=False, depthwise=False, dilation=(1, 1), bits=8):
    """A stream for each core that has work, from Vela's own reordering and compressor."""
    cores = 2 if accelerator == "ethos-u65-512" else 1
    target = api.NpuAccelerator[accelerator.replace("-", "_").title()]
    traversal = api.NpuBlockTraversal.PART_KERNEL_FIRST if part_kernel else api.NpuBlockTraversal.DEPTH_FIRST
    return [
        bytes(
            api.npu_encode_weights(
                target,
                weights[core::cores].astype(np.int16),
                dilation,
                bits,
                block_depth // cores,
                depthwise,
                traversal,
            )
        )
        for core in range(min(cores, len(weights)))
    ]


def build(source, accelerator="ethos-u55-128", *extra):
    return run_vela(source, VelaOptions(accelerator, extra=extra)).model


@cache
def example(name, accelerator="ethos-u55-128", *extra):
    """Vela's build of an example model."""
    return open_model(build((MODELS / f"{name}.tflite").read_bytes(), accelerator, *extra))

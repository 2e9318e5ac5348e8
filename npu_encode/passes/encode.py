"""The EncodeConstants pass."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import tvm

from npu_encode.arguments import checked
from npu_encode.constants.encode import encode_programs
from npu_encode.constants.slowing import with_standard_weights
from npu_encode.constants.weights import Encoder
from npu_encode.passes.old_forms import also_with_const_dict, beside_constants
from npu_encode.passes.program_pass import program_pass


@also_with_const_dict
@checked
def EncodeConstants(accelerator: str | None = None, encoder: str = "vela") -> tvm.transform.Pass:  # noqa: N802
    """Encodes each constant once, stores it once, and rewrites all that refers to it.

    `accelerator` is needed only for functions without the attribute `ethosu.accelerator`. With `encoder="search"`
    each weight stream is the smaller of Vela's and our own.
    As in TVM 0.18, `EncodeConstants(const_dict)(mod)` returns the new module and its constants.
    """
    return program_pass("EncodeConstants", partial(encode_programs, encoder=Encoder.named(encoder)), accelerator)


def EncodeWithPrecedent(encoder: Encoder) -> tvm.transform.Pass:  # noqa: N802
    """`EncodeConstants`, but with only the fills and registers that have a precedent, whatever the encoder."""
    return program_pass("EncodeConstants", partial(encode_programs, encoder=encoder, keeps_precedent=True), None)


def SlowWeights(wanted_bytes: int, encoder: str) -> tvm.transform.Pass:  # noqa: N802
    """For a flash budget: saves so many bytes by storing the fast weights of some layers in the standard form."""
    return program_pass(
        "SlowWeights", partial(with_standard_weights, wanted_bytes=wanted_bytes, encoder=Encoder.named(encoder)), None
    )


@checked
def encode_constants(
    mod: tvm.IRModule, const_dict: Mapping[Any, np.ndarray], accelerator: str | None = None, encoder: str = "vela"
) -> tuple[tvm.IRModule, dict[int, np.ndarray]]:
    """`EncodeConstants` for a module with one NPU function, whose constants are kept beside it.

    Both dictionaries map a parameter's index to its array. Neither argument is changed.
    """
    return beside_constants(EncodeConstants(accelerator, encoder), mod, const_dict)

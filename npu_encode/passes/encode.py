"""The EncodeConstants pass."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import tvm

from npu_encode.arguments import checked
from npu_encode.constants.encode import encode_programs
from npu_encode.constants.slowing import has_fast_weights, with_standard_weights
from npu_encode.constants.store import StreamStore
from npu_encode.constants.weights import Encoder
from npu_encode.containers.container import Container
from npu_encode.passes.old_forms import also_with_const_dict, beside_constants
from npu_encode.passes.program_pass import is_enabled, program_pass

_NAME = "EncodeConstants"
_STANDARD_SHARES = (1 / 32, 1 / 16, *(eighths / 8 for eighths in range(1, 9)))  # of what fast weights could save


@also_with_const_dict
@checked
def EncodeConstants(accelerator: str | None = None, encoder: str = "vela") -> tvm.transform.Pass:  # noqa: N802
    """Encodes each constant once, stores it once, and rewrites all that refers to it.

    `accelerator` is needed only for functions without the attribute `ethosu.accelerator`. With `encoder="search"`
    each weight stream is the smaller of Vela's and our own.
    As in TVM 0.18, `EncodeConstants(const_dict)(mod)` returns the new module and its constants.
    """
    return program_pass(_NAME, partial(encode_programs, encoder=Encoder.named(encoder)), accelerator)


class Encoding(NamedTuple):
    title: str
    transform: tvm.transform.Pass
    follows_the_first: bool = False  # or else it starts from the lifted module
    is_a_fallback: bool = False  # for where the first is too slow. It gets no plans of its own.


def encodings_for(container: Container, name: str, has_flash_budget: bool, store: StreamStore) -> Iterator[Encoding]:
    """Yields the ways in which `compile` may store a build's constants."""

    def encoding(encoder: Encoder, keeps_precedent: bool) -> tvm.transform.Pass:
        return program_pass(
            _NAME, partial(encode_programs, encoder=encoder, keeps_precedent=keeps_precedent, store=store)
        )

    title, encoder = "constants encoded and stored once", Encoder.named(name)
    if not container.calls or not (is_enabled(_NAME) or is_enabled("PlaceConstants")):
        return
    yield Encoding(title, encoding(encoder, False) if is_enabled(_NAME) else program_pass("Unchanged", list))
    if encoder is Encoder.SEARCH and is_enabled(_NAME):
        for each in Encoder:
            yield Encoding(title, encoding(each, True), is_a_fallback=True)
    if has_flash_budget and has_fast_weights(each for call in container.calls for each in call.stream.operations):
        for share in _STANDARD_SHARES:
            slowing = partial(with_standard_weights, share=share, encoder=encoder, store=store)
            yield Encoding("fast weights in the standard form", program_pass("SlowWeights", slowing), True)


@checked
def encode_constants(
    mod: tvm.IRModule, const_dict: Mapping[Any, np.ndarray], accelerator: str | None = None, encoder: str = "vela"
) -> tuple[tvm.IRModule, dict[int, np.ndarray]]:
    """`EncodeConstants` for a module with one NPU function, whose constants are kept beside it.

    Both dictionaries map a parameter's index to its array. Neither argument is changed.
    """
    return beside_constants(EncodeConstants(accelerator, encoder), mod, const_dict)

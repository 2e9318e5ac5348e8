"""Fuzzes a reader with atheris. Any exception but our own, any crash and any hang is a finding.

    pip install atheris
    NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=$(mktemp -d) \\
    python -m fuzz.targets TARGET CORPUS_FOLDER -max_total_time=600 -timeout=10 -rss_limit_mb=2048

TARGET is containers, commands, weights or c_arrays. An empty corpus is seeded from the example models.
"""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import atheris
import numpy as np

if sys.argv[1:2] == ["weights"]:
    os.environ["NUMBA_DISABLE_JIT"] = "1"  # as plain Python, the decoder shows atheris its branches

# Numba cannot compile instrumented bytecode, so its modules are imported first.
import npu_encode.codec.decoder as decoder
import npu_encode.cycles.engine
import npu_encode.sim.arithmetic

with atheris.instrument_imports(include=["npu_encode"]):
    import npu_encode
    from npu_encode.api.memories import memory_system_for
    from npu_encode.constants.encode import encode_programs
    from npu_encode.containers.container import CallContent
    from npu_encode.containers.detect import open_model
    from npu_encode.cycles.model import estimate
    from npu_encode.npu.stream import read_stream
    from npu_encode.proof.races import find_races
    from npu_encode.report.describing import describe
    from npu_encode.vela.compressor import compress
    from tests.support.programs import write_stream

from tests.support import files
from tests.support.graphs import chain
from tests.support.vela import build

SMALL = chain(3, "int8", ["depthwise", "add", "max_pool", "logistic"])
HOST = open_model(build(SMALL, "ethos-u65-512"))


def containers(data: bytes) -> None:
    model = open_model(data)
    _ = model.inputs, model.outputs, model.cpu_operators
    if model.calls:
        describe(model, memory_system_for(model))
        again = model.rewritten({call: CallContent(call.payload.commands, bytes(32)) for call in model.calls})
        _ = model.surroundings(), open_model(again).surroundings()


def commands(data: bytes) -> None:
    stream = read_stream(data, HOST.accelerator, HOST.calls[0].regions)
    _ = list(find_races(stream)), write_stream(stream.program()), estimate(stream, memory_system_for(HOST))
    encode_programs([stream.program()])


def weights(data: bytes) -> None:
    decoder.decode_weights(data[2:], int.from_bytes(data[:2], "little"))


def _container_seeds() -> Iterator[bytes]:
    raw = build(SMALL, "ethos-u55-128", "--output-format=raw")
    yield from (SMALL, HOST.data, build(SMALL, "ethos-u55-64", "--cop-format=COP2", "--separate-io-regions"), raw)
    yield from (files.pte(raw, in_segment) for in_segment in (False, True))


def _weight_seeds() -> Iterator[bytes]:
    random = np.random.default_rng(0)
    for spread in (0.2, 1, 8, 90):
        for zeros in (0, 0.9):
            values = (random.laplace(0, spread, 300) * (random.random(300) >= zeros)).clip(-255, 255).astype(np.int16)
            yield (300).to_bytes(2, "little") + compress(values)


def _c_seeds() -> Iterator[bytes]:
    for write in files.C_FORMS.values():
        yield write(SMALL[:64])


TARGETS: dict[str, tuple[Callable[[bytes], object], Callable[[], Iterator[bytes]]]] = {
    "containers": (containers, _container_seeds),
    "commands": (commands, lambda: iter([HOST.calls[0].payload.commands])),
    "weights": (weights, _weight_seeds),
    "c_arrays": (open_model, _c_seeds),
}


def main() -> None:
    target, seeds = TARGETS[sys.argv[1]]
    if target is weights:
        atheris.instrument_func(decoder._decode)
        atheris.instrument_func(decoder._read_body)
    corpus = Path(sys.argv[2])
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds()):
        (corpus / f"seed_{number}").write_bytes(seed)

    @atheris.instrument_func
    def attempt(data: bytes) -> None:
        with contextlib.suppress(npu_encode.NpuEncodeError):
            target(data)

    for seed in corpus.glob("seed_*"):
        attempt(seed.read_bytes())  # so that compiling is not taken for a hang
    atheris.Setup([sys.argv[0], *sys.argv[2:]], attempt)
    atheris.Fuzz()


if __name__ == "__main__":
    main()

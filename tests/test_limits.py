"""A file just past each limit is refused at once, in a process that may take 2 GiB."""

import io
import os
import resource
import struct
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from npu_encode import limits
from npu_encode.containers.container import CallContent
from npu_encode.containers.tflite.npu_model import npu_model
from npu_encode.npu import operations as ops
from npu_encode.npu.accelerators import ACCELERATORS
from npu_encode.npu.memory import Span
from npu_encode.npu.u55.commands import COMMANDS
from tests.support.builds import in_ci_if
from tests.support.paths import ROOT
from tests.support.programs import ARENA, POOL, SCHEDULED, dense_map, pooling, program, write_stream


def model(operations=(), repeats=0, arena_bytes=ARENA.size_bytes):
    commands = write_stream(program(operations or [pooling(0, 64)]))
    commands = commands[:-4] + struct.pack("<I", *COMMANDS.words("POOL", 1)) * repeats + commands[-4:]
    return npu_model(CallContent(commands, POOL.content), ACCELERATORS["ethos-u55-128"], arena_bytes, [], [])


def archive(**members):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as file:
        for name, content in members.items():
            file.writestr(f"{name}.npy", content)
    return data.getvalue()


def long_stream():
    header, words = b"COP1" + struct.pack("<3I", 1, 0x1807, 0), (limits.STREAM_BYTES.most + 4) // 4
    arrays = {"cmd_data": np.frombuffer(header + struct.pack("<BBH", 2, words >> 16, 0) + bytes(4 * words), np.uint8)}
    arrays |= {
        f"{role}_{field}": [] for role in ("input", "output") for field in ("shape", "elem_size", "offset", "region")
    }
    np.savez_compressed(data := io.BytesIO(), weight_data=np.zeros(16, np.uint8), **arrays)
    return data.getvalue()


def many_tables():
    count = limits.TABLES.most + 1
    root = struct.pack("<I4s8HiII", 24, b"TFL3", 14, 8, 0, 0, 0, 0, 4, 0, 16, 4, count)
    return root + (4 * (count - np.arange(count)) + 4).astype("<u4").tobytes() + struct.pack("<HHi", 4, 4, 4)


def endless(*shape):
    """Every element at one address, so that a small arena holds it."""
    return dense_map(0, shape)._replace(stride_y_bytes=0, stride_x_bytes=0)


def sweep(*shape, **changes):
    return pooling(0, 0, ifm=endless(*shape), ofm=endless(*shape), **changes)


HUGE_WEIGHTS = ops.Convolution(
    ifm=endless(1, 1, 8192),
    ofm=endless(1, 1, 16385),
    weights=(Span(POOL, 0, 16),),
    scales=(Span(POOL, 0, 16),),
    traversal=0,
    **SCHEDULED,
)
CASES = {
    "file": (limits.FILE_BYTES, None),
    "archive": (limits.FILE_BYTES, lambda: archive(cmd_data=bytes(limits.FILE_BYTES.most + 1))),
    "tables": (limits.TABLES, many_tables),
    "stream": (limits.STREAM_BYTES, long_stream),
    "operations": (limits.OPERATIONS, lambda: model(repeats=limits.OPERATIONS.most)),
    "region": (limits.TENSOR_BYTES, lambda: model(arena_bytes=limits.TENSOR_BYTES.most + 1)),
    "feature map": (limits.TENSOR_BYTES, lambda: model([sweep(4097, 2048, 16)])),
    "weights": (limits.WEIGHTS, lambda: model([HUGE_WEIGHTS])),
    "traffic": (limits.TRAFFIC_BYTES, lambda: model([sweep(4096, 2048, 16)], repeats=32)),
    "block jobs": (limits.BLOCK_JOBS, lambda: model([sweep(2049, 2048, 1, block=ops.Block(1, 1, 8))])),
}


@pytest.mark.parametrize("case", [in_ci_if(case != "tables", case) for case in CASES])
def test_just_past_a_limit(case, tmp_path):
    (limit, make), path = CASES[case], tmp_path / "model"
    path.write_bytes(make() if make else b"")
    if not make:
        os.truncate(path, limit.most + 1)
    result = subprocess.run(
        [sys.executable, "-m", "npu_encode", "compile", path, "-o", tmp_path / "out"],
        cwd=ROOT,
        capture_output=True,
        text=True,
        check=False,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30)),
    )
    assert f"{limit.unit}, over the limit of {limit.most:,}" in result.stderr
    assert result.returncode == 2 and result.stderr.count("\n") == 1

"""Hand-made streams: what no TFLite operator reaches, and each kind of hazard."""

from dataclasses import dataclass

import numpy as np
import pytest

from npu_encode.codec.scales import pack_records
from npu_encode.npu import operations as ops
from npu_encode.npu.memory import TABLES, Address, Span, encoded_constant
from npu_encode.sim.device import HazardError, Memory
from npu_encode.sim.operands import Assumption
from npu_encode.sim.simulator import Simulator
from tests.support.programs import (
    ARENA,
    POOL,
    SCHEDULED,
    dense_map,
    dma,
    edited,
    pooling,
    program,
    read,
    removed,
    write_stream,
)

X = np.arange(-32, 32, dtype=np.int8).reshape(2, 2, 16)
LOOKUP = pooling(0, 64, activation=ops.Activation(ops.Function.LUT, -128, 127))


@dataclass(frozen=True)
class Call:
    commands: bytes
    accelerator: str
    pool: object
    name = "main"

    @property
    def stream(self):
        return read(self.commands, self.accelerator, self.pool)


def run(operations, given=X, accelerator="ethos-u55-128", edit=lambda commands: commands, pool=POOL, simulator=None):
    arena = Memory.undefined(ARENA.size_bytes)
    arena.store(0, given.tobytes())
    (simulator or Simulator()).run(
        Call(edit(write_stream(program(operations, accelerator))), accelerator, pool), [{1: arena}]
    )
    return arena.content


def test_four_tiles_and_negative_strides():
    tiles = tuple(Address(ARENA, offset) for offset in (48, 32, 16, 0))
    turned = dense_map(0)._replace(tile_height_0=1, tile_height_1=1, tile_width_0=1, tiles=tiles)
    mirrored = dense_map(128 + 16)._replace(stride_x_bytes=-16)
    arena = run([pooling(0, 64, ifm=turned), pooling(0, 0, ofm=mirrored)])
    assert arena[64:192].tobytes() == X[::-1, ::-1].tobytes() + X[:, ::-1].tobytes()


def test_a_strided_copy():
    copy = ops.Copy(
        source=Address(ARENA, 0),
        length=16,
        destination=Address(ARENA, 256),
        rows=ops.Repeat(2, 20),
        planes=ops.Repeat(2, 100),
    )
    arena = run([copy], accelerator="ethos-u65-256")
    assert b"".join(arena[at : at + 16].tobytes() for at in (256, 276, 356, 376)) == X.tobytes()


def test_pooling_with_a_scale_for_each_channel():
    channel = np.arange(16)
    pool = encoded_constant("constants", pack_records(channel, channel, np.full(16, 2)).tobytes(), 0)
    arena = run(
        [pooling(0, 64, ofm_scale=None, scales=(Span(pool, 0, 160),), rounding=ops.Rounding.TRUNCATE)], pool=pool
    )
    assert arena[64:128].tobytes() == np.trunc((X + channel) * channel / 4).clip(-128, 127).astype(np.int8).tobytes()


def test_leaky_relu_scales_only_negative_values():
    kernel = ops.Unary(
        ifm=dense_map(0), ofm=dense_map(64), mode=ops.UnaryMode.LRELU, ofm_scale=ops.Scale(3, 0), **SCHEDULED
    )
    assert run([kernel])[64:128].tobytes() == np.where(X < 0, 3 * X, X).tobytes()


def test_leading_zeros_and_a_left_shift_that_overflows():
    words, simulator = np.array([0, 1, 255, 2**30, -1], np.int32), Simulator()
    x, count, shifted = (dense_map(offset, (1, 1, 5), dtype="int32") for offset in (0, 32, 64))
    clz = ops.Unary(ifm=x, ofm=count, mode=ops.UnaryMode.CLZ, **SCHEDULED)
    assert run([clz], words, simulator=simulator)[32:52].view(np.int32).tolist() == [32, 31, 24, 1, 0]
    assert not simulator.assumptions
    run(
        [clz, ops.Binary(ifm=x, ifm2=count, ofm=shifted, mode=ops.BinaryMode.SHL, ifm2_start=4, **SCHEDULED)],
        words,
        simulator=simulator,
    )
    assert simulator.assumptions == {Assumption.OVERFLOW, Assumption.SHIFT}


@pytest.mark.parametrize(
    ("operations", "options", "problem"),
    [
        (
            [dma(0, 0), pooling(0, 64)],
            {"edit": lambda c: removed(c, "DMA_WAIT")},
            r"pooling AVG at word \d+: a DMA_WAIT is missing",
        ),
        ([pooling(16, 128)], {}, "its IFM reads bytes of the arena that nothing wrote"),
        ([dma(16, 256, buffer=ARENA), pooling(256, 128)], {}, "nothing wrote"),
        (
            [pooling(0, 64)],
            {"edit": lambda c: edited(c, "OFM_BASE0", lambda _: 65530)},
            r"OP_POOL at word \d+: ofm: .* outside 'arena'",
        ),
        ([LOOKUP], {}, "table was never loaded"),
        ([dma(0, 0, 256, to=TABLES), pooling(0, 128), LOOKUP], {"accelerator": "ethos-u55-64"}, "has destroyed it"),
        (
            [dma(0, 0, 256, to=TABLES), LOOKUP, pooling(0, 128, block_dependency=1)],
            {"accelerator": "ethos-u55-32"},
            "needs BLOCKDEP 0",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_hazards_are_reported_by_command(operations, options, problem):
    with pytest.raises(HazardError, match=problem):
        run(operations, **options)


def test_a_table_survives_other_kernels_on_the_larger_parts():
    arena = run([dma(0, 0, 256, to=TABLES), pooling(0, 128), LOOKUP])
    assert arena[64:128].tobytes() == POOL.content[96:160]

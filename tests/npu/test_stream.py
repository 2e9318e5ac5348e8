from dataclasses import replace

import pytest
from ethosu.vela.ethos_u55_regs.ethos_u55_regs import cmd0, cmd1
from hypothesis import given
from hypothesis import strategies as st

from npu_encode import InputError
from npu_encode.npu import operations as ops
from npu_encode.npu.accelerators import ACCELERATORS
from npu_encode.npu.memory import Span
from npu_encode.npu.program import input_maps
from npu_encode.npu.u55.commands import COMMANDS as SET
from npu_encode.npu.u55.commands import OPCODES
from npu_encode.npu.waits import Wait
from npu_encode.proof.races import find_races
from tests.support.operations import operation_lists
from tests.support.programs import (
    POOL,
    U55_AND_U65,
    dma,
    edited,
    pooling,
    program,
    read,
    removed,
    stream_of,
    write_steps,
    write_stream,
)
from tests.support.vela import example


def test_the_opcodes_are_velas():
    def short(command):
        return command.name.removeprefix("NPU_OP_").removeprefix("NPU_SET_")

    assert OPCODES == {short(c): c.value for c in cmd0} | {short(c): c.value | 0x4000 for c in cmd1}  # noqa: SIM300


@given(st.data(), st.sampled_from(U55_AND_U65))
def test_operations_read_back_equal_and_without_races(data, name):
    operations = data.draw(operation_lists(ACCELERATORS[name]))
    stream = stream_of(operations, name)
    assert [step for step in stream.steps if not isinstance(step, Wait)] == operations
    assert not list(find_races(stream))


def register_states(commands):
    registers, states = {}, []
    for _, name, value in SET.read(commands):
        registers[name] = value
        if name in ("CONV", "DEPTHWISE", "POOL", "ELEMENTWISE"):
            states.append((name, dict(registers)))
    return states


@pytest.mark.parametrize("accelerator", ["ethos-u55-32", "ethos-u65-512"])
@pytest.mark.parametrize("core", [(), ("--debug-force-legacy-core",)])
def test_every_kernel_of_velas_gets_the_same_registers_again(accelerator, core):
    [call] = example("keyword", accelerator, *core).calls
    again = write_steps(call.stream.steps, call.stream.accelerator)
    assert register_states(again) == register_states(call.payload.commands)
    assert len(write_stream(call.stream.program())) <= len(call.payload.commands)


COMMANDS = write_stream(program([dma(0, 0), pooling(0, 64)]))


@pytest.mark.parametrize(
    ("commands", "problem"),
    [
        (b"\xff\x01\0\0" + COMMANDS, "unknown opcode 0x01ff at word 0"),
        (b"\x01\0\0\0" + COMMANDS, "Vela never emits OP_IRQ"),
        (COMMANDS[:-4], "does not end in OP_STOP"),
        (COMMANDS[:8], "ends inside DMA0_SRC"),
        (COMMANDS[:-1], "no whole number of words"),
        (COMMANDS * 2, "commands follow the OP_STOP"),
        (removed(COMMANDS, "OFM_STRIDE_Y"), "OFM_STRIDE_Y is read but was never written"),
        (edited(COMMANDS, "KERNEL_STRIDE", lambda _: 0x20), "bits that Vela never sets"),
        (edited(COMMANDS, "ACTIVATION", lambda _: 1), "unknown Function code 1"),
        (edited(COMMANDS, "IFM_REGION", lambda _: 5), "region 5"),
        (edited(COMMANDS, "OFM_REGION", lambda _: 0), "cannot be written"),
        (edited(COMMANDS, "DMA0_SRC", lambda _: 4080), "bytes 4080..4144 lie outside 'constants'"),
        (edited(COMMANDS, "DMA0_DST", lambda _: 8), "multiples of 16"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_understood_is_refused_by_name(commands, problem):
    with pytest.raises(InputError, match=problem):
        read(commands)


def test_a_stale_scale_base_is_no_reference_but_a_fresh_one_is_not_guessed_at():
    rescale = pooling(0, 64, ofm_scale=None, scales=(Span(POOL, 0, 160),))
    maximum = pooling(64, 128, ofm_scale=None, mode=ops.PoolingMode.MAX)
    assert stream_of([rescale, maximum]).program().operations == (rescale, maximum)
    with pytest.raises(InputError, match="unknown whether a maximum"):
        read(edited(write_stream(program([rescale])), "POOL", lambda _: ops.PoolingMode.MAX))


@given(st.data(), st.sampled_from(U55_AND_U65))
def test_stripes_that_set_only_their_addresses_read_back_equal(data, name):
    def shifted(kernel, distance):
        maps = {**input_maps(kernel), "ofm": kernel.ofm}
        operand = data.draw(st.sampled_from(list(maps)))
        first, *others = maps[operand].tiles
        return replace(kernel, **{operand: maps[operand]._replace(tiles=(first.plus(distance), *others))})

    kernels = [op for op in data.draw(operation_lists(ACCELERATORS[name])) if isinstance(op, ops.Kernel)]
    stripes = [shifted(kernel, distance) for kernel in kernels for distance in (0, 16, 32)]
    assert list(stream_of(stripes, name).program().operations) == stripes


def test_a_later_stripe_is_checked_like_the_first():
    with pytest.raises(InputError, match=r"ofm: bytes 65520\.\.65584 lie outside"):
        stream_of([pooling(0, 64), pooling(64, 65520)])

from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from npu_encode.npu.accelerators import ACCELERATORS
from npu_encode.npu.addressing import accesses
from npu_encode.npu.u55.commands import COMMANDS
from npu_encode.npu.u55.idle_registers import reuse_idle_registers
from tests.support.operations import operation_lists
from tests.support.programs import U55_AND_U65, dense_map, pooling, program, read, write_stream


def addresses(operations):
    return [[access.box.byte_addresses(access.base).tolist() for access in accesses(op)] for op in operations]


@given(st.data(), st.sampled_from(U55_AND_U65), st.booleans())
def test_the_stream_is_no_longer_repeats_no_value_touches_the_same_bytes_and_is_settled(data, name, needs_precedent):
    before = program(data.draw(operation_lists(ACCELERATORS[name])), name)
    after = reuse_idle_registers(replace(before, needs_precedent=needs_precedent))
    commands = write_stream(after)
    assert reuse_idle_registers(after) == after and len(commands) <= len(write_stream(before))
    assert addresses(read(commands, name).program().operations) == addresses(before.operations)
    held = {}
    for _, register, value in COMMANDS.read(commands):
        assert register not in COMMANDS.registers or held.get(register) != value
        held[register] = value


def test_single_pixels_need_no_strides():
    before = program([pooling(0, 0, ifm=dense_map(0, (1, 1, d)), ofm=dense_map(64, (1, 1, d))) for d in (16, 40)])
    assert len(write_stream(before)) - len(write_stream(reuse_idle_registers(before))) == 4 * 8

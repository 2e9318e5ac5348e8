from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from npu_encode.cycles.memory_system import board_memories
from npu_encode.cycles.model import estimate
from npu_encode.npu.loops import unrolled
from npu_encode.npu.operations import Loop
from npu_encode.npu.stream import assemble
from tests.support.programs import differences, dma, pooling, program, read, stream_of, write_stream


def run_of(times, source, destination, source_step, destination_step):
    return [pooling(source + n * source_step, destination + n * destination_step) for n in range(times)]


def test_a_run_is_read_as_one_kernel():
    assert stream_of(run_of(20, 0, 4096, 32, 64)).operations == (pooling(0, 4096, loop=Loop(20, 32, 64)),)


def test_a_run_stays_as_it_is_if_it_is_short_reads_its_own_output_or_writes_twice():
    for run in (run_of(15, 0, 4096, 64, 64), run_of(20, 0, 64, 64, 64), run_of(20, 0, 4096, 64, 32)):
        assert stream_of(run).operations == tuple(run)


_places, _steps = st.integers(8, 40).map(lambda n: 1024 * n), st.sampled_from([-64, 0, 16, 64, 128])
_runs = st.builds(run_of, st.integers(1, 40), _places, _places, _steps, _steps)


@given(st.lists(_runs | _places.map(lambda at: [dma(0, at)]), min_size=1, max_size=4))
def test_loops_change_no_command_no_cycle_and_no_value(parts):
    flat = program([operation for part in parts for operation in part])
    stream, system = read(write_stream(flat)), board_memories(flat.accelerator, False)
    operations = [op if "awaits" not in repr(op) else replace(op, awaits_previous=False) for op in stream.operations]
    assert tuple(unrolled(operations)) == flat.operations
    rolled = assemble(program(operations))
    assert rolled.commands == write_stream(flat) and rolled.positions == stream.positions
    assert estimate(stream, system).cycles.tolist() == estimate(assemble(flat), system).cycles.tolist()
    assert not differences(stream, stream.unrolled)[1].any()

"""Placement, on hand-made programs. Each kernel reads 64 bytes of flash unless it is moved."""

from dataclasses import replace

from npu_encode.containers.container import caller_region
from npu_encode.npu.memory import TABLES, Address, Space
from npu_encode.npu.operations import Activation, Copy, Function
from npu_encode.npu.program import input_maps, relocated
from npu_encode.schedule.liveness import Holes
from npu_encode.schedule.place import Placement, place_programs
from tests.support.programs import ARENA, POOL, dense_map, dma, pooling, program

READERS = [pooling(0, 0, ifm=dense_map(0, buffer=POOL))] * 8


def in_arena(operations, size, live_out):
    arena = caller_region(1, size, live_out)
    moved = [relocated(op, lambda at: Address(arena, at.offset) if at.buffer is ARENA else at) for op in operations]
    return replace(program(moved), parameters=(arena,))


def copies(placed):
    return [(op.destination.offset, op.length) for op in placed.operations if isinstance(op, Copy)]


def test_a_hole_avoids_what_is_touched_and_what_is_needed_later():
    made = in_arena(
        [pooling(0, 128), pooling(128, 256), pooling(256, 0), pooling(384, 64)], 1024, [(0, 128), (900, 910)]
    )
    holes = Holes(made, made.parameters[0], 1024, {1, 2})
    assert holes.during(1, 1).tolist() == [[0, 128], [192, 256], [320, 384], [448, 896], [912, 1024]]
    holes.take(0, 1, 448, 512)
    assert holes.during(1, 2).tolist() == [[64, 128], [192, 256], [320, 384], [512, 896], [912, 1024]]


def test_a_constant_goes_to_the_only_hole_once():
    [placed] = place_programs([in_arena(READERS, 256, [(0, 128), (192, 256)])], Placement(1))
    assert copies(placed) == [(128, 64)]
    assert {input_maps(op)["ifm"].tiles[0].buffer.space for op in placed.operations[1:]} == {Space.CALLER}
    assert place_programs([placed], Placement(1)) == [placed]


def test_a_full_region_grows_only_within_its_budget_and_past_the_callers_tensors():
    full = in_arena(READERS, 64, [(0, 64), (64, 100)])
    assert place_programs([full], Placement(1)) == place_programs([full], Placement(1, 170)) == [full]
    [placed] = place_programs([full], Placement(1, 4096))
    assert (copies(placed), placed.parameters[0].size_bytes) == ([(112, 64)], 176)


def test_without_a_known_fast_region_nothing_moves():
    roomy = in_arena(READERS, 4096, [(0, 64)])
    assert place_programs([roomy], Placement()) == [roomy]


def test_a_copy_of_what_is_resident_is_removed_unless_a_kernel_destroyed_it():
    load, lookup = dma(0, 0, 256, to=TABLES), pooling(0, 64, activation=Activation(Function.LUT, -128, 127))
    for accelerator, expected in (("ethos-u55-128", 1), ("ethos-u55-64", 2)):
        made = program([load, lookup, pooling(64, 0), load, lookup], accelerator)
        [placed] = place_programs([made], Placement(1))
        assert sum(isinstance(op, Copy) and op.destination.buffer is TABLES for op in placed.operations) == expected

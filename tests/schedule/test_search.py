"""The search, without TVM. In the hand-made programs each kernel reads 64 bytes of flash unless it is moved."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npu_encode.constants.store import StreamStore
from npu_encode.constants.trace import trace_constants
from npu_encode.containers.container import caller_region
from npu_encode.layers.tensors import bytes_in_use, tensors_of, uses_of
from npu_encode.npu.memory import TABLES, Address, Space
from npu_encode.npu.operations import Activation, Copy, Function, Kernel
from npu_encode.npu.program import input_maps, relocated
from npu_encode.schedule.arena.packing import pack
from npu_encode.schedule.costs import Budgets, Cost, pick
from npu_encode.schedule.fetching.holes import Holes
from npu_encode.schedule.memories import fast_memory
from npu_encode.schedule.plan import Part
from npu_encode.schedule.search import Search
from tests.support.planning import ROOMY, pools_and_memories, proved_file
from tests.support.programs import ARENA, POOL, dense_map, dma, pooling, program
from tests.support.vela import example

EVERY_SIZE = Budgets().of_every_size()
READERS = [pooling(0, 0, ifm=dense_map(0, buffer=POOL))] * 8


def in_arena(operations, size, live_out):
    arena = caller_region(1, size, live_out)
    moved = [relocated(op, lambda at: Address(arena, at.offset) if at.buffer is ARENA else at) for op in operations]
    return replace(program(moved), parameters=(arena,))


def place(made, fast_region=None, sram_budget=None):
    limits = Cost(ROOMY, made.parameters[0].size_bytes, 0)
    search = Search([made], fast_memory([made], fast_region, None), limits, StreamStore())
    given = search.given.cost._replace(file_bytes=ROOMY)
    return pick(search.front(Budgets(sram_budget)), given, Budgets(sram_budget)).programs[0]


def copies(placed):
    return [(op.destination.offset, op.length) for op in placed.operations if isinstance(op, Copy)]


def test_a_hole_avoids_what_is_touched_and_what_is_needed_later():
    made = in_arena(
        [pooling(0, 128), pooling(128, 256), pooling(256, 0), pooling(384, 64)], 1024, [(0, 128), (900, 910)]
    )
    holes = Holes(np.concatenate([tensor.outline for tensor in tensors_of(uses_of(made, made.parameters))]), 1024)
    assert holes.during(1, 1) == [(0, 128), (192, 256), (320, 384), (448, 896), (912, 1024)]
    holes.take(0, 1, 448, 512)
    assert holes.during(1, 2) == [(64, 128), (192, 256), (320, 384), (512, 896), (912, 1024)]


def test_a_constant_goes_to_the_only_hole_once():
    placed = place(in_arena(READERS, 256, [(0, 128), (192, 256)]), 1)
    assert copies(placed) == copies(place(placed, 1)) == [(128, 64)]
    assert {input_maps(op)["ifm"].tiles[0].buffer.space for op in placed.operations[1:]} == {Space.CALLER}


def test_a_full_region_grows_only_within_its_budget_and_past_the_callers_tensors():
    full = in_arena(READERS, 64, [(0, 64), (64, 100)])
    assert copies(place(full, 1)) == copies(place(full, 1, 170)) == []
    placed = place(full, 1, 4096)
    assert (copies(placed), placed.parameters[0].size_bytes) == ([(112, 64)], 176)


def test_without_a_known_fast_region_no_constant_is_copied():
    assert copies(place(in_arena(READERS, 4096, [(0, 64)]))) == []


def test_a_copy_of_what_is_resident_is_removed_unless_a_kernel_destroyed_it():
    load, lookup = dma(0, 0, 256, to=TABLES), pooling(0, 64, activation=Activation(Function.LUT, -128, 127))
    for accelerator, expected in (("ethos-u55-128", 1), ("ethos-u55-64", 2)):
        placed = place(program([load, lookup, pooling(64, 0), load, lookup], accelerator), 1)
        assert sum(isinstance(op, Copy) and op.destination.buffer is TABLES for op in placed.operations) == expected


@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(st.integers(0, 9), st.integers(0, 4), st.integers(1, 300), st.sampled_from([16, 64])),
        min_size=1,
        max_size=12,
    )
)
def test_packed_shapes_are_aligned_and_never_meet(items):
    shapes = [np.array([[first, first + life, 0, size]]) for first, life, size, _ in items]
    steps = np.array([step for *_, step in items])
    distances = pack(shapes, np.zeros(len(shapes), bool), steps)
    packed = np.concatenate(shapes) + distances[:, None] * [0, 0, 1, 1]
    assert (distances % steps == 0).all() and distances.min() == 0
    assert not any(a[0] <= b[1] and b[0] <= a[1] and a[2] < b[3] and b[2] < a[3] for a, b in combinations(packed, 2))
    assert packed[:, 3].max() >= bytes_in_use(packed).max()


def search_of(model, kept_parts=()):
    [(pool, memory)] = pools_and_memories(model, store := StreamStore())
    return Search(pool, memory, Cost(pool[0].stored_bytes, model.sram_bytes, 0), store, kept_parts)


@pytest.mark.parametrize("accelerator", ["ethos-u55-128", "ethos-u85-256"])
def test_every_point_of_the_front_is_proved_and_the_inputs_own_is_among_them(accelerator):
    model = example("keyword", accelerator)
    points = (search := search_of(model)).front(EVERY_SIZE)
    assert search.given in points and len({point.cost.sram_bytes for point in points}) > 3
    for point in points:
        result = proved_file(model, [point])
        assert result.sram_bytes == point.cost.sram_bytes


def test_a_front_does_not_depend_on_what_was_asked_before():
    model, search = example("keyword"), search_of(example("keyword"))
    search.front(EVERY_SIZE)
    assert [each.cost for each in search.front(Budgets(9000))] == [
        each.cost for each in search_of(model).front(Budgets(9000))
    ]


@pytest.mark.parametrize(
    ("part", "choice_of"),
    [
        (Part.BLOCKS, lambda operations: {each.block for each in operations if isinstance(each, Kernel)}),
        (
            Part.ADDRESSES,
            lambda operations: {
                each.ofm.tiles[0].offset for each in operations if isinstance(each, Kernel) and each.ofm.depth == 1
            },
        ),
    ],
    ids=["blocks", "addresses"],
)
def test_a_part_that_is_kept_is_the_inputs(part, choice_of):
    def choices(kept_parts):
        search = search_of(example("keyword"), kept_parts)
        return [
            choice_of(point.programs[0].operations) == choice_of(search.given.programs[0].operations)
            for point in search.front(EVERY_SIZE)
        ]

    assert all(kept := choices([part])) and len(kept) > 1 and not all(choices([]))


def test_without_prefetching_no_plan_copies_weights():
    search = search_of(example("keyword"), [Part.FETCHES])
    for point in search.front(EVERY_SIZE):
        staged = [read for read in trace_constants(point.programs[0]).streams if read.copies]
        assert point is search.given or not staged

"""Each pass, as the IR that goes in and the IR that comes out."""

import math
from dataclasses import replace
from functools import partial

import tvm

from npu_encode import memory_system
from npu_encode.constants.orders import with_orders
from npu_encode.containers.container import caller_region
from npu_encode.npu.memory import encoded_constant
from npu_encode.npu.operations import Block, Scale
from npu_encode.npu.program import with_buffers
from npu_encode.passes import EncodeConstants, PlaceConstants
from npu_encode.tir.reader import to_programs
from npu_encode.tir.writer import to_module
from tests.support.programs import ARENA, dense_map, dma, pooling, program

PARTS = ("UnstageConstants", "PlanArena", "FuseKernels", "ChooseBlocks", "PrefetchConstants")
FIRST, SECOND = bytes(range(64)), bytes(range(64, 128))


def module_of(*operations):
    return to_module([with_orders(program(operations))])


def reader(buffer, offset=0):
    return pooling(0, 0, ifm=dense_map(offset, buffer=buffer))


def test_encode_constants_stores_equal_constants_once_and_drops_unread_ones():
    pool, kept = encoded_constant("constants", FIRST + SECOND + FIRST, 0), encoded_constant("feature_map_0", FIRST)
    before, expected = module_of(reader(pool), reader(pool, 128)), module_of(reader(kept), reader(kept))
    tvm.ir.assert_structural_equal(EncodeConstants()(before), expected)


def test_encode_constants_drops_a_copy_that_nothing_reads():
    constant = encoded_constant("feature_map_0", FIRST)
    before = module_of(dma(0, 2048, buffer=constant), reader(constant))
    tvm.ir.assert_structural_equal(EncodeConstants()(before), module_of(reader(constant)))


def placed(*operations, size=2048, only=None, after=None, **options):
    """Runs PlaceConstants, or only one of its parts, with the first 1,024 bytes of the arena needed afterwards."""
    seen = {}

    @tvm.instrument.pass_instrument
    class Keeper:
        def run_after_pass(self, module, info):
            seen.setdefault(info.name, module)

    with tvm.transform.PassContext(
        disabled_pass=[name for name in PARTS if only not in (None, name)], instruments=[Keeper()]
    ):
        result = PlaceConstants(fast_region=1, **options)(in_arena(size, *operations))
    return seen.get(only or after, result)


def in_arena(size, *operations):
    return to_module([with_orders(with_buffers(program(operations), {ARENA: caller_region(1, size, [(0, 1024)])}))])


def test_place_constants_copies_a_constant_that_is_read_again_into_a_hole():
    constant = encoded_constant("copied_0", FIRST)
    copy = dma(0, 1024, buffer=constant)
    expected = in_arena(1088, copy, *[reader(*copy.destination)] * 8)
    tvm.ir.assert_structural_equal(placed(*[reader(constant)] * 8), expected)


def test_place_constants_leaves_a_constant_that_is_read_once():
    once = reader(encoded_constant("feature_map_0", FIRST))
    tvm.ir.assert_structural_equal(placed(once, size=1024), in_arena(1024, once))


def test_unstage_constants_reads_a_constant_where_it_is_stored():
    constant = encoded_constant("feature_map_0", FIRST)
    result = placed(dma(0, 1024, buffer=constant), pooling(1024, 0), after="UnstageConstants", sram_budget="min")
    tvm.ir.assert_structural_equal(result, in_arena(1024, reader(constant)))


def test_plan_arena_gives_a_dead_feature_maps_place_to_the_next():
    def module(first, second):
        return pooling(0, first), pooling(first, 64), pooling(64, second), pooling(second, 128), pooling(0, 192)

    result = placed(*module(1200, 1600), only="PlanArena")
    tvm.ir.assert_structural_equal(result, in_arena(1088, *module(1024, 1024)))


def test_fuse_kernels_lets_a_kernel_write_where_its_output_was_copied():
    halved = partial(pooling, ofm_scale=Scale(1, 1))
    result = placed(halved(0, 1024), pooling(1024, 1200), halved(1200, 64), after="FuseKernels")
    place = to_programs(result)[0].operations[0].ofm.tiles[0].offset
    size = int(result["main"].params[0].ty.shape[0])
    tvm.ir.assert_structural_equal(result, in_arena(size, halved(0, place), halved(place, 64)))


def test_choose_blocks_replaces_a_block_that_is_too_small():
    maps = {"ifm": dense_map(1024, (8, 8, 16)), "ofm": dense_map(0, (8, 8, 16))}
    small = pooling(0, 0, ofm_scale=Scale(1, 1), block=Block(1, 2, 8), **maps)
    result = placed(small, only="ChooseBlocks", memory_system=memory_system(board="corstone-300"))
    [kernel] = to_programs(result)[0].operations
    assert math.prod(kernel.block) >= 4 * math.prod(small.block)
    tvm.ir.assert_structural_equal(result, in_arena(2048, replace(small, block=kernel.block, shram=kernel.shram)))

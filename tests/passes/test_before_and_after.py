"""Each pass, as the IR that goes in and the IR that comes out."""

import tvm

from npu_encode.constants.orders import with_orders
from npu_encode.npu.memory import encoded_constant
from npu_encode.passes import EncodeConstants, PlaceConstants
from npu_encode.tir.writer import to_module
from tests.support.programs import dense_map, dma, pooling, program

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


def test_place_constants_copies_a_constant_that_is_read_again_into_a_hole():
    constant = encoded_constant("copied_0", FIRST)
    copy = dma(0, 1024, buffer=constant)
    before, expected = module_of(*[reader(constant)] * 8), module_of(copy, *[reader(*copy.destination)] * 8)
    tvm.ir.assert_structural_equal(PlaceConstants(fast_region=1)(before), expected)


def test_place_constants_leaves_a_constant_that_is_read_once():
    before = module_of(reader(encoded_constant("feature_map_0", FIRST)))
    tvm.ir.assert_structural_equal(PlaceConstants(fast_region=1)(before), before)

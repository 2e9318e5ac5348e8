"""Recovers and plans a build without TVM."""

from npu_encode.api.memories import memory_system_for
from npu_encode.constants.encode import encode_programs
from npu_encode.constants.orders import with_orders
from npu_encode.constants.store import StreamStore
from npu_encode.layers.recover import recover
from npu_encode.npu.joining import joined, pools_of, rewritten_together
from npu_encode.proof.files import read_back_and_prove
from npu_encode.schedule.memories import fast_memory
from npu_encode.schedule.planner import Planner, Strategy

ROOMY = 1 << 30


def recovered_from(model):
    return recover(joined(list(map(with_orders, model.programs()))), model.sram_region, StreamStore())


def recovered_program(program):
    [recovered] = recover([program], 1, StreamStore())
    return recovered


def pools_and_memories(model, store):
    programs = rewritten_together(lambda each: encode_programs(each, store=store), model.programs())
    for pool in pools_of(programs).values():
        yield pool, fast_memory(pool, model.sram_region, memory_system_for(model))


def file_of(model, points):
    contents = {name: content for point in points for name, content in point.contents.items()}
    return model.rewritten({call: contents[call.name] for call in model.calls})


def every_form_is_proved(model):
    """Writes the layers in the input's stripes, and whole."""
    store = StreamStore()
    planners = [Planner(joined(pool), memory, store, ()) for pool, memory in pools_and_memories(model, store)]
    for joins_stripes in {False, any(each.least_bytes_without_stripes for each in planners)}:
        strategy = Strategy(joins_stripes, slice_bytes=8192, chooses_blocks=False)
        points = [each.point(strategy, ROOMY if joins_stripes else model.sram_bytes) for each in planners]
        read_back_and_prove(model, file_of(model, points), ROOMY, any(each.overwrites_inputs for each in points))

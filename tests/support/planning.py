"""Recovers and plans a build without TVM."""

from npu_encode.api.memories import memory_system_for
from npu_encode.compiler.settings import cost_of_build
from npu_encode.constants.encode import encode_programs
from npu_encode.constants.orders import with_orders
from npu_encode.constants.store import StreamStore
from npu_encode.layers.recovery.recover import recover
from npu_encode.npu.joining import joined, pools_of, rewritten_together
from npu_encode.npu.operations import Kernel
from npu_encode.proof.files import read_back_and_prove
from npu_encode.schedule.memories import fast_memory
from npu_encode.schedule.planner import Planner, Strategy, Stripes

ROOMY = 1 << 30


def recovered_from(model):
    return recover(list(map(with_orders, joined(model.programs()))), model.sram_region, StreamStore())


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


def planners_of(model):
    store, given = StreamStore(), cost_of_build(model, memory_system_for(model))
    return [Planner(joined(pool), memory, given, store, ()) for pool, memory in pools_and_memories(model, store)]


def proved_file(model, points):
    reuses_inputs, changes_sums = any(p.overwrites_inputs for p in points), any(p.rewrites for p in points)
    return read_back_and_prove(model, file_of(model, points), ROOMY, reuses_inputs, changes_sums)


def every_form_is_proved(model):
    """Writes the layers in the input's stripes, and whole."""
    planners = planners_of(model)
    for stripes, room in ((Stripes.GIVEN, model.sram_bytes), (Stripes.NONE, ROOMY)):
        strategy = Strategy(stripes, slice_bytes=8192, chooses_blocks=False)
        if stripes is Stripes.GIVEN or any(each.has_stripes for each in planners):
            proved_file(model, [each.point(strategy, room) for each in planners])


def kernels_of(model):
    return [each for call in model.calls for each in call.stream.operations if isinstance(each, Kernel)]

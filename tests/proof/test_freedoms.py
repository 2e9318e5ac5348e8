"""Each freedom of the scheduler passes the proof when it is used rightly, and fails with a planted fault."""

from dataclasses import replace

import pytest

from npu_encode import CheckError
from npu_encode.constants.emitting import emit
from npu_encode.constants.encode import repack_programs
from npu_encode.constants.orders import with_orders
from npu_encode.constants.store import StreamStore
from npu_encode.containers.detect import open_model
from npu_encode.layers.recovery.recover import recover
from npu_encode.layers.slices import depth_slice
from npu_encode.layers.stripes import stripe
from npu_encode.layers.tensors import LOW, moved, tensors_of, uses_of
from npu_encode.npu import operations as ops
from npu_encode.npu.block_dependency import with_dependencies
from npu_encode.npu.blocks import fitted
from npu_encode.npu.joining import joined, split
from npu_encode.npu.memory import Address, encoded_constant
from npu_encode.npu.program import resized, with_operands
from npu_encode.proof.files import read_back_and_prove
from npu_encode.schedule.fetching.streams import LayerStreams
from tests.support.tangles import Tangle
from tests.support.vela import build

ROOMY = 1 << 20


@pytest.fixture(scope="module", params=["ethos-u55-128", "ethos-u65-512"])
def model(request):
    """Two convolutions, a CPU operator and a third, all with their weights in flash."""
    net = Tangle(1)
    source = net.serialise(net.conv(net.on_the_cpu(net.conv(net.conv(net.input(1, 16, 12, 8), 48), 32)), 8))
    return open_model(build(source, request.param, "--disable-buffering", "--memory-mode=Shared_Sram"))


def whole(model):
    [program] = joined(model.programs())
    first, second, _ = (n for n, each in enumerate(program.operations) if isinstance(each, ops.Kernel))
    return program, first, second


def prove(model, program, derive=True):
    program = with_dependencies(program, 3) if derive else program
    return read_back_and_prove(model, emit(model, split(*repack_programs([program]))).data, ROOMY)


def with_kernels(program, index, *kernels):
    return replace(program, operations=(*program.operations[:index], *kernels, *program.operations[index + 1 :]))


def channels(program, kernel, first, end, taken_from=None):
    start = first if taken_from is None else taken_from
    [recovered] = recover([with_orders(program)], 1, StreamStore())
    layer = recovered.given_layers[0].kernel
    streams = LayerStreams([], program.accelerator, StreamStore(), searches=False).encoded(
        layer, start, start + end - first
    )
    spans = {name: Address(encoded_constant(name, data), 0).span(len(data)) for name, data in streams.items()}
    return with_operands(depth_slice(kernel, first, end), spans, keeps_streams=False)


def test_a_kernel_cut_in_depth(model):
    program, index, _ = whole(model)
    kernel = program.operations[index]
    head, tail = channels(program, kernel, 0, 16), channels(program, kernel, 16, 48)
    prove(model, with_kernels(program, index, tail, head))
    for wrong in (
        [head],
        [head, channels(program, kernel, 16, 48, taken_from=0)],
        [replace(head, ofm=channels(program, kernel, 16, 32).ofm), tail],
    ):
        with pytest.raises(CheckError, match="ends up different"):
            prove(model, with_kernels(program, index, *wrong))


def test_a_kernel_cut_in_rows(model):
    program, index, _ = whole(model)
    rows = (kernel := program.operations[index]).ofm.height
    striped = with_kernels(program, index, *(stripe(kernel, *each) for each in ((0, 2), (2, 4), (4, rows))))
    prove(model, striped)
    inner = striped.operations[index + 1]
    padded = replace(
        inner, padding=inner.padding._replace(bottom=1), ifm=inner.ifm._replace(height=inner.ifm.height - 1)
    )
    with pytest.raises(CheckError, match="ends up different"):
        prove(model, with_kernels(striped, index + 1, padded))


def test_another_block(model):
    program, index, second = whole(model)
    kernel = program.operations[index]

    def with_block(**sizes):
        return fitted(replace(kernel, block=kernel.block._replace(**sizes), shram=None), program.accelerator)

    prove(model, with_kernels(program, index, small := with_block(height=2, width=2)))
    with pytest.raises(CheckError, match="does not fit"):
        prove(model, with_kernels(program, index, replace(kernel, shram=small.shram)))
    kernel = program.operations[second]
    with pytest.raises(CheckError, match=r"ends up different|weight|block"):  # its weights are in another order
        prove(
            model,
            with_kernels(program, second, with_block(height=2, width=2, depth=16 if kernel.block.depth > 16 else 32)),
        )


def test_a_blockdep_that_lets_a_kernel_read_too_early(model):
    program, _, index = whole(model)
    kernel = program.operations[index]
    tall = fitted(replace(kernel, block=kernel.block._replace(height=16, width=2), shram=None), program.accelerator)
    derived = with_dependencies(with_kernels(program, index, tall), 3)
    safe = derived.operations[index]
    prove(model, derived, derive=False)
    with pytest.raises(CheckError, match="BLOCKDEP is too weak"):
        prove(model, with_kernels(derived, index, replace(safe, block_dependency=3)), derive=False)


def tensors_in(program, arena):
    return tensors_of(uses_of(program, [arena]))


def with_moves(program, arena, distances, size):
    return resized(moved(program, {use: Address(arena, far) for use, far in distances.items()}), arena, size)


def low_of(tensor):
    return int(tensor.outline[0, LOW])


def shifted(model, choose):
    """Moves the uses that `choose` picks from the tensors to fresh bytes."""
    program, *_ = whole(model)
    arena = program.parameters[0]
    uses = choose(tensors_in(program, arena))
    return with_moves(program, arena, dict.fromkeys(uses, 1 << 16), 1 << 17)


def all_but_one_kernel(uses):
    left = next(use for use in uses if use.operand in ("ifm", "ofm"))
    return [use for use in uses if use is not left]


def test_moved_feature_maps_and_tensors_of_the_cpu(model):
    count = len(tensors_in(program := whole(model)[0], program.parameters[0]))
    for number in range(count):
        prove(model, shifted(model, lambda tensors, n=number: tensors[n].uses))
        with pytest.raises(CheckError):  # one kernel goes on using the old place
            prove(model, shifted(model, lambda tensors, n=number: all_but_one_kernel(tensors[n].uses)))


def test_an_output_on_top_of_what_its_own_kernel_reads(model):
    program, index, _ = whole(model)
    arena = program.parameters[0]
    [tensor] = (w for w in tensors_in(program, arena) if (w.uses[0].index, w.uses[0].operand) == (index, "ofm"))
    distance = program.operations[index].ifm.tiles[0].offset - low_of(tensor)
    with pytest.raises(CheckError, match="overwrites bytes that it reads"):
        prove(model, with_moves(program, arena, dict.fromkeys(tensor.uses, distance), 1 << 17))


@pytest.mark.parametrize(("distance", "may_reuse", "passes"), [(0, True, True), (0, False, False), (16, True, False)])
def test_the_cpu_may_quantise_in_place_only_under_a_budget_and_from_the_start(distance, may_reuse, passes):
    net = Tangle(2)
    floats = net.graph.tensor((1, 4, 4, 8), "float32", name="floats")
    x = net.apply("QUANTIZE", [floats], net.tensor((1, 4, 4, 8), 0.05))
    model = open_model(build(net.graph.serialise([floats], [net.conv(x, 8).number])))
    [program] = joined(model.programs())
    arena = program.parameters[0]
    source, result, last = tensors_in(program, arena)
    distances = dict.fromkeys(source.uses, 128 - low_of(source)) | dict.fromkeys(
        result.uses, 128 + distance - low_of(result)
    )
    distances |= dict.fromkeys(last.uses, -low_of(last))
    data = emit(model, split(with_moves(program, arena, distances, 640))).data
    if passes:
        read_back_and_prove(model, data, None, may_reuse)
    else:
        with pytest.raises(CheckError, match="overlaps another of its tensors"):
            read_back_and_prove(model, data, None, may_reuse)

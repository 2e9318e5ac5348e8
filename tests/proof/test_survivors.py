"""Every word of the payload, every wait and every byte that outlives a call is under the proof."""

from dataclasses import replace

import numpy as np
import pytest

import npu_encode
from npu_encode import CheckError
from npu_encode.containers.container import CallContent
from npu_encode.containers.detect import open_model
from npu_encode.npu.memory import Address
from npu_encode.npu.operations import Copy, Kernel
from npu_encode.npu.u55.commands import COMMANDS
from npu_encode.npu.waits import KERNELS_DONE
from npu_encode.proof.files import read_back_and_prove
from tests.support.builds import BUILDS
from tests.support.programs import edited, write_steps, write_stream
from tests.support.tangles import Tangle
from tests.support.vela import build, example

OLD_CORE = "--debug-force-legacy-core"


def with_commands(model, number, commands):
    contents = {call: CallContent(call.payload.commands, call.constants.content) for call in model.calls}
    return model.rewritten(contents | {model.calls[number]: contents[model.calls[number]]._replace(commands=commands)})


def overwriting(model, number, offset):
    """The file in which a call ends by copying 16 constant bytes to an offset of the arena."""
    call = model.calls[number]
    copy = Copy(source=Address(call.constants, 0), length=16, destination=Address(call.regions[1], offset))
    program = call.stream.program()
    return with_commands(model, number, write_stream(replace(program, operations=(*program.operations, copy))))


def offset_of(model, choose):
    graph = model.model.subgraphs[0]
    return next(model.arena_plan[0][n] for n, tensor in enumerate(graph.tensors) if choose(n, tensor, graph))


def two_convolutions(seed=0):
    net = Tangle(seed)
    x = net.input(1, 20, 20, 8)
    return net.serialise(net.add(x, net.conv(net.conv(x, 24), 8)), net.conv(x, 4))


def lstm():
    net = Tangle(1)
    return net.serialise(net.lstm(net.lstm(net.input(1, 3, 40), 32), 16))


@pytest.mark.parametrize("flags", [(), ("--cop-format=COP2",)], ids=["COP1", "COP2"])
def test_a_change_to_any_word_of_the_header_fails(flags):
    model = example("keyword", "ethos-u55-128", *flags)
    header = model.calls[0].payload.header
    start = model.data.index(header)
    for at in range(start + 3, start + len(header), 4):
        with pytest.raises(CheckError):
            read_back_and_prove(model, model.data[:at] + bytes([model.data[at] ^ 0x10]) + model.data[at + 1 :])


def test_a_change_to_any_command_fails_or_is_in_a_register_that_no_address_depends_on():
    net = Tangle(2)
    model = open_model(build(net.serialise(net.random_logistic(net.conv(net.input(1, 4, 4, 8), 8)))))
    commands, accepted = model.calls[0].payload.commands, set()
    names = [name for _, name, _ in COMMANDS.read(commands)]
    for position, name in enumerate(names):
        changed = edited(commands, name, lambda value: value ^ 1, names[:position].count(name))
        try:
            read_back_and_prove(model, with_commands(model, 0, changed))
            accepted.add(name.partition("_")[2])
        except CheckError:
            pass
    assert set(names) - COMMANDS.registers >= {"CONV", "DMA_START", "DMA_WAIT", "STOP"}
    assert accepted <= {
        "BASE1",
        "BASE2",
        "BASE3",
        "HEIGHT1_M1",
        "STRIDE_C",
        "HEIGHT0_M1",
        "WIDTH0_M1",
        "BLK_HEIGHT_M1",
        "",
    }


def test_the_stop_mask_is_kept_and_proved():
    model = example("keyword")
    masked = open_model(with_commands(model, 0, edited(model.calls[0].payload.commands, "STOP", lambda _: 2)))
    with pytest.raises(CheckError, match="mask of OP_STOP"):
        read_back_and_prove(masked, model.data)
    assert open_model(npu_encode.compile(masked.data).data).calls[0].stream.stop_mask == 2


def test_a_wait_that_alone_holds_a_kernel_back_is_kept_and_proved():
    model = example("keyword")
    steps = list(model.calls[0].stream.steps)
    last = max(n for n, step in enumerate(steps) if isinstance(step, Kernel))
    eager = replace(steps[last], block_dependency=3)
    waiting, racing = (
        with_commands(model, 0, write_steps([*steps[:last], *wait, eager], model.accelerator))
        for wait in ([KERNELS_DONE], [])
    )
    with pytest.raises(CheckError, match="BLOCKDEP is too weak"):
        read_back_and_prove(open_model(waiting), racing)
    assert open_model(npu_encode.compile(waiting).data).calls[0].stream.steps[-2] == KERNELS_DONE


def test_overwriting_an_input_that_was_left_whole_fails():
    model = open_model(build(two_convolutions()))
    with pytest.raises(CheckError, match="an input that was left whole"):
        read_back_and_prove(model, overwriting(model, 0, offset_of(model, lambda n, _, graph: n in graph.inputs)))


def test_overwriting_state_fails():
    model = open_model(build(lstm()))
    with pytest.raises(CheckError, match=r"ends up different|left different"):
        read_back_and_prove(model, overwriting(model, 0, offset_of(model, lambda _, tensor, __: tensor.isVariable)))


def test_overwriting_a_tensor_that_passes_unlisted_between_npu_operators_fails():
    net = Tangle(1)
    early = net.conv(net.input(1, 8, 8, 8), 16)
    model = open_model(build(net.serialise(net.add(early, net.conv(net.on_the_cpu(net.conv(early, 16)), 16)))))
    first = next(step for step in model.calls[0].stream.steps if isinstance(step, Kernel))
    with pytest.raises(CheckError, match=r"ADD .* is the first to compute other values"):
        read_back_and_prove(model, overwriting(model, 0, first.ofm.tiles[0].offset))


def test_placement_leaves_an_input_whole_that_vela_leaves_whole():
    net = Tangle(3)
    source = net.serialise(net.conv(net.conv(net.input(1, 24, 24, 16), 32, stride=(2, 2)), 16))
    model = open_model(build(source, "ethos-u55-128", "--disable-buffering"))
    result = npu_encode.compile(model.data, memory_mode="Shared_Sram", flash_budget="1M", sram_budget="1M")
    start, after = offset_of(model, lambda n, _, graph: n in graph.inputs), open_model(result.data)
    copies = [step for step in after.calls[0].stream.steps if isinstance(step, Copy)]
    assert copies and not any(start <= copy.destination.offset < start + 24 * 24 * 16 for copy in copies)


def test_state_among_the_inputs_of_a_raw_file_survives_and_verify_carries_it():
    options = BUILDS["standard"] | {"format": "raw", "vela_args": [OLD_CORE]}
    plain, placed = (npu_encode.compile(lstm(), placement=each, **options).data for each in (False, True))
    model = open_model(plain)
    assert len(model.updated_inputs) == 4 and npu_encode.verify(plain, placed).equal
    damaged = overwriting(model, 0, model.ports[model.calls[0]].inputs[max(model.updated_inputs)].offset)
    with pytest.raises(CheckError, match="ends up different"):
        read_back_and_prove(model, damaged)
    assert "the state after" in npu_encode.verify(plain, damaged).differences[0].trial


@pytest.mark.parametrize("side", ["inputs", "outputs"])
@pytest.mark.parametrize("field", ["scale", "zeroPoint"])
def test_verify_names_another_quantisation(side, field):
    model = example("keyword")
    graph = model.model.subgraphs[0]
    vector = getattr(graph.tensors[getattr(graph, side)[0]].quantization, field)
    at = vector.ctypes.data - np.frombuffer(model.data, np.uint8).ctypes.data
    result = npu_encode.verify(model.data, model.data[:at] + (vector + 1).tobytes() + model.data[at + vector.nbytes :])
    assert not result.equal and not result.differences
    assert f"the {side[:-1]} " in result.mismatches[0] and field[:4] in result.mismatches[0]


def test_verify_names_another_architecture_version():
    data = example("keyword").data
    result = npu_encode.verify(data, data.replace(bytes.fromhex("01600610"), bytes.fromhex("01600710")))
    assert "architecture version 1.0.6" in result.mismatches[0]

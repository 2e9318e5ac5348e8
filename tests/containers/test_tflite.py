import contextlib
import math

import pytest
import tflite
from hypothesis import given
from hypothesis import strategies as st

import npu_encode
from npu_encode import InputError
from npu_encode.containers.container import CallContent
from npu_encode.containers.detect import open_model
from npu_encode.containers.payload import read_payload
from tests.support.vela import example


@pytest.mark.parametrize("flags", [(), ("--cop-format=COP2",), ("--debug-force-legacy-core",)])
@given(sizes=st.lists(st.integers(1, 3000), min_size=3, max_size=3))
def test_new_contents_of_any_size_leave_all_else_as_it_was(flags, sizes):
    model = example("mixed", "ethos-u55-128", *flags)
    commands, pool = [b"\1\2\3\4" * size for size in sizes[:2]], b"\7" * sizes[2]
    data = model.rewritten({call: CallContent(new, pool) for call, new in zip(model.calls, commands, strict=True)})

    after = open_model(data)
    assert [call.payload.commands for call in after.calls] == commands
    assert after.surroundings() == model.surroundings()
    graph = (root := tflite.Model.GetRootAs(data, 0)).Subgraphs(0)
    constants = graph.Tensors(graph.Operators(2).Inputs(1))
    assert root.Buffers(constants.Buffer()).DataAsNumpy().tobytes() == pool
    assert constants.ShapeAsNumpy().tolist() == [len(pool)]
    assert data.index(after.calls[1].payload.header) % 16 == 0


@pytest.mark.parametrize("flags", [(), ("--cop-format=COP2",)])
def test_a_payload_is_written_as_vela_writes_it(flags):
    model = example("mixed", "ethos-u55-128", *flags)
    first, second = (call.payload for call in model.calls)
    assert len(first.commands) != len(second.commands)
    assert first.with_commands(second.commands) == second.header + second.commands
    long = bytes(4 * 70000)
    assert read_payload(first.with_commands(long)).commands == long


@given(st.data())
def test_a_damaged_file_gives_an_input_error_or_opens(data):
    whole = bytearray(example("mixed").data)
    with pytest.raises(InputError):
        open_model(bytes(whole[: data.draw(st.integers(0, len(whole) - 17))]))
    whole[data.draw(st.integers(0, 1500) | st.integers(0, len(whole) - 1))] ^= data.draw(st.integers(1, 255))
    with contextlib.suppress(InputError):
        assert all(call.stream.steps for call in open_model(bytes(whole)).calls)


@pytest.mark.parametrize("flags", [(), ("--debug-force-legacy-core",)])
@pytest.mark.parametrize("name", ["keyword", "mixed"])
def test_the_arena_reaches_the_end_of_every_planned_tensor(name, flags):
    model = example(name, "ethos-u65-256", *flags)
    graph = (root := tflite.Model.GetRootAs(model.data, 0)).Subgraphs(0)
    entries = map(root.Metadata, range(root.MetadataLength()))
    [plan] = [root.Buffers(each.Buffer()) for each in entries if each.Name() == b"OfflineMemoryAllocation"]
    offsets = plan.DataAsNumpy().view("<i4")[3:].tolist()
    sizes = [math.prod(graph.Tensors(number).ShapeAsNumpy().tolist()) for number in range(len(offsets))]
    widths = [4 if graph.Tensors(n).Type() == tflite.TensorType.FLOAT32 else 1 for n in range(len(offsets))]
    end = max(offset + size * width for offset, size, width in zip(offsets, sizes, widths, strict=True) if offset >= 0)
    assert npu_encode.inspect(model.data).arena_bytes == end + -end % 16 >= model.sram_bytes

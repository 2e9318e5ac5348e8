"""ExecuTorch programs: their methods, their pools, and what their flatbuffers may look like."""

import json
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import npu_encode
from npu_encode.cli.main import main
from npu_encode.containers.container import CallContent
from npu_encode.containers.detect import open_model
from tests.support import files
from tests.support.paths import MODELS, shared
from tests.support.vela import build


def case(name):
    return shared(f"cases/programs/{name}.pte")


def test_a_method_is_chosen_by_its_name():
    model = case("two_methods")
    stem, head = (npu_encode.run(model, method=name) for name in ("a_stem", "b_head"))
    assert stem.outputs[0].values.shape != head.outputs[0].values.shape
    assert "--method runs 'b_head'" in " ".join(npu_encode.run(model).notices)
    [details] = npu_encode.Interpreter(model, method="b_head").get_output_details()
    assert tuple(details["shape"]) == head.outputs[0].values.shape
    assert npu_encode.run(model, method="b_head", delegate=0).cycles == head.cycles != stem.cycles
    with pytest.raises(npu_encode.InputError, match="no method 'c' with instructions; give 'a_stem' or 'b_head'"):
        npu_encode.run(model, method="c")


@pytest.mark.parametrize("flags", [[], ["--layers"]])
def test_inspect_does_not_add_up_methods(flags, capsys):
    model = case("two_methods")
    cycles = {name: npu_encode.run(model, method=name).cycles for name in ("a_stem", "b_head")}
    assert {each.name: each.cycles for each in npu_encode.inspect(model).methods} == cycles
    assert main(["inspect", str(model), *flags]) == 0
    printed = capsys.readouterr().out
    assert all(f" {each:,}" in printed for each in cycles.values()) and f"{sum(cycles.values()):,}" not in printed


def test_both_pools_are_shown_and_counted(tmp_path, capsys):
    """The file lists 34,560 bytes of buffers, and its delegate a scratch of 18,336."""
    model, line = str(case("float_ports")), f"-o {tmp_path}/m.pte --report {tmp_path}/r.html --sram-budget".split()
    assert main(["inspect", model, "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    pools = {each["name"]: each["size_bytes"] for each in found["pools"]}
    assert pools == {"method_allocator_planned": 34_560, "temp_allocator": 18_336} and found["sram_bytes"] == 52_896
    assert main(["compile", model, *line, "20K"]) == 1
    assert "method_allocator_planned (34,560)" in capsys.readouterr().err and not list(tmp_path.iterdir())
    assert main(["compile", model, *line, "53001"]) == 0
    for text in (capsys.readouterr().out, (tmp_path / "r.html").read_text()):
        assert all(each in text for each in (*pools, "34,560"))
    data = (tmp_path / "m.pte").read_bytes()
    assert 34_560 + scratch_bytes(data) == npu_encode.inspect(data).sram_bytes <= 53_001


def scratch_bytes(data):
    return struct.unpack_from("<I", data, data.index(b"scratch_size") + 32)[0]


def refilled(model, scratch):
    return model.rewritten(
        {call: CallContent(call.payload.commands, call.constants.content[:16], {1: scratch}) for call in model.calls}
    )


@settings(max_examples=20)
@given(st.integers(1, 1 << 20))
def test_a_scratch_size_is_the_next_multiple_of_16(needed):
    size = scratch_bytes(refilled(open_model(case("float_ports").read_bytes()), needed))
    assert size % 16 == 0 and needed <= size < needed + 16


def test_a_header_that_repeats_the_scratch_size_follows_it():
    flags = "--output-format=raw", "--cop-format=COP2", "--optimise=Size"
    given = files.pte(build((MODELS / "keyword.tflite").read_bytes(), "ethos-u55-128", *flags), False)
    data = npu_encode.compile(given, memory_mode="Shared_Sram", sram_budget=scratch_bytes(given) + 5001).data
    (staging,) = struct.unpack_from("<Q", data, data.index(b"COP2") + 52)
    assert staging == scratch_bytes(data) != scratch_bytes(given) and staging % 16 == 0


def test_a_file_whose_tables_share_a_vtable_shrinks():
    result = npu_encode.compile(case("shared_vtable"))
    assert len(result.data) < case("shared_vtable").stat().st_size
    assert npu_encode.verify(case("shared_vtable"), result.data).equal


@settings(max_examples=10)
@given(st.sampled_from([4, 8, 16, 24, 64]), st.data())
def test_the_size_in_a_vtable_neither_hides_a_change_nor_feigns_one(size, choices):
    data = bytearray(case("float_ports").read_bytes())
    root = open_model(bytes(data)).file.root
    scale = next(each["value"] for each in root["plans"][0]["values"] if data[each.positions[0]] == 4)
    for table in (root["delegate_data"][0], scale):
        struct.pack_into("<H", data, table.start - struct.unpack_from("<i", data, table.start)[0] + 2, size)
    model = open_model(bytes(data))
    assert open_model(refilled(model, 18_336)).surroundings() == model.surroundings()
    data[scale.positions[0] + choices.draw(st.integers(0, 7))] ^= 1
    assert open_model(bytes(data)).surroundings() != model.surroundings()


def test_a_program_without_a_delegate_names_what_stayed_on_the_cpu():
    with pytest.raises(npu_encode.InputError, match="no Ethos-U delegate: aten::convolution stayed on the CPU"):
        npu_encode.inspect(case("nothing_delegated"))
    with pytest.raises(npu_encode.InputError, match="only OtherXBackend"):
        npu_encode.inspect(case("float_ports").read_bytes().replace(b"EthosUBackend", b"OtherXBackend"))

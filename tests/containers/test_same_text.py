"""`--format same`: the user's own C, with nothing changed but the arrays' values and their lengths."""

import re
import shutil
import subprocess
from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st

import npu_encode
from npu_encode.cli.main import main
from npu_encode.containers.container import CallContent
from npu_encode.containers.detect import open_model
from npu_encode.containers.source.arrays import c_arrays
from npu_encode.containers.source.respelling import new_values
from npu_encode.containers.source.text import SourceText
from tests.support import files
from tests.support.paths import MODELS, require, shared
from tests.support.vela import example

VELAS = example("keyword", "ethos-u55-128", "--debug-force-legacy-core").data


@cache
def shrunk():
    return npu_encode.compile(VELAS).data


def hexadecimal(data):
    return files.xxd(data).partition("{")[2].partition("}")[0]


def kit(data):
    return f"""#include <cstddef>
#include <cstdint>
#define MODEL_TFLITE_ATTRIBUTE __attribute__((section("nn_model")))
namespace arm {{ namespace app {{ namespace kws {{
extern const int g_FrameLength = 640;
static const uint8_t nn_model[] MODEL_TFLITE_ATTRIBUTE =
{{{hexadecimal(data)}}};
const uint8_t * GetModelPointer() {{ return nn_model; }}
size_t GetModelLen()
{{
    return {len(data)};
}}
}}}}}}
"""


def cmsis(data):
    return f"""#include <stdint.h>
__attribute__((aligned(16), section("ethos_model")))
const uint8_t kws_vela_tflite[] = {{{hexadecimal(data)}}};
const unsigned int kws_vela_tflite_len = {len(data)}U;
"""


def zephyr(data):
    """Its other numbers equal the old length by chance."""
    return f"""#include <stdint.h>
#define TENSOR_ARENA_SIZE {len(VELAS)}
#define MODEL_BYTES 0x{len(data):06X}
const char *modelName = "kws";
uint8_t networkModelData[MODEL_BYTES] __attribute__((aligned(16), section("tflm_model"))) = {{{hexadecimal(data)}}};
uint8_t other[{len(VELAS)}]; // {len(VELAS)} bytes
"""


def core_platform(data):
    return f"""unsigned long tensorArenaSize = {len(VELAS)};
unsigned char networkModelData[{len(data)}] __attribute__((section("network_model_sec"))) = {{{hexadecimal(data)}}};"""


def executorch(data):
    rows = "".join(f"0x{byte:02x}, " + "\n" * (n % 32 == 31) for n, byte in enumerate(data)).rstrip()
    return f'__attribute__((section("network_model_sec"), aligned(16))) unsigned char model_pte[] = {{\n{rows}}};\n'


def tflite_micro(data):
    values = ",".join(map(hex, data))
    return f"alignas(16) const unsigned char g_kws[] = {{{values}}};\nconst int g_kws_size = {len(data)};"


def columns(data):
    rows = ",\n".join(",".join(f"{byte:4}" for byte in data[at : at + 10]) for at in range(0, len(data), 10))
    return f"const unsigned char m[] = {{\n{rows}\n}};"


def same(folder, name, content, **options):
    (folder / name).write_bytes(content)
    result = npu_encode.compile(folder / name, folder / "out" / name, format="same", **options)
    return result, (folder / "out" / name).read_bytes()


@pytest.mark.parametrize("vendor", [kit, cmsis, zephyr, core_platform, executorch, tflite_micro, columns])
def test_a_vendors_file_is_what_their_tool_would_write_for_the_smaller_model(vendor, tmp_path):
    result, text = same(tmp_path, "model.cc", vendor(VELAS).encode())
    assert text.decode() == vendor(shrunk()) and not result.notices
    require(shutil.which("g++"), "g++ is not installed")
    subprocess.run(["g++", "-fsyntax-only", "-Werror=narrowing", tmp_path / "out/model.cc"], check=True)


@pytest.mark.parametrize("form", files.C_FORMS)
def test_encodings_comments_and_spellings_stay(form):
    write = files.C_FORMS[form]
    for new in (shrunk(), VELAS + VELAS[:1000]):
        assert open_model(write(VELAS)).envelope.refill(new).content == write(new)


def test_bytes_that_are_no_text_in_any_encoding_stay(tmp_path):
    comment = b"/* \x81\x8d\xff \xe2\x82 */\r\n// \x93quoted\x94\r"
    assert same(tmp_path, "m.c", comment + files.xxd(VELAS).encode())[1] == comment + files.xxd(shrunk()).encode()


@given(
    st.binary(min_size=1, max_size=60),
    st.binary(min_size=1, max_size=60),
    st.sampled_from(["{}", "0x{:02X}u", "(char){:#x}", "0{:o}"]),
)
def test_any_new_values_read_back(old, new, spelling):
    source = SourceText(("char a[] = {" + ", /* , */\n".join(map(spelling.format, old)) + "};").encode())
    [array] = c_arrays(source)
    assert [each.data for each in c_arrays(SourceText(source.edited(new_values(source, array, new))))] == [new]


def test_a_header_that_states_the_length_is_written_too_and_never_over_the_old_one(tmp_path):
    header = "constexpr unsigned int g_kws_size = {};\nextern const unsigned char g_kws[];\n"
    (tmp_path / "data.h").write_text(header.format(len(VELAS)))
    same(tmp_path, "m.cc", b'#include "some/folder/data.h"\n' + tflite_micro(VELAS).encode())
    assert (tmp_path / "out/data.h").read_text() == header.format(len(shrunk()))
    with pytest.raises(npu_encode.InputError, match=r"would destroy the input .*data\.h"):
        npu_encode.compile(tmp_path / "m.cc", tmp_path / "n.cc", format="same")
    assert not (tmp_path / "n.cc").exists()


def test_a_source_model_in_c_is_compiled_in_its_place(tmp_path):
    source = (MODELS / "mixed.tflite").read_bytes()
    result, text = same(tmp_path, "m.c", files.xxd(source).encode(), accelerator_config="ethos-u55-128")
    assert text == files.xxd(result.data).encode() and open_model(text).calls


def without_numbers(path):
    return re.sub(r"(?:(?:0x)?[0-9a-f]+\b[,\s]*)+", "#", path.read_text())


@pytest.mark.parametrize(
    "name", ["one_file_compiled.cpp", "three_files/sub_0000_command_stream.c", "three_files/sub_0000_tensors.c"]
)
@pytest.mark.parametrize("flags", [[], ["--no-placement"]], ids=["placed", "unplaced"])
def test_sources_with_separate_arrays(name, flags, tmp_path):
    given, twin = shared(f"cases/reports/{name}"), shared("cases/reports/keyword_vela.tflite")
    assert npu_encode.inspect(given).npu_operators == npu_encode.inspect(twin).npu_operators
    assert main(["compile", str(given), "-o", f"{tmp_path}/", "--format", "same", *flags]) == 0
    before, after = (npu_encode.inspect(path) for path in (given, tmp_path / given.name))
    assert after.file_bytes < before.file_bytes - 1500 and after.sram_bytes == before.sram_bytes
    assert npu_encode.verify(twin, tmp_path / given.name).equal
    for path in tmp_path.iterdir():
        assert without_numbers(path) == without_numbers(given.with_name(path.name))
        assert not re.search(r"\b(2912|9344)\b", path.read_text())
    if flags:
        [ours], [theirs] = (
            open_model(npu_encode.compile(each, placement=False).data).calls for each in (tmp_path / given.name, twin)
        )
        assert (ours.payload, ours.constants.content) == (theirs.payload, theirs.constants.content)


@pytest.mark.parametrize("core", [(), ("--debug-force-legacy-core",)], ids=["new core", "old core"])
def test_an_eon_source_with_a_cpu_operator_keeps_its_plan(core, tmp_path):
    vela = example("mixed", "ethos-u55-128", *core)
    result, text = same(tmp_path, "m.cpp", files.eon(vela).encode(), memory_mode="Shared_Sram")
    after = open_model(text)
    assert after.arena_plan == vela.arena_plan and not result.after.missing_kernels
    assert result.after.file_bytes < result.before.file_bytes or not core  # the new core leaves nothing to gain here
    assert result.after.file_bytes <= result.before.file_bytes
    pairs = zip(vela.calls, after.calls, strict=True)
    refilled = vela.rewritten({old: CallContent(new.payload.commands, new.constants.content) for old, new in pairs})
    assert npu_encode.verify(MODELS / "mixed.tflite", refilled).equal
    with pytest.raises(npu_encode.InputError, match="write it with --format same"):
        npu_encode.compile(tmp_path / "m.cpp", tmp_path / "m.tflite")


def test_a_missing_file_of_the_three_is_named(tmp_path):
    for part in ("command_stream", "tensors"):
        shutil.copy(shared(f"cases/reports/three_files/sub_0000_{part}.c"), tmp_path)
    with pytest.raises(npu_encode.InputError, match=r"sub_0000_model_data\.c is missing"):
        npu_encode.inspect(tmp_path / "sub_0000_command_stream.c")


@pytest.mark.parametrize("part", ["model_data", "tensors"])
def test_a_file_of_the_three_that_was_never_fetched_is_called_an_lfs_pointer(part, tmp_path):
    folder = shutil.copytree(shared("cases/reports/three_files"), tmp_path / "own", copy_function=shutil.copyfile)
    (folder / f"sub_0000_{part}.c").write_text(files.LFS_POINTER)
    with pytest.raises(npu_encode.InputError, match=rf"sub_0000_{part}\.c: this is a Git LFS pointer"):
        npu_encode.inspect(folder / "sub_0000_command_stream.c")

"""Sources with a build for each of several NPUs. The C preprocessor says which text belongs to which."""

import json
import shutil
import subprocess
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import npu_encode
from npu_encode.cli.main import main
from npu_encode.containers.detect import open_builds, open_model
from tests.support import files
from tests.support.paths import MODELS, require
from tests.support.vela import example

NPUS = ("ethos-u55-128", "ethos-u55-256")
CHAINS = {
    "elif": "#if NPU == 0\n{}\n#elif NPU == 1\n{}\n#else\n#error no NPU\n#endif\n",
    "else": "#ifndef GUARD\n#define GUARD\n  # if !NPU // one\n{}\n  # else\n{}\n  # endif\n#endif\n",
    "apart": "#if (NPU == 0)\n{}\n#endif\n#if (NPU == 1)\n{}\n#endif\n",
    "nested": "#if NPU < 2\n#if NPU < 1\n{}\n#else\n#if 0\n#else\n{}\n#endif\n#endif\n#endif\n",
}


def builds():
    return [example("keyword", npu, "--debug-force-legacy-core") for npu in NPUS]


def preprocessed(text, number):
    require(shutil.which("cpp"), "cpp is not installed")
    return subprocess.run(["cpp", "-P", f"-DNPU={number}"], input=text, capture_output=True, check=True).stdout


@cache
def two_eon_builds():
    """Their tables stand in other chains than their arrays."""
    halves = [files.eon(each).partition("TensorInfo_t") for each in builds()]
    arrays, tables = [each[0] for each in halves], ["".join(each[1:]) for each in halves]
    return (CHAINS["elif"].format(*arrays) + CHAINS["elif"].format(*tables)).encode()


def test_every_build_shrinks_in_its_place(tmp_path, capsys):
    (given := tmp_path / "m.cpp").write_bytes(two_eon_builds())
    line = f"compile {given} -o {tmp_path}/new/ --format same --no-placement --report {tmp_path}/r.html --json"
    assert main(line.split()) == 0
    [summary] = json.loads(capsys.readouterr().out)["models"]
    assert [each["accelerator"] for each in summary["builds"]] == list(NPUS)
    for number, vela in enumerate(builds()):
        own = preprocessed((tmp_path / "new/m.cpp").read_bytes(), number)
        assert open_model(own).stored_bytes(open_model(own).calls) < vela.stored_bytes(vela.calls)
        assert open_model(own).accelerator == vela.accelerator and npu_encode.verify(vela.data, own, runs=1).equal
        assert NPUS[number] in (tmp_path / f"r_{number}.html").read_text()


def test_inspect_and_run_tell_the_builds_apart(tmp_path, capsys):
    (given := tmp_path / "m.cpp").write_bytes(two_eon_builds())
    cycles = [npu_encode.inspect(each.data).cycles for each in builds()]
    assert [each.cycles for each in npu_encode.inspect(given).builds] == cycles and cycles[0] != cycles[1]
    assert npu_encode.run(given, accelerator_config=NPUS[1]).cycles == cycles[1]
    assert main(["inspect", str(given)]) == 0
    assert f"`#elif NPU == 1`:\n{given}: tflite for ethos-u55-256" in capsys.readouterr().out
    with pytest.raises(npu_encode.InputError, match=r"2 different builds.*--format same"):
        npu_encode.compile(given, tmp_path / "m.tflite")


def test_verify_finds_a_fault_in_the_second_build():
    first, second = (each.data for each in builds())
    other = example("keyword", NPUS[1], "--debug-force-legacy-core").calls[0].constants.content
    scales = npu_encode.inspect(second).npu_operators[0].constants
    at = second.index(other) + [each for each in scales if each.kind == "scales"][-1].offset
    faulty = second[: at + 1] + bytes([second[at + 1] ^ 0x40]) + second[at + 2 :]
    good, bad = (CHAINS["elif"].format(files.xxd(first), files.xxd(each)).encode() for each in (second, faulty))
    assert npu_encode.verify(MODELS / "keyword.tflite", good, runs=1).equal
    assert {each.part for each in npu_encode.verify(good, bad).differences} == {"the build under `#elif NPU == 1`"}
    assert "only" in npu_encode.verify(good, good.replace(b"NPU == 1", b"NPU == 2"), runs=0).mismatches[0]


TINY = (MODELS / "mixed.tflite").read_bytes()


@settings(max_examples=6)
@given(st.sampled_from(list(CHAINS.values())), st.lists(st.integers(0, 40), min_size=4, max_size=4), st.booleans())
def test_each_build_gets_its_own_array_and_length(chain, paddings, is_one_declaration):
    def source(*models):
        values = [files.xxd(each).partition("{")[2].partition("\n}")[0] + "," for each in models]
        lengths = chain.replace("GUARD", "OTHER").format(*(f"#define MODEL_LEN {len(each)}" for each in models))
        array = "unsigned char model[MODEL_LEN] = {{\n{}\n}};"
        arrays = array.format(chain.format(*values)) if is_one_declaration else chain.format(*map(array.format, values))
        return (lengths + arrays).encode()

    models = [TINY + bytes(padding) for padding in paddings]
    found = open_builds(source(*models[:2]))
    assert [each.data for each in found] == models[:2]
    result = found[0].envelope.refill(*models[2:]).content
    for number in range(2):
        assert preprocessed(result, number).split() == preprocessed(source(*models[2:]), number).split()


def test_a_length_that_two_builds_share_is_refused_unless_they_still_agree():
    arrays = [files.xxd(TINY + tail).partition("unsigned int")[0] for tail in (b"ab", b"cd")]
    text = f"int model_tflite_len = {len(TINY) + 2};\n" + CHAINS["elif"].format(*arrays)
    refill = open_builds(text.encode())[0].envelope.refill
    assert refill(TINY + b"a", TINY + b"c").content.startswith(b"int model_tflite_len = %d;" % (len(TINY) + 1))
    with pytest.raises(npu_encode.InputError, match="the source:1: several builds"):
        refill(TINY + b"ab", TINY + b"c")


def test_a_build_for_the_cpu_stays_as_it_is(tmp_path):
    text = CHAINS["else"].format(files.xxd(TINY), files.xxd(builds()[0].data)).encode()
    result = npu_encode.compile(text, tmp_path / "m.c", format="same", placement=False)
    assert (tmp_path / "m.c").read_text() == CHAINS["else"].format(files.xxd(TINY), files.xxd(result.data))
    assert len(result.data) < len(builds()[0].data)

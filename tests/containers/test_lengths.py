"""Lengths and checksums around a vendor's array. A C++ compiler says what the rewritten source means."""

import hashlib
import shutil
import subprocess
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import npu_encode
from npu_encode.containers.detect import open_model
from npu_encode.containers.source.expressions import tokens_of, whole_expression
from tests.support import files
from tests.support.paths import MODELS, require
from tests.support.vela import example

GIVEN = (MODELS / "keyword.tflite").read_bytes()
OLD = GIVEN + bytes(20_000 - len(GIVEN))  # 1,250 rows of 16 bytes
NEW = GIVEN + bytes(19_200 - len(GIVEN))
ARRAY = "const unsigned char model[] = {" + ",".join(map(str, OLD)) + "};\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rewritten(sources, main="src/model.cc"):
    """Writes the sources, and then into `new/` what they become around the shorter array."""
    for name, text in sources.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text.replace("ARRAY\n", ARRAY))
    content, companions, _ = open_model(Path(main).read_bytes(), Path(main)).envelope.refill(NEW)
    for name, data in {Path("model.cc"): content, **companions}.items():
        ("new" / name).parent.mkdir(parents=True, exist_ok=True)
        ("new" / name).write_bytes(data)
    return content.decode()


def require_true(claims, source="new/model.cc"):
    require(shutil.which("g++"), "g++ is not installed")
    checks = "".join(f"static_assert({each});\n" for each in claims)
    text = f'#include <cstdint>\n#include <cstddef>\n#include "{source}"\n{checks}'
    subprocess.run(["g++", "-std=c++17", "-fsyntax-only", "-xc++", "-"], input=text, text=True, check=True)


@pytest.mark.parametrize(
    "text",
    [
        "constexpr unsigned model_len = 1250 * 16;",
        "constexpr unsigned model_len = (19u << 10) + 0x220;",
        "constexpr auto model_len = static_cast<size_t>(5000) * sizeof(uint32_t);",
        "constexpr size_t model_len{047040};",
        "enum { kArenaSize = 20000, model_len = 20'000 };\nstatic_assert(kArenaSize == 20000);",
        "#define KB 1024\n#define N (19 * KB + 544)\nconstexpr int model_len = N;\nstatic_assert(KB == 1024);",
        "#define MODEL_ROWS 1250\nconstexpr int model_len = MODEL_ROWS * 16;\nstatic_assert(MODEL_ROWS == 1200);",
        "constexpr int model_words = 20000 / 4, model_len = 4 * model_words;",
        "constexpr size_t GetModelLen() { return 2 * 10000; }\nconstexpr size_t model_len = GetModelLen();",
        "struct Blob { const void *at; int n; };\nconstexpr Blob blob = {model, 20000};\n#define model_len blob.n",
        "constexpr uint32_t model_sizes[] = {16, 20000};\n#define model_len model_sizes[1]",
        "constexpr unsigned model_len = sizeof(model), model_words = model_len / 4, kFrameLength = 20000;\n"
        "static_assert(kFrameLength - 1 == 19999);",
        "#if 0\nconstexpr int model_len = UNKNOWN;\n#else\nconstexpr int model_len = 20000;\n#endif",
    ],
)
def test_a_length_stays_true_however_it_is_written(text):
    lines = text.split("\n")
    claims = [line.removeprefix("static_assert(")[:-2] for line in lines if line.startswith("static_assert")]
    rewritten({"src/model.cc": "\n".join(["ARRAY", *(line for line in lines if "static_assert" not in line), ""])})
    require_true(["model_len == 19200", "sizeof(model) == 19200", *claims])


@pytest.mark.parametrize(
    ("include", "headers"),
    [
        ('"../inc/model.h"', {"inc/model.h": "#define MODEL_LEN 20000\n"}),
        ('"gen/sizes.h"', {"src/gen/sizes.h": "#define MODEL_LEN (1250 * 16)\n"}),
        ("<sizes.h>", {"include/sizes.h": "#define MODEL_LEN 20000\n"}),
        ('"app/sizes.h"', {"app/sizes.h": "#define MODEL_LEN 20000\n"}),
        (
            '"all.h"',
            {
                "src/all.h": '#include "../a/b.h"\n#define MODEL_LEN N\n',
                "a/b.h": '#pragma once\n#include "units.h"\n#include "b.h"\n#define N (1250 * ROW)\n',
                "a/units.h": "#define ROW 16\n#define UART_BUFFER_SIZE 20000\n",
            },
        ),
    ],
    ids=["in another folder", "below", "on the search path", "from the root", "behind another"],
)
def test_a_length_in_a_header_stays_true(include, headers):
    rewritten({"src/model.cc": f"#include {include}\nARRAY\nconstexpr unsigned model_len = MODEL_LEN;\n", **headers})
    require_true(["model_len == 19200", *(["UART_BUFFER_SIZE == 20000"] if "a/units.h" in headers else [])])
    assert {name: Path(name).read_text() for name in headers} == headers


def bytewise_crc(data, polynomial):
    crc = 0xFFFF_FFFF
    for byte in data:
        crc ^= byte << 24
        for _ in range(8):
            crc = (crc << 1 ^ (polynomial if crc >> 31 else 0)) & 0xFFFF_FFFF
    return crc


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("int magic = 20000;", "under a name that does not say so"),
        ("#define UART_BUFFER_SIZE (1250 * 16)", "under a name that does not say so"),
        ("const unsigned model_len = FROM_ELSEWHERE;", "cannot be worked out"),
        ("unsigned GetModelLen(void) { return KIB(19) + 544; }", "cannot be worked out"),
        ("#define MODEL_WORDS 5000", "other units"),
        ("const int kModelSizeKb = 20;", "other units"),
        ("enum { MODEL_HEAD = 100, MODEL_BODY = 19900, MODEL_LEN = MODEL_HEAD + MODEL_BODY };", "made of MODEL_HEAD"),
        ("#define WEIGHTS (model + 0x400)", "points into model"),
        ("const void *commands = &model[512];", "points into model"),
        ("enum { N = 20000, model_len = N }; char arena[N];", "arena depends on it too"),
        (f"const unsigned check = {zlib.crc32(OLD):#x}u;", "checksum"),
        (f"const unsigned info[] = {{1, {bytewise_crc(OLD, 0x04C11DB7)}}};", "checksum"),
        (f"#define TOTAL {sum(OLD)}", "checksum"),
        (f"#define TOTAL {np.frombuffer(OLD, '<u4').sum(dtype=np.uint32)}", "checksum"),
        (f'const char *id = "{hashlib.md5(OLD).hexdigest().upper()}";', "checksum"),
        (f"const char id[32] = {{{str(list(hashlib.sha256(OLD).digest()))[1:-1]}}};", "checksum"),
        (f"#define FW_CRC32Q {bytewise_crc(OLD, 0x814141AB):#x}", "checksum"),
        ("const unsigned char kModelCrc8 = 0x5a;", "checksum"),
        ("const unsigned char signature[4] = {9, 8, 7, 6};", "checksum"),
    ],
    ids=lambda value: value[:24],
)
def test_what_cannot_stay_true_is_refused_with_its_place(text, cause):
    with pytest.raises(npu_encode.InputError, match=rf"^inc/model\.h:3: .*{cause}"):
        rewritten({"src/model.cc": '#include "../inc/model.h"\nARRAY\n', "inc/model.h": f"/* a\r\n b */\n{text}\n"})


def test_a_checksum_at_the_end_of_the_array_is_refused():
    signed = OLD + zlib.crc32(OLD).to_bytes(4, "little")
    with pytest.raises(npu_encode.InputError, match="the last bytes are a checksum"):
        open_model(files.xxd(signed).encode()).envelope.refill(NEW + signed[-4:])


def test_a_dimension_from_a_header_that_is_not_found_is_refused():
    with pytest.raises(npu_encode.InputError, match=r"model\.cc:2: the length in \[N\] cannot be worked out"):
        rewritten({"src/model.cc": '#include "absent.h"\n' + ARRAY.replace("[]", "[N]")})


def test_code_that_only_looks_like_a_length_or_a_checksum_stays():
    text = """#define CRC32_POLY 0xEDB88320u
#define GIT_HASH "0123456789abcdef"
#define MODEL_INPUT_SIZE (49 * FEATURES)
#define MODEL_LABEL_COUNT 20
#define MODEL_SIZE_MAX 32768
const unsigned crc_table[] = {0x77073096, 0xEE0E612C};
const unsigned char other[] = {1, 2}; const unsigned other_crc = 0x12345678;
int IsModel(void) { return model[4] == 'T'; }
struct Span { int size() const { return count_; } };
unsigned model_crc(void) { unsigned crc = 0xFFFFFFFF, size = next(); crc ^= 0x1021; return ~crc; }
"""
    assert rewritten({"src/model.cc": "ARRAY\n" + text}).endswith("};\n" + text)


def test_an_arena_that_the_new_plan_outgrows_is_refused():
    old, new = (example("striped", "ethos-u55-128", f"--optimise={aim}") for aim in ("Size", "Performance"))
    text = "#define TENSOR_ARENA_SIZE {}\n" + files.xxd(old.data).replace("{", "{{").replace("}", "}}")
    assert open_model(text.format(new.arena_bytes + 1024).encode()).envelope.refill(new.data).content
    with pytest.raises(npu_encode.InputError, match=r"the source:1: the arena has .* needs"):
        open_model(text.format(new.arena_bytes).encode()).envelope.refill(new.data)


def test_a_refusal_writes_nothing():
    data = (MODELS / "striped_vela.tflite").read_bytes()
    Path("m.c").write_text(f"#define MODEL_CRC {zlib.crc32(data)}\n" + files.xxd(data))
    with pytest.raises(npu_encode.InputError, match=r"m\.c:1: .* checksum"):
        npu_encode.compile("m.c", "out/m.c", format="same", placement=False, report="page.html")
    assert [path.name for path in Path().iterdir()] == ["m.c"]


NUMBERS = st.builds(str.format, st.sampled_from(["{}", "{:#x}L", "0{:o}", "(long){}"]), st.integers(1, 99))
EXPRESSIONS = st.recursive(
    NUMBERS,
    lambda inner: (
        st.builds("({})".format, inner) | st.builds("{} {} {}".format, inner, st.sampled_from("+*&|^"), inner)
    ),
    max_leaves=4,
) | st.builds("9801 - {} / {} % {} << 3 >> 1".format, NUMBERS, NUMBERS, NUMBERS)


@settings(max_examples=3)
@given(st.lists(EXPRESSIONS, min_size=40, max_size=40))
def test_an_expression_has_the_value_that_a_compiler_gives_it(texts):
    values = [whole_expression(tokens_of(text, 0, len(text))).value({}.get) for text in texts]
    require_true([f"({text}) == {value}" for text, value in zip(texts, values, strict=True)], "/dev/null")

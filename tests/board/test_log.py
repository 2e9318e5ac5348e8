import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npu_encode.api.kit import read_kit_log
from npu_encode.board.cases import seeded_inputs
from npu_encode.board.log import read_log
from npu_encode.board.verdicts import report_of
from npu_encode.containers.tensors import TensorInfo
from npu_encode.errors import InputError

LABELS = ["0 net model vela 2000 {cpu} 1", "1 net model ours 1000 {cpu} 2", "2 weights search ours 50 0 3"]


def lines_of(statuses=("ok", "ok", "ok"), digests=(7, 7, 9), cpu=0, identity="0000abcd"):
    texts = ["begin ethos-u55-128 Shared_Sram 500000000 0 3"]
    for label, status, cycles, digest in zip(LABELS, statuses, (3000, 2000, 60), digests, strict=True):
        texts += [f"start {label}", f"case {label} {status} {cycles:08x} {digest:08x}"]
    texts = [f"@npu-kit {identity} {text.format(cpu=cpu)}" for text in [*texts, "end 00000000 00000002"]]
    return [f"{text} {zlib.crc32(text.encode()):08x};\n" for text in texts for _ in range(2)]


def report(**changes):
    return report_of(read_log("".join(lines_of(**changes))))


def test_it_gives_the_measured_speed_up_beside_the_modelled_one():
    [model] = report().models
    assert (model.verdict, model.measured_speed_up, model.modelled_speed_up) == ("PASS", 1.5, 2)


@pytest.mark.parametrize(
    "statuses, digests, cpu, verdict, is_safe",
    [
        (("ok", "wrong", "ok"), (7, 8, 9), 1, "FAIL", True),
        (("ok", "failed", "ok"), (7, 0, 9), 0, "FAIL", True),
        (("ok", "unloaded", "ok"), (7, 0, 9), 0, "FAIL", True),
        (("damaged", "ok", "ok"), (0, 7, 9), 0, "FAIL", True),
        (("wrong", "wrong", "ok"), (8, 8, 9), 0, "FAIL", True),
        (("wrong", "wrong", "ok"), (8, 6, 9), 1, "FAIL", True),
        (("wrong", "wrong", "ok"), (8, 8, 9), 1, "PASS", True),
        (("skipped", "skipped", "ok"), (0, 0, 9), 1, "NOT RUN", True),
        (("ok", "ok", "wrong"), (7, 7, 1), 0, "PASS", False),
        (("ok", "ok", "damaged"), (7, 7, 0), 0, "PASS", None),
    ],
)
def test_verdicts(statuses, digests, cpu, verdict, is_safe):
    found = report(statuses=statuses, digests=digests, cpu=cpu)
    assert (found.verdict, found.search_is_safe) == (verdict, is_safe)


def test_a_later_pass_does_not_hide_a_failure():
    text = "".join(lines_of(statuses=("ok", "wrong", "ok")) + lines_of())
    assert report_of(read_log(text)).verdict == "FAIL"


@settings(derandomize=True, max_examples=60)
@given(st.data())
def test_noise_in_one_copy_of_each_line_changes_nothing(data):
    lines, noisy = lines_of(), []
    for pair in zip(lines[::2], lines[1::2], strict=True):
        place, noise = data.draw(st.integers(0, len(pair[0]) - 1)), data.draw(st.text(max_size=3))
        own = [pair[0][:place] + noise + pair[0][place + 1 :], f"[12:00:01] {pair[1][:-1]}\r\n"]
        noisy += own[:: data.draw(st.sampled_from([1, -1]))]
    assert read_log("".join(noisy)) == read_log("".join(lines))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_a_log_is_read_as_terminals_save_it(encoding, tmp_path):
    (tmp_path / "log").write_bytes(("démarrage\n" + "".join(lines_of())).replace("\n", "\r\n").encode(encoding))
    assert read_kit_log(tmp_path / "log") == report()


@pytest.mark.parametrize(
    "lines, cause",
    [
        (["hello\n"], "no line of the kit's"),
        (lines_of()[:8], "cut off in case 1, 'net'"),
        (lines_of()[:8] + lines_of(), "cut off in case 1"),
        (lines_of()[:-2], "cut off at its end"),
        (lines_of()[2:], "cut off at its start"),
        (lines_of()[:8] + lines_of()[10:], "both lines of case 1"),
        (lines_of() + lines_of(identity="0000abce"), "several kits"),
    ],
)
def test_a_cut_or_foreign_log_gets_one_line(lines, cause):
    with pytest.raises(InputError, match=cause):
        read_log("".join(lines))


def test_inputs_follow_the_generator_of_the_c_source():
    infos = [TensorInfo("a", (7,), np.dtype("uint8"), 1, 0), TensorInfo("b", (50,), np.dtype("float32"), 0, 0)]
    (small, floats), *_ = seeded_inputs(infos)
    state, drawn = 1, []
    for _ in range(7):
        drawn.append((state := (state * 1664525 + 1013904223) % 2**32) >> 24)
    assert small.tolist() == drawn
    assert floats.min() < 0 < floats.max() and ((np.abs(floats) >= 1 / 16) & (np.abs(floats) < 1)).all()

"""Data sets and labels, in every form that users keep them in."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npu_encode import InputError
from npu_encode.containers.tensors import TensorInfo
from npu_encode.evaluation.datasets import open_data
from npu_encode.evaluation.labels import read_labels
from npu_encode.evaluation.screening import split
from tests.support.paths import shared
from tests.support.trained import SHAPE, pictures

INT8 = np.dtype("int8")
A, B = TensorInfo("a", (1, 3, 2, 1), INT8, 0.5, -3), TensorInfo("b", (1, 4), INT8, 0.25)


def read(source, infos=(A,)):
    with open_data(source, infos) as data:
        return [np.concatenate(column) for column in zip(*data, strict=True)]


@settings(max_examples=10)
@given(st.integers(1, 13), st.integers(0, 999))
def test_every_form_gives_the_same_samples(tmp_path_factory, count, seed):
    folder, random = tmp_path_factory.mktemp("data"), np.random.default_rng(seed)
    a, b = (random.integers(-128, 128, (count, *info.shape[1:]), np.int8) for info in (A, B))
    for name, array in {"plain": a, "batch": a[:, None], "flat": a[..., 0], "fortran": np.asfortranarray(a)}.items():
        np.save(folder / name, array)
    np.save(folder / "floats", ((a + 3.0) * 0.5).astype(">f8"))
    np.savez_compressed(folder / "lone", anything=a)
    np.savez(folder / "labelled", x=a, y=np.arange(count))
    for name, array in (("a", a), ("b", b)):
        (own := folder / "both" / name).mkdir(parents=True)
        (own / ".DS_Store").write_text("x")
        for number, sample in enumerate(array):
            np.save(own / f"s{number}", sample) if number % 2 else sample.tofile(own / f"s{number}.BIN")
    for source in (a, list(a), *folder.glob("*.np?"), folder / "both" / "a"):
        assert np.array_equal(read(source)[0], a), source
    np.savez(folder / "named", b=b, a=a)
    np.savez(folder / "ordered", a, b)
    np.savez(folder / "shaped", y=b, x=a)
    for source in (
        [a, b],
        {"b": b, "a": a},
        folder / "both",
        *(folder / f"{n}.npz" for n in ("named", "ordered", "shaped")),
    ):
        assert all(map(np.array_equal, read(source, (A, B)), (a, b))), source


@pytest.mark.parametrize(
    ("source", "infos", "message"),
    [
        (np.zeros((5, 2, 3), np.int8), [A], r"int8 \[1, 3, 2, 1\].*int8 \[5, 2, 3\]"),
        (np.zeros((5, 3, 2), np.uint8), [A], r"int8 \[1, 3, 2, 1\].*uint8 \[5, 3, 2\]"),
        (np.zeros((0, 3, 2), np.int8), [A], "no sample"),
        (np.full((2, 3, 2), np.nan), [A], "sample 0.*NaN"),
        (np.zeros((5, 4), np.int8), [A, B], "data for 1 input"),
        ([np.zeros((5, 3, 2), np.int8), np.zeros((4, 4), np.int8)], [A, B], "5 for 'a', 4 for 'b'"),
        ({"x": np.zeros((5, 4), np.int8), "y": np.zeros((5, 4), np.int8)}, [B, B._replace(name="c")], "name each"),
        ("absent.npy", [A], "absent.npy: it cannot be read"),
    ],
)
def test_data_that_does_not_fit_is_refused(source, infos, message):
    with pytest.raises(InputError, match=message):
        read(source, infos)


def test_pickles_and_cut_files_are_refused(tmp_path):
    np.save(tmp_path / "pickle.npy", np.array([{}], object))
    np.save(cut := tmp_path / "cut.npy", np.zeros((9, 3, 2), np.int8))
    cut.write_bytes(cut.read_bytes()[:-5])
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="no plain"):
            read(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_labels_in_every_form(encoding, tmp_path):
    labels = np.array([2, 0, 1, 2])
    (tmp_path / "l.txt").write_bytes("2\r\n0\r\n1 \r\n2\r\n\r\n".encode(encoding))
    np.save(tmp_path / "l.npy", np.eye(3)[labels])
    for source in (labels[:, None], labels.tolist(), *tmp_path.iterdir()):
        assert np.array_equal(read_labels(source, 4, 3), labels)
    for wrong, message in ((labels + 1, "label 0 is 3"), (labels[:3], r"\[3\], but there are 4"), (labels / 2, "0.5")):
        with pytest.raises(InputError, match=message):
            read_labels(wrong, 4, 3)


REAL, RANDOM = pictures(120, 0)[0], np.random.default_rng(0)


@pytest.mark.parametrize(
    ("data", "doubt"),
    [
        (REAL, None),
        (REAL[:30], "only 30"),
        (REAL.astype(float), "ends of its range"),
    ],
)
def test_doubtful_calibration_data_gets_a_warning(data, doubt):
    infos = [TensorInfo("x", SHAPE, INT8, 0.03)]
    with open_data(data, infos) as samples:
        warnings = split(samples, infos, is_stream=False).warnings
    assert [doubt in each for each in warnings] == [True] * bool(doubt)


@pytest.mark.parametrize(
    ("data", "flaw"),
    [
        (RANDOM.normal(0, 1, REAL.shape), "noise"),
        (RANDOM.integers(-128, 128, REAL[:16].shape, np.int8), "noise"),
        (RANDOM.normal([-1, 0, 2], [0.2, 0.5, 0.3], REAL.shape), "noise"),
        (REAL[:1] // 2 + RANDOM.integers(-30, 30, REAL.shape, np.int8), "noise"),
        (REAL[:1] // 2 + RANDOM.integers(0, 2, REAL.shape, np.int8), "all alike"),
    ],
)
@pytest.mark.parametrize("is_stream", [False, True])
def test_data_that_would_flatter_the_estimate_is_refused_unless_it_is_trusted(data, flaw, is_stream):
    infos = [TensorInfo("x", SHAPE, INT8, 0.03)]
    with open_data(data, infos) as samples:
        with pytest.raises(InputError, match=f"{flaw}.*--trust-calibration"):
            split(samples, infos, is_stream)
        fitting, held_out, _ = split(samples, infos, is_stream, is_trusted=True)
    assert len(fitting) + len(held_out) == len(data)


@pytest.mark.parametrize("name", ["kws_int8", "resnet8_int8"])
@pytest.mark.parametrize("count", [16, 200])
def test_real_recordings_and_pictures_pass(name, count):
    data = np.load(shared(f"data/{name}/calibration.npy"))[:count]
    infos = [TensorInfo("x", (1, *data.shape[1:]), INT8, 1.0)]
    with open_data(data, infos) as samples:
        assert len(split(samples, infos, is_stream=False).held_out) == count // 5


def test_no_held_out_input_repeats_one_that_fits():
    infos = [TensorInfo("x", SHAPE, INT8, 0.03)]
    with open_data(REAL.repeat(3, 0), infos) as samples:
        fitting, held_out = ([each.tobytes() for [each] in part] for part in split(samples, infos, False)[:2])
    assert (len(fitting), len(held_out), len({*fitting, *held_out})) == (96, 24, 120)

"""Data sets in the forms that users keep them in. Samples are read one at a time, so a set may be of any size."""

import os
import re
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, overload

import numpy as np

from npu_encode.containers.tensors import TensorInfo
from npu_encode.errors import InputError, located
from npu_encode.files import FilePath, admit, protect
from npu_encode.sim.input_values import TensorSource, fitted, load_input

DataSource = TensorSource | Sequence[TensorSource] | Mapping[str, TensorSource]
Sample = list[np.ndarray]  # a value for each input

_SUFFIXES = (".npy", ".bin")
_FORMS = "give a .npy with a leading axis of samples, an .npz with one for each input, or a folder of .npy or .bin"


class _Column(NamedTuple):
    """The samples of one input."""

    length: int
    read: Callable[[int], np.ndarray]


class DataSet(Sequence[Sample]):
    def __init__(self, columns: Sequence[_Column], numbers: Sequence[int]) -> None:
        self._columns, self._numbers = columns, numbers

    def __len__(self) -> int:
        return len(self._numbers)

    @overload
    def __getitem__(self, index: int) -> Sample: ...
    @overload
    def __getitem__(self, index: slice) -> "DataSet": ...
    def __getitem__(self, index: int | slice) -> "Sample | DataSet":
        if isinstance(index, slice):
            return DataSet(self._columns, self._numbers[index])
        number = self._numbers[index]
        return [column.read(number) for column in self._columns]

    def taking(self, indices: Sequence[int]) -> "DataSet":
        return DataSet(self._columns, [self._numbers[index] for index in indices])


@contextmanager
def open_data(
    source: DataSource, infos: Sequence[TensorInfo], aliases: Mapping[str, int] | None = None, but: object = None
) -> Iterator[DataSet]:
    """`aliases` are other names for the inputs, by position. A folder's file named `but` is no sample."""
    with tempfile.TemporaryDirectory(prefix="npu-encode-") as scratch:
        with located(os.fspath(source) if isinstance(source, str | os.PathLike) else "the data"):
            parts = _by_input(_parts(source, len(infos), Path(scratch)), infos, aliases or {})
            columns = [_column(part, info, but) for part, info in zip(parts, infos, strict=True)]
            if len(lengths := {column.length for column in columns}) != 1:
                counts = ", ".join(f"{c.length:,} for {i.name!r}" for c, i in zip(columns, infos, strict=True))
                raise InputError(f"the numbers of samples differ ({counts})", "give each input the same number")
            if not (length := lengths.pop()):
                raise InputError("it holds no sample", _FORMS)
            (data := DataSet(columns, range(length)))[0]
        yield data


def _parts(source: DataSource, inputs: int, scratch: Path) -> Mapping[str, TensorSource] | list[TensorSource]:
    """Splits a source into what it has for each input, with names if it has any."""
    if isinstance(source, Mapping):
        return source
    if isinstance(source, list | tuple):
        return list(source) if len(source) == inputs or inputs > 1 else [_stacked(source)]
    assert not isinstance(source, Sequence) or isinstance(source, str)
    if not isinstance(source, np.ndarray):
        if os.path.isdir(source) and inputs > 1:
            return {path.stem: path for path in _listing(source) if path.is_dir() or path.suffix.lower() == ".npy"}
        if zipfile.is_zipfile(source) and not _is_npy(source):
            return _unpacked(source, scratch)
    return [source]


def _is_npy(path: FilePath) -> bool:
    with open(path, "rb") as file:
        return file.read(len(np.lib.format.MAGIC_PREFIX)) == np.lib.format.MAGIC_PREFIX


def _stacked(samples: Sequence[TensorSource]) -> np.ndarray:
    arrays = [np.asarray(array_of(sample)) for sample in samples]
    if len({array.shape for array in arrays}) > 1:
        raise InputError("its samples have different shapes", "give them one shape")
    return np.array(arrays)


def _unpacked(path: FilePath, scratch: Path) -> dict[str, TensorSource]:
    admit(path)
    found: dict[str, TensorSource] = {}
    try:
        with zipfile.ZipFile(path) as archive:
            for number, name in enumerate(archive.namelist()):
                with archive.open(name) as member, (scratch / f"{number}.npy").open("wb") as file:
                    shutil.copyfileobj(member, file)
                found[name.removesuffix(".npy")] = file.name
    except Exception as error:  # zipfile and its decompressors raise many kinds
        raise InputError(f"it cannot be unpacked ({error})", "save it again with numpy.savez") from None
    return found


def _by_input(
    parts: Mapping[str, TensorSource] | list[TensorSource], infos: Sequence[TensorInfo], aliases: Mapping[str, int]
) -> list[TensorSource]:
    """Matches by name, by a number such as that of `arr_0`, or by shape where that leaves no doubt."""
    wanted = ", ".join(f"{info.name!r} {info}" for info in infos)
    if isinstance(parts, list):
        if len(parts) != len(infos):
            raise InputError(f"it has data for {len(parts)} input(s), but the model takes {wanted}", _FORMS)
        return parts
    numbered = {f"{prefix}{n}": n for n in range(len(infos)) for prefix in ("arr_", "input_", "input", "")}
    for positions in ({info.name: n for n, info in enumerate(infos)}, aliases, numbered):
        if len(found := {positions[name]: part for name, part in parts.items() if name in positions}) == len(infos):
            return [found[n] for n in range(len(infos))]
    if len(parts) == len(infos) == 1:
        return list(parts.values())
    shapes = {name: array_of(part).shape for name, part in parts.items() if not _is_folder(part)}
    fitting = [[name for name, shape in shapes.items() if _squeezed(shape[1:]) == _squeezed(i.shape)] for i in infos]
    if all(len(names) == 1 for names in fitting) and len({names[0] for names in fitting}) == len(infos):
        return [parts[names[0]] for names in fitting]
    given = ", ".join(f"{name!r} {list(shapes.get(name, ()))}" for name in parts) or "nothing"
    raise InputError(f"it holds {given}, but the model takes {wanted}", "name each array or folder after its input")


def _is_folder(part: TensorSource) -> bool:
    return not isinstance(part, np.ndarray) and os.path.isdir(part)


def _squeezed(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]


def _listing(folder: FilePath) -> list[Path]:
    """Returns what is not hidden, in the order of the numbers in the names: 2 comes before 10."""
    try:
        paths = [Path(folder, name) for name in sorted(os.listdir(folder)) if not name.startswith(".")]
    except OSError as error:
        raise InputError(f"it cannot be read ({error.strerror})", "check the path") from None
    return sorted(paths, key=lambda p: [int(x) if n % 2 else x for n, x in enumerate(re.split("([0-9]+)", p.name))])


def array_of(source: TensorSource) -> Any:
    """Opens a `.npy` file without reading its values."""
    if isinstance(source, np.ndarray):
        return source
    admit(source)
    try:
        return np.lib.format.open_memmap(source, "r")
    except OSError as error:
        raise InputError(f"it cannot be read ({error.strerror})", "check the path") from None
    except Exception as error:  # NumPy's header parser raises many kinds
        raise InputError(f"it is no plain .npy array ({' '.join(str(error).split())[:100]})", _FORMS) from None


def _column(part: TensorSource, info: TensorInfo, but: object) -> _Column:
    if not isinstance(part, np.ndarray) and os.path.isdir(part):
        other = os.path.realpath(but) if isinstance(but, str | os.PathLike) else None
        files = [p for p in _listing(part) if p.suffix.lower() in _SUFFIXES and os.path.realpath(p) != other]
        protect(files)
        return _Column(len(files), lambda number: load_input(files[number], info))
    shape, dtype = (array := array_of(part)).shape, array.dtype
    takes = f"input {info.name!r} takes {info}" + ", or floats to quantise" * bool(info.scale)
    has_axis = bool(shape) and _squeezed(shape[1:]) == _squeezed(info.shape)
    if not has_axis and _squeezed(shape) != _squeezed(info.shape):
        remedy = f"give the shape [N, {', '.join(map(str, info.shape[info.shape[:1] == (1,) :]))}] for N samples"
        raise InputError(f"{takes}, but the data is {dtype} {list(shape)}", remedy)
    if dtype.newbyteorder("=") != info.dtype and not (dtype.kind == "f" and (info.scale or info.dtype.kind == "f")):
        raise InputError(f"{takes}, but the data is {dtype} {list(shape)}", "convert it as the firmware would")

    def read(number: int) -> np.ndarray:
        # A file is mapped anew for each sample, or all that was read would stay in memory.
        with located(f"sample {number}"):
            return fitted(np.reshape(array_of(part)[number if has_axis else ...], info.shape), info)

    return _Column(shape[0] if has_axis else 1, read)

"""Checks the arguments of public functions against their annotations, so that a wrong one raises `InputError`.

An argument whose meaning is plain is converted: a NumPy integer or a whole float to `int`, a list to a tuple, a
`Path` to `str`, and None to the parameter's default. Only types are judged here. Ranges and choices are the
function's own business.
"""

import inspect
import operator
import os
import reprlib
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from functools import wraps
from numbers import Number
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple, TypeVar, Union, cast, get_args, get_origin

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from npu_encode.errors import CallError, InputError
from npu_encode.npu.accelerators import Accelerator

Checked = TypeVar("Checked", bound=Callable[..., Any])
_PUBLIC_SPECIALS = ("__init__", "__getitem__", "__contains__")
_MISFITS = (TypeError, ValueError, OverflowError)


class _Kind(NamedTuple):
    """What an annotation allows."""

    wanted: str  # completes "x must be ..."
    convert: Callable[[Any], Any]  # raises one of `_MISFITS` for a value that does not fit
    own_types: tuple[type, ...] = ()  # in a union, values of these types go to this member and to no other
    advice: str = ""


def checked(target: Checked) -> Checked:
    """Decorates a function, or a class for all its public methods."""
    if not isinstance(target, type):
        return cast(Checked, _checked_function(target))
    for name, member in list(vars(target).items()):
        if name in _PUBLIC_SPECIALS or not name.startswith("_"):
            if isinstance(member, staticmethod):
                setattr(target, name, staticmethod(_checked_function(member.__func__)))
            elif inspect.isfunction(member):
                setattr(target, name, _checked_function(member))
    return cast(Checked, target)


def _checked_function(function: Callable[..., Any]) -> Callable[..., Any]:
    signature, title = inspect.signature(function), function.__qualname__.removesuffix(".__init__")
    parameters, scope = signature.parameters.values(), inspect.unwrap(function).__globals__
    checks = {each.name: _check_of(each, title, scope) for each in parameters}
    in_order = [checks[each.name] for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
    further = next((checks[each.name] for each in parameters if each.kind is each.VAR_POSITIONAL), _unchanged)

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        values = [check(value) for check, value in zip(in_order, args, strict=False)]
        values += map(further, args[len(in_order) :])
        keywords = {name: checks.get(name, _unchanged)(value) for name, value in kwargs.items()}
        try:
            return function(*values, **keywords)
        except TypeError:
            try:  # binding is slow, so it is done only to tell the caller's mistake from ours
                signature.bind(*args, **kwargs)
            except TypeError as error:
                raise CallError(f"{title}: {error}", f"see help({title})") from None
            raise

    return call


def _check_of(parameter: inspect.Parameter, title: str, scope: Mapping[str, Any]) -> Callable[[Any], Any]:
    annotation = parameter.annotation
    # A quoted name that is imported only for type checkers cannot be looked up, so its function must check it.
    kind = _kind_of(scope.get(annotation, Any) if isinstance(annotation, str) else annotation)

    def check(value: Any) -> Any:
        try:
            return kind.convert(value)
        except _MISFITS:
            if value is None and parameter.default is not parameter.empty:
                return parameter.default
        is_plain = isinstance(value, str | Number | list | tuple | dict | None)
        given = " ".join(reprlib.repr(value).split()) if is_plain else type(value).__name__
        raise InputError(f"{title}: {parameter.name} must be {kind.wanted}, not {given}{kind.advice}")

    return _unchanged if kind.convert is _unchanged else check


def _kind_of(annotation: Any) -> _Kind:
    origin, members = get_origin(annotation) or annotation, get_args(annotation)
    if annotation in _KINDS:
        return _KINDS[annotation]
    if origin is Literal:
        return _KINDS[str]._replace(wanted=" or ".join(map(repr, members)))
    if origin in (Union, UnionType):
        return _union(members)
    if origin in (Sequence, list, tuple):
        item = _kind_of(members[0])  # every tuple in the API has items of one type
        collect = tuple if origin is tuple else list
        wanted = f"a sequence of items that are each {item.wanted}"
        return _Kind(wanted, lambda value: collect(map(item.convert, _items(value))), (list, tuple))
    if origin in (Mapping, dict):
        key, entry = map(_kind_of, members)
        wanted = f"a mapping from {key.wanted} to {entry.wanted}"
        return _Kind(wanted, lambda value: {key.convert(k): entry.convert(v) for k, v in _pairs(value)}, (Mapping,))

    def convert(value: Any) -> Any:
        if not isinstance(value, origin):
            raise TypeError
        return value

    wanted = "None" if origin is NoneType else f"of type {origin.__name__}"
    return _Kind(wanted, convert, (origin,), getattr(origin, "_advice", ""))


def _union(members: tuple[Any, ...]) -> _Kind:
    takes_path = os.PathLike[str] in members
    kinds = [_kind_of(each) for each in members if not (takes_path and each is str)]

    def convert(value: Any) -> Any:
        for kind in kinds:
            if isinstance(value, kind.own_types):
                return kind.convert(value)
        for kind in kinds:
            with suppress(*_MISFITS):
                return kind.convert(value)
        raise TypeError

    return _Kind(" or ".join(kind.wanted for kind in kinds).replace("path or bytes", "path or its bytes"), convert)


def _unchanged(value: Any) -> Any:
    return value


def _integer(value: Any) -> int:
    if type(value) is int:
        return value
    if isinstance(value, Number) and _real(value).is_integer():
        return int(cast(float, value))
    return operator.index(value)


def _real(value: Any) -> float:
    if isinstance(value, str | bytes | bytearray | memoryview) or np.iscomplexobj(value) or np.ndim(value):
        raise TypeError
    return float(value)


def _text(value: Any) -> str:
    """Also takes what stands for a name, such as a member of Vela's `NpuAccelerator`."""
    if isinstance(value, Enum | Accelerator):
        value = value.value if isinstance(value, Enum) and isinstance(value.value, str) else value.name
    text = os.fspath(value)
    if not isinstance(text, str):
        raise TypeError
    text.encode(errors="surrogateescape")
    return text


def _system_text(value: Any) -> str:
    """Checks a path or a word of a command, in which the operating system allows no NUL."""
    if "\0" in (text := _text(value)):
        raise ValueError
    return text


def _bytes(value: Any) -> bytes:
    if not isinstance(value, bytes | bytearray | memoryview):
        raise TypeError
    return bytes(value)


def _array(value: Any) -> np.ndarray:
    array = np.asarray(value.numpy() if hasattr(value, "numpy") else value)  # TVM's tensors have that method
    if array.dtype.kind not in "biuf":
        raise TypeError
    return array


def _slice(value: Any) -> slice:
    slice.indices(value, 0)  # refuses bounds that are no integers, and a step of 0
    return value


def _items(value: Any) -> Iterable[Any]:
    if isinstance(value, str | bytes):
        raise TypeError
    return iter(value)


def _pairs(value: Any) -> Iterable[tuple[Any, Any]]:
    return dict(value).items()


def _words(value: Any) -> list[str]:
    return [_system_text(word) for word in (shlex.split(value) if isinstance(value, str) else _items(value))]


def settings_of(value: Any) -> dict[str, int]:
    """Reads a mapping, or text like `a=1,b=0x20`. Raises `ValueError` for other text."""
    if not isinstance(value, str) or not value:
        return {_text(key): _integer(number) for key, number in _pairs(value)}
    return {key.strip(): int(number, 0) for key, number in (item.split("=") for item in value.split(","))}


_KINDS: dict[Any, _Kind] = {
    **dict.fromkeys((Any, object, DTypeLike, inspect.Parameter.empty), _Kind("anything", _unchanged)),
    **dict.fromkeys((np.ndarray, ArrayLike), _Kind("a regular array of numbers", _array, (np.ndarray,))),
    bool: _Kind("true or false", bool, (bool,)),
    int: _Kind("an integer", _integer, (int,)),
    float: _Kind("a number", _real, (float,)),
    str: _Kind("text", _text, (str,)),
    slice: _Kind("a slice of integers", _slice, (slice,)),
    bytes: _Kind("bytes", _bytes, (bytes,)),
    os.PathLike[str]: _Kind("one path", _system_text, (str, os.PathLike)),
    Sequence[str]: _Kind("a list of words, or text that a shell could split", _words, (str, list, tuple)),
    Mapping[str, int]: _Kind("a mapping from names to integers, or text like 'a=1,b=2'", settings_of, (str, Mapping)),
}

"""What the names in a PrimFunc stand for: buffers, aliases of them, and values known at compile time."""

import math
from typing import Any, NamedTuple

import tvm
import tvm_ffi
from tvm import ir, tirx

from npu_encode.errors import InputError
from npu_encode.npu.memory import TABLES, Address, Buffer, Space
from npu_encode.tir.attributes import TABLE_SCOPE
from npu_encode.tir.operands import Argument, Load

_IMMEDIATES = (tirx.IntImm, tirx.FloatImm, ir.StringImm)
_IMMEDIATE_TYPES = frozenset(_IMMEDIATES)
_DTYPES = {f"{kind}{bits}": bits // 8 for kind in ("int", "uint") for bits in (8, 16, 32, 64)} | {"float32": 4}


class _View(NamedTuple):
    """A TIR buffer: a typed window on memory that it may share with others."""

    name: str
    start: Address
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # elements
    element_bytes: int


class Scope:
    def __init__(self) -> None:
        # Keyed by handle: hashing a TVM object goes through C++, which is slow.
        self._views: dict[int, _View] = {}
        self._pointers: dict[int, Address] = {}
        self._values: dict[int, Any] = {}
        self._analyzer = tvm.sym.Analyzer()

    def shape_and_type(self, variable: ir.Var) -> tuple[tuple[int, ...], str]:
        if not tirx.is_buffer_var(variable):
            raise InputError(f"{variable.name!r} is no buffer", "the dialect takes only buffers of fixed size")
        shape, dtype = (
            tuple(self.integer(size, f"the size of {variable.name!r}") for size in variable.shape),
            str(variable.dtype),
        )
        if dtype not in _DTYPES or min(shape, default=0) < 0 or math.prod(shape) * _DTYPES[dtype] >= 2**31:
            raise InputError(
                f"buffer {variable.name!r} is {dtype} {shape}", "the dialect takes integer buffers below 2 GiB"
            )
        return shape, dtype

    def declare(self, variable: ir.Var, data: Address) -> None:
        shape, dtype = self.shape_and_type(variable)
        name, size = variable.name, _DTYPES[dtype]
        strides = tuple(self.integer(stride, f"a stride of {name!r}") for stride in variable.strides)
        strides = strides or tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        is_free = isinstance(variable.elem_offset, ir.Var) and data.buffer.name == name  # as `match_buffer` leaves it
        start = data.plus(0 if is_free else size * self.integer(variable.elem_offset, f"the offset of {name!r}"))
        self._views[variable.__chandle__()] = _View(name, start, shape, strides, size)
        self._pointers[variable.__chandle__()] = data

    def allocate(self, variable: ir.Var) -> None:
        """An allocation in a loop is the same memory in every iteration."""
        if variable.__chandle__() not in self._views:
            shape, dtype = self.shape_and_type(variable)
            is_table = variable.scope() == TABLE_SCOPE and math.prod(shape) > 1  # TVMScript's scalars are local too
            buffer = TABLES if is_table else Buffer(variable.name, Space.ALLOCATION, shape, dtype)
            self.declare(variable, Address(buffer, 0))

    def is_scalar_allocation(self, variable: ir.Var) -> bool:
        view = self._views.get(variable.__chandle__())
        return (
            view is not None and view.start.buffer.space is Space.ALLOCATION and math.prod(view.start.buffer.shape) == 1
        )

    def bind(self, variable: ir.Var, expression: Any) -> None:
        """Also serves a store to a scalar, which is what `k = i * 4` means in TVMScript."""
        if isinstance(expression.ty, ir.PointerType):
            self._pointers[variable.__chandle__()] = self.pointer(expression)
        else:
            self._values[variable.__chandle__()] = self._folded(expression)

    def bind_index(self, variable: ir.Var, value: int) -> None:
        self._values[variable.__chandle__()] = tirx.IntImm(variable.ty.dtype, value)

    def pointer(self, expression: Any) -> Address:
        if isinstance(expression, ir.Call) and expression.op.name == "tirx.buffer_data":
            expression = expression.args[0]
        if isinstance(expression, ir.Var) and expression.__chandle__() in self._pointers:
            return self._pointers[expression.__chandle__()]
        if isinstance(load := self.argument(expression), Load):
            return load.address
        raise InputError(f"{_short(expression)} points at no declared buffer")

    def integer(self, expression: Any, what: str) -> int:
        value = expression if type(expression) is tirx.IntImm else self._folded(expression)
        if not isinstance(value, tirx.IntImm):
            raise InputError(f"{what} must be an integer that is known at compile time, not {_short(expression)}")
        return int(value.value)

    def number(self, value: Any, attribute: str) -> int:
        if not isinstance(value, int | tirx.IntImm):
            raise InputError(f"the attribute {attribute} must be an integer")
        return int(value)

    def moving_arguments(self, expressions: list[Any], counter: ir.Var, times: int) -> tuple[Argument, ...] | None:
        """Returns a call's arguments in a loop, each load with its step, or None if the counter does more."""
        if not all(type(each) in _IMMEDIATE_TYPES or _is_linear(each) for each in expressions):
            return None
        found = []
        for value in (0, 1, times - 1):
            self.bind_index(counter, value)
            found.append(self.arguments(expressions))
        moving: list[Argument] = []
        for first, second, last in zip(*found, strict=True):
            if not (isinstance(first, Load) and isinstance(second, Load) and isinstance(last, Load)):
                if not first == second == last:
                    return None
                moving.append(first)
            else:
                moving.append(first._replace(step=second.address.offset - first.address.offset))
        return tuple(moving)

    def arguments(self, expressions: list[Any]) -> tuple[Argument, ...]:
        return tuple([each.value if type(each) in _IMMEDIATE_TYPES else self.argument(each) for each in expressions])

    def argument(self, expression: Any) -> Argument:
        if type(expression) is ir.Call and expression.op.name == "tirx.address_of":
            expression = expression.args[0]
        if isinstance(expression, ir.TensorLoad) and expression.source.__chandle__() not in self._values:
            return self._load(expression)
        folded = self._folded(expression)
        # An expression that stays symbolic is passed on as text, for its operand to refuse by name.
        return folded.value if isinstance(folded, _IMMEDIATES) else _short(expression)

    def _load(self, load: ir.TensorLoad) -> Argument:
        view = self._views.get(load.source.__chandle__())
        if view is None:
            name = load.source.name
            raise InputError(
                f"buffer {name!r} is not declared", "make it a parameter, or use T.decl_buffer(..., data=)"
            )
        indices = [self.integer(index, f"an index of {view.name!r}") for index in load.indices[:]]
        offset = 0
        for index, size, stride in zip(indices, view.shape, view.strides, strict=True):
            # TVM 0.18's flat aliases are often shorter than the memory behind them.
            is_behind = len(indices) == 1 and 0 <= index * view.element_bytes < view.start.buffer.size_bytes
            if not (0 <= index < size or is_behind):
                return f"{view.name}{indices}, outside its shape {view.shape}"
            offset += index * stride
        return Load(view.start.plus(offset * view.element_bytes), view.element_bytes)

    def _folded(self, expression: Any) -> Any:
        def known(node: Any) -> Any:
            variable = node.source if isinstance(node, ir.TensorLoad) else node
            is_scalar_itself = variable is node and node.__chandle__() in self._views
            return node if is_scalar_itself else self._values.get(variable.__chandle__(), node)

        if isinstance(expression, _IMMEDIATES) or not isinstance(expression.ty, ir.PrimType):
            return expression
        return self._analyzer.simplify(tvm_ffi.structural_map(expression, [(ir.TensorLoad, known), (ir.Var, known)]))


def _short(expression: Any) -> str:
    return str(expression).strip().splitlines()[-1].strip()[:80]


def _is_linear(expression: Any) -> bool:
    """Whether it is built of sums, and of products with a number."""
    if isinstance(expression, ir.TensorLoad):
        return all(not isinstance(index, ir.TensorLoad) and _is_linear(index) for index in expression.indices)
    if isinstance(expression, tirx.Mul) and tirx.IntImm not in (type(expression.a), type(expression.b)):
        return False
    if isinstance(expression, tirx.Add | tirx.Sub | tirx.Mul):
        return _is_linear(expression.a) and _is_linear(expression.b)
    return isinstance(expression, tirx.IntImm | ir.Var)

"""Every public callable, with wrong values for every parameter, either works or raises `InputError`."""

import inspect
import io
import sys
from decimal import Decimal
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
import tvm
from ethosu.vela.api import NpuAccelerator

import npu_encode
from npu_encode import Builder, BuiltModel, InputError, Interpreter, passes, target, tir
from npu_encode.arguments import checked

NPU, HUGE = "ethos-u55-128", 10**30
WRONG = [
    *(None, True, -1, 5, 2.5, HUGE, np.nan, np.inf, 1j, np.int64(-3), object(), print, slice("a"), slice(0, 1, 0)),
    *("", "x", "'", "a\0b", "\ud800", b"x", Path("absent")),
    *([], [None], ["x"], [[1, 2], [3]], (1, "x"), {"x": "y"}, {1: 2}, {3}, np.zeros((2, 2)), np.array(["x"])),
]
# The small model is no executable and has no signature.
NEVER_RIGHT = {"partitioning": ["executable"], "Interpreter.get_signature_runner": ["signature_key"]}
NEVER_RIGHT["compare_with_pytorch"] = ["program", "module", "inputs", "method"]  # nor is there a module for it
METHODS_OF = (Builder, BuiltModel, Interpreter, tir.Tensor, tir.NamedCall)


def builder_with_ends():
    builder = Builder(NPU)
    return builder, builder.parameter("in", (2, 2, 16)), builder.parameter("out", (2, 2, 16))


@pytest.fixture(scope="module")
def right():
    """A function that gives fresh, right arguments by parameter name, and an instance of each class."""
    builder, x, y = builder_with_ends()
    builder.identity(x, y)
    module, calls = builder.module(), []
    model = npu_encode.build(module).data
    tir.rewrite_calls(module["main"], lambda call: calls.append(call) or call)
    interpreter = Interpreter(model_content=model)

    def arguments(title):
        builder, x, y = builder_with_ends()
        values = {Builder: builder, BuiltModel: BuiltModel(model), Interpreter: interpreter}
        values |= {tir.Tensor: x, tir.NamedCall: calls[0], "change": lambda call: call, "function": module["main"]}
        values |= dict.fromkeys(("model", "a", "b", "data", "model_content"), model) | {"mod": module, "const_dict": {}}
        values |= dict.fromkeys(("ifm", "source", "view"), x) | {"ofm": y, "destination": y, "accelerator": NPU}
        values |= {"name": "new", "shape": (2, 2, 16), "strides": x.strides, "address": x.address, "key": 0, "rank": 4}
        values |= dict.fromkeys(("values", "value"), np.ones((2, 2, 16), np.int8)) | {"scale": 1, "weight_scale": 1}
        values |= {"weights": np.ones((16, 16), np.int8), "tensor_index": 0, "input_index": 0, "path": "saved"}
        values |= {"tensor_size": (2, 2, 16), "buffer": x.address.buffer, "purpose": "used", "operand": "ifm"}
        own = {
            "memory_system": {"accelerator_config": NPU},
            "build": {"function": None},
            "Builder.binary": {"mode": "ADD", "a": x, "b": x},
            "Builder.pooling": {"mode": "MAX"},
            "Builder.unary": {"mode": "LRELU", "slope": 0.5},
            "NamedCall": {"name": calls[0].name, "operands": {}},
        }
        return values | own.get(title, {})

    return arguments


def public_callables():
    found = {name: getattr(home, name) for home in (npu_encode, passes, tir, target) for name in home.__all__}
    found = {name: each for name, each in found.items() if callable(each)}
    titles = [name for name, each in found.items() if not (isinstance(each, type) and issubclass(each, Exception))]
    cases = [pytest.param(title, None, found[title], id=title) for title in titles]
    for kind in METHODS_OF:
        for name, _ in inspect.getmembers(kind, inspect.isfunction):
            if not name.startswith("_") or name in ("__getitem__", "__contains__"):
                cases.append(pytest.param(f"{kind.__name__}.{name}", kind, name, id=f"{kind.__name__}.{name}"))
    return cases


def finish(result, values):
    """Uses what a call gave, since a wrong value may only have been stored."""
    if isinstance(result, tvm.transform.Pass) and result.info.name != "OffloadToEthosU":
        result(npu_encode.load(values["model"]))
    elif isinstance(result, tir.NamedCall):
        result.statement()
    elif isinstance(result, tir.Tensor):
        result[0].with_rank(3).require_dense("used")
    elif isinstance(result, Builder):
        result.module()


@pytest.mark.parametrize(("title", "owner", "member"), public_callables())
def test_a_wrong_value_is_an_input_error(title, owner, member, right, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "executorch.backends.arm.arm_vela", ModuleType("arm_vela"))

    def call(name=None, wrong=None):
        values = right(title)
        function = getattr(values[owner], member) if owner else member
        keywords, extra = {}, []
        for each in inspect.signature(function).parameters.values():
            if each.kind is each.VAR_POSITIONAL:
                extra = [wrong] if each.name == name else list(values.get(each.name, ()))
            elif each.kind is each.VAR_KEYWORD:
                keywords |= {"rounding_mode": wrong} if each.name == name else {}
            elif each.name == name:
                keywords[name] = wrong
            elif (
                each.default is each.empty
                or each.name in ("model_content", "slope", "placement")
                or (title, each.name) == ("memory_system", "accelerator_config")
            ):
                keywords[each.name] = values.get(each.name)
        finish(function(*extra) if extra and not keywords else function(**keywords), values)
        if owner is Builder and name == "name":
            values[Builder].module()
        return list(inspect.signature(function).parameters)

    escaped = []
    for name in NEVER_RIGHT.get(title) or call():
        for wrong in WRONG:
            if name == "runs" and wrong is HUGE:  # not wrong, only endless
                continue
            try:
                call(name, wrong)
            except InputError as error:
                assert "\n" not in str(error)
            except Exception as error:
                if not (name.endswith("_budget") and isinstance(error, npu_encode.CheckError)):
                    escaped.append(f"{name}={wrong!r}: {error!r}"[:200])
    assert not escaped, "\n".join(escaped)


def test_what_has_a_plain_meaning_is_accepted(right, tmp_path):
    model, ones = right("")["model"], np.ones((2, 2, 16), np.int8)
    expected = npu_encode.compile(model, timing_adapter={"axi0.rlatency": 900})
    options = {"config": None, "vela_args": None, "placement": 1, "sram_budget": Decimal(4096), "flash_budget": 1e6}
    result = npu_encode.compile(
        memoryview(model),
        accelerator_config=NpuAccelerator.Ethos_U55_128,
        timing_adapter="axi0.rlatency=900",
        **options,
    )
    assert (result.data, result.after.cycles) == (expected.data, expected.after.cycles)
    assert result.after.cycles > npu_encode.inspect(bytearray(model)).cycles
    np.save(path := tmp_path / "x.npy", ones)
    for inputs in (ones, path, str(path), memoryview(ones), (ones,), {"in": path}):
        assert (npu_encode.run(model, inputs, seed=np.uint8(1)).outputs[0].values == 1).all()
    assert Builder(NPU).parameter("x", np.array([2, 3])).shape == (2, 3) and Builder(NPU).allocate("x", 4).shape == (4,)


@pytest.mark.parametrize("budget", ["64K", 65536.0, np.int32(65536)])
def test_a_pass_takes_a_size_as_compile_does(budget, monkeypatch):
    seen = []
    monkeypatch.setattr("npu_encode.passes.place.Budgets", lambda *budgets: seen.extend(budgets))
    passes.PlaceConstants(1, budget)
    assert repr(seen) == "[65536, None]"


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda _: npu_encode.compile(io.BytesIO()), "compile: model must be one path or its bytes, not BytesIO"),
        (lambda v: npu_encode.verify(v["a"], v["b"], runs="3"), "verify: runs must be an integer, not '3'"),
        (lambda v: npu_encode.inspect(v["model"], budget=1), "inspect: got an unexpected keyword argument 'budget'"),
        (lambda v: v[Builder].copy(v["ifm"]), "Builder.copy: missing a required argument: 'destination'"),
        (lambda v: tir.rewrite_calls(v["function"], lambda call: [call, 1]), "the callback returned int"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_error_names_the_argument(mistake, message, right):
    with pytest.raises(InputError, match=message):
        mistake(right(""))


def test_a_type_error_of_our_own_is_not_blamed_on_the_caller():
    with pytest.raises(TypeError, match="has no len") as caught:
        checked(lambda number: len(number) + 1)(1)
    assert not isinstance(caught.value, InputError)

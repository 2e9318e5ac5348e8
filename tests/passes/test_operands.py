"""Integer widths, aliases, mixed scalars, and what is refused at the boundary."""

import numpy as np
import pytest
import tvm
from hypothesis import given, settings
from hypothesis import strategies as st
from tvm import ir, tirx

from npu_encode import InputError
from npu_encode.passes import EncodeConstants, encode_constants
from tests.support.handwritten import (
    buffer,
    call,
    conv,
    copy,
    feature_map,
    identity,
    module,
    random_records,
    random_weights,
)

U55 = "ethos-u55-128"
X, Y, W, S = buffer("x", 128, "int8"), buffer("y", 32, "int8"), buffer("w", 256, "int8"), buffer("s", 80)
CONSTANTS = {2: random_weights(8, 1, 1, 32), 3: random_records(8)}
PLAIN = conv(feature_map(X[0], (2, 2, 32), scale=1.0), feature_map(Y[0], (2, 2, 8)), (W[0], 256), (S[0], 80))
ARGUMENTS = list(PLAIN.value.args)[1:]


def encoded(*statements, constants=CONSTANTS, parameters=(X, Y, W, S), allocations=(), accelerator=U55):
    return encode_constants(module(list(parameters), statements, allocations), constants, accelerator)[0]


def changed(changes):
    return call("ethosu_conv2d", *(changes.get(position, argument) for position, argument in enumerate(ARGUMENTS)))


@settings(max_examples=20)
@given(st.randoms(use_true_random=True))
def test_int32_and_int64_give_the_same_result(random):
    def widen(argument):
        width = random.choice(["int32", "int64"])
        if isinstance(argument, ir.TensorLoad):
            return argument.source[tirx.IntImm(width, 0)]
        return tirx.IntImm(width, argument.value) if isinstance(argument, tirx.IntImm) else argument

    tvm.ir.assert_structural_equal(encoded(call("ethosu_conv2d", *map(widen, ARGUMENTS))), encoded(PLAIN))


def test_loops_and_sizes_of_either_width_unroll_to_the_same_result():
    results = []
    for width in ("int32", "int64"):
        n, x = tirx.Var("n", width), tirx.decl_buffer((tirx.IntImm(width, 256),), "int8", "x", layout=None)
        body = changed({7: x[n * 128], 28: n.astype("float32") + 1.0, 29: n.astype("int32") + tirx.IntImm("int64", 1)})
        loop = tirx.For(n, tirx.IntImm(width, 0), tirx.IntImm(width, 2), tirx.ForKind.SERIAL, body)
        results.append(encoded(loop, parameters=(x, Y, W, S)))
    x = buffer("x", 256, "int8")
    flat = encoded(*(changed({7: x[128 * n], 28: n + 1.0, 29: n + 1}) for n in range(2)), parameters=(x, Y, W, S))
    for result in results:
        tvm.ir.assert_structural_equal(result, flat)


def test_aliases_of_aliases_with_offsets_reach_their_buffer():
    pool = buffer("pool", (2, 256), "int8")
    words = tirx.decl_buffer((128,), "int32", "words", layout=None)
    second = tirx.decl_buffer((256,), "int8", "second", elem_offset=256, layout=None)
    statements = [
        tirx.DeclBuffer(words, data=pool.data),
        tirx.DeclBuffer(second, data=words.data),
        changed({40: second[0]}),
    ]
    both = np.concatenate([random_weights(8, 1, 1, 32, seed=5), CONSTANTS[2]])
    result = encoded(*statements, parameters=(X, Y, pool, S), constants={2: both, 3: CONSTANTS[3]})
    tvm.ir.assert_structural_equal(result, encoded(PLAIN))


def test_the_aliases_that_the_pass_makes_are_declared():
    x, between = buffer("x", (1, 2, 2, 8), "int16"), buffer("between", (2, 16), "int16")
    maps = [feature_map(address, (1, 2, 8), "int16") for address in (x[0, 1, 0, 0], between[1, 0])]
    result = encoded(identity(*maps), parameters=[x], allocations=[between], constants={})
    assert tirx.analysis.verify_well_formed(result)
    tvm.ir.assert_structural_equal(result, tvm.script.from_source(result.script(show_meta=True)))
    assert tuple(result["main"].params[0].shape) == (1, 2, 2, 8)
    assert [a.indices[0].value for a in result["main"].body.seq[-1].value.args if isinstance(a, ir.TensorLoad)] == [
        32,
        32,
    ]


def test_an_integer_scale_and_a_whole_float_are_converted():
    tvm.ir.assert_structural_equal(encoded(changed({11: 1, 1: 2.0})), encoded(PLAIN))


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({1: 2.5}, "ifm: height must be an integer, not 2.5"),
        ({44: 0.5}, "weight_zero_point: it must be an integer"),
        ({0: "float32"}, "ifm: the type must be one of"),
        ({0: "int32"}, "ifm: a convolution takes 8-bit or 16-bit"),
        ({11: "big"}, "ifm: scale must be a finite number"),
        ({18: 70000}, "ofm height: 70000 is outside 1..65536"),
        ({7: X[64]}, r"ifm: bytes 64..192 lie outside 'x'"),
        ({7: X[128]}, r"ifm: .*x\[128\], outside its shape"),
        ({7: 0}, "ifm: tile 0 is used but has no address"),
        ({24: W[0]}, "ofm: 'w' is a constant and cannot be written"),
        ({13: "NHCWB16"}, "ifm: NHCWB16 needs row and brick strides"),
        ({34: 2}, r"ifm: its shape is \(2, 2, 32\), but this OFM reads \(2, 3, 32\)"),
        ({36: 0}, "window stride_x: 0 is outside"),
        ({41: 128}, "weights: the length is 128"),
        ({40: X[0], 41: 128}, "weights: .* hold no constant"),
        ({40: -1, 41: -1}, "weights: a convolution cannot do without"),
        ({42: W[0], 43: 256}, "weights1: ethos-u55-128 has no second core"),
        ({44: 200}, "weights: less their zero point they span -300"),
        ({46: 70}, "scales: the length is 70"),
        ({53: "LUT"}, "activation: .* hold no table"),
        ({56: "UP"}, "rounding: it must be one of TFL, TRUNCATE, NATURAL"),
        ({58: 2, 59: 2, 60: 0}, "block depth: 0 is outside"),
        ({58: 2, 59: 2, 60: 3}, "block: the depth 3 is no multiple of 8"),
        ({2: tirx.Var("n", "int32")}, "ifm: width must be an integer, not 'n'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_operand_is_named_with_its_call(changes, problem):
    with pytest.raises(InputError, match=rf"main: call 1 \(ethosu_conv2d\): {problem}"):
        encoded(PLAIN, changed(changes))


@pytest.mark.parametrize(
    ("index", "array", "problem"),
    [
        (2, CONSTANTS[2].reshape(32, 1, 1, 8), "needs OHWI weights of shape"),
        (2, CONSTANTS[2].ravel().view(np.uint8), "flat uint8 constant counts as encoded"),
        (2, CONSTANTS[2][:4], "parameter 'w' is int8 .* but its constant"),
        (3, CONSTANTS[3].reshape(10, 8), r"scale records are uint8 \(channels, 10\)"),
        (3, np.array(["text"]), "regular array of numbers"),
        (9, CONSTANTS[3], "names parameter '9'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_constant_is_refused(index, array, problem):
    with pytest.raises(InputError, match=problem):
        encoded(PLAIN, constants=CONSTANTS | {index: array})


@pytest.mark.parametrize(
    ("statement", "problem"),
    [
        (call("ethosu_conv2d", *ARGUMENTS[:-1]), "block: it takes 3 argument"),
        (call("ethosu_conv2d", *ARGUMENTS, "speed", 1), "only a keyword may follow: traversal"),
        (call("ethosu_fft", X[0]), "ethosu_fft is no call of the dialect"),
        (tirx.BufferStore(X, tirx.IntImm("int8", 1), [0]), "cannot run a BufferStore"),
        (copy(buffer("stray", 16)[0], 16, Y[0]), "buffer 'stray' is not declared"),
        (copy(X[1], 16, Y[0]), r"call 1 \(ethosu_copy\): source: .* multiples of 16"),
        (copy(X[0], 0, Y[0]), "length: 0 is outside"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_statement_is_refused(statement, problem):
    with pytest.raises(InputError, match=problem):
        encoded(PLAIN, statement)


def test_the_accelerator_must_be_known_given_and_consistent():
    with pytest.raises(InputError, match="no accelerator is named"):
        encoded(PLAIN, accelerator=None)
    with pytest.raises(InputError, match="is for ethos-u55-128, not ethos-u55-32"):
        EncodeConstants("ethos-u55-32")(encoded(PLAIN))

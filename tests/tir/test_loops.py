import pytest
import tvm
from tvm import tirx

import npu_encode
from npu_encode.npu.loops import unrolled
from npu_encode.passes import EncodeConstants
from npu_encode.tir import rewrite_calls
from tests.support import handwritten as tir
from tests.support.loops import ROWS, striped_module
from tests.support.reference import random_integers

MODEL = npu_encode.build(striped_module()).data
X, Y = tir.buffer("x", 4096, "int8"), tir.buffer("y", 4096, "int8")


def test_a_run_of_stripes_is_one_loop_in_tir_and_builds_to_the_same_file():
    module = EncodeConstants()(npu_encode.load(MODEL))
    assert isinstance(module["main"].body, tirx.For) and module["main"].body.extent.value == ROWS
    assert npu_encode.build(tvm.script.from_source(module.script(show_meta=True))).data == MODEL
    assert npu_encode.inspect(MODEL).npu_operators[0].operations == {"convolution": ROWS}
    assert npu_encode.inspect(MODEL).npu_operators[0].constants[0].readers == tuple(range(ROWS))
    image, whole = random_integers((ROWS, 4, 16)), npu_encode.build(striped_module((None, None, None)))
    assert (npu_encode.BuiltModel(MODEL).run(image)[0] == whole.run(image)[0]).all()


def test_a_users_pass_still_sees_every_call_with_plain_addresses():
    offsets, module = [], npu_encode.load(MODEL)

    def note(call):
        offsets.append(call["ofm"][7].indices[0].value)
        return call

    module["main"] = rewrite_calls(module["main"], note)
    assert offsets == list(range(offsets[0], offsets[0] + 64 * ROWS, 64))
    assert npu_encode.build(module).data == MODEL


@pytest.mark.parametrize(
    ("index", "operations"), [(lambda i: 16 * i + 3, 1), (lambda i: 900 - i * 16, 1), (lambda i: i * i, 20)]
)
def test_only_a_loop_with_constant_steps_stays_rolled(index, operations):
    def call(i):
        return tir.identity(tir.feature_map(X[index(i)], (1, 1, 16)), tir.feature_map(Y[16 * i], (1, 1, 16)))

    counter = tirx.Var("i", "int32")
    loop = tirx.For(counter, 0, 20, tirx.ForKind.SERIAL, call(counter))
    program = tir.program_of(tir.module([X, Y], [loop]), {}, "ethos-u55-128")
    assert len(program.operations) == operations
    assert [each.ifm.tiles[0].offset for each in unrolled(program.operations)] == list(map(index, range(20)))

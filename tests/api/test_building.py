"""`load` and `build`, with hand-written TIR and with users' passes."""

import numpy as np
import pytest
import tvm
from tvm import tirx

import npu_encode
from models.layers import Network
from npu_encode import Builder, InputError
from npu_encode.codec.scales import pack_records
from npu_encode.containers.detect import open_model
from npu_encode.proof.files import read_back_and_prove
from npu_encode.tir import rewrite_calls
from npu_encode.tir.attributes import attach_constants
from tests.support import handwritten as tir
from tests.support.paths import MODELS
from tests.support.reference import convolution, random_integers, saturated

SHAPE, U55 = (4, 4, 16), "ethos-u55-128"
IMAGE = random_integers(SHAPE)


def whole(buffer, **details):
    return tir.feature_map(buffer[0], SHAPE, **details)


def test_hand_written_tir_with_nothing_chosen_runs_and_is_saved(tmp_path):
    x, y, between, w = (tir.buffer(name, 256, "int8") for name in ("x", "y", "between", "w"))
    records, weights = tir.buffer("records", 160), tir.random_weights(16, 1, 1, 16)
    calls = [
        tir.conv(whole(x, zero_point=3), whole(between), (w[0], 256), (records[0], 160)),
        tir.binary("ADD", whole(between), whole(between), whole(y, scale=0.25, zero_point=-7)),
    ]
    module = tir.module([x, w, records, y], calls, [between])
    constants = {1: weights, 2: pack_records(np.arange(16), np.full(16, 2**30), np.full(16, 40))}
    module["main"] = attach_constants(module["main"], constants)
    model = npu_encode.build(module, tmp_path / "model.tflite", accelerator=U55)
    [output] = npu_encode.run(tmp_path / "model.tflite", [IMAGE.ravel()]).outputs
    expected = 4 * convolution(IMAGE.astype(int) - 3, weights, np.arange(16), 2**-10) - 7
    np.testing.assert_array_equal(output.values, saturated(expected).ravel())
    assert (output.name, output.scale, output.zero_point) == ("y", 0.25, -7)
    assert npu_encode.verify(model.data, npu_encode.compile(model.data).data).equal


def test_a_chain_needs_the_memory_of_two_tensors_and_a_parameter_may_change_in_place():
    builder = Builder(U55)
    x = last = builder.parameter("x", SHAPE)
    for number in range(5):
        builder.identity(last[::-1], last := builder.allocate(f"t{number}", SHAPE))
    builder.identity(last, builder.parameter("y", SHAPE))
    model = npu_encode.build(builder.module())
    assert npu_encode.inspect(model.data).sram_bytes == 2 * IMAGE.size
    np.testing.assert_array_equal(model.run(IMAGE), [IMAGE[::-1]])
    builder.identity(last[:1], x[:1])
    builder.binary("MAX", x, x, x)
    np.testing.assert_array_equal(npu_encode.build(builder.module()).run(IMAGE)[0], IMAGE[[3, 1, 2, 3]])


@pytest.mark.parametrize("name", ["striped_vela", "mixed"])
def test_load_then_build_changes_nothing_in_a_compiled_model(name):
    compiled = npu_encode.compile(MODELS / f"{name}.tflite", accelerator_config=U55).data
    rebuilt = npu_encode.build(npu_encode.load(compiled)).data
    assert len(rebuilt) <= len(compiled)
    for before, after in ((compiled, rebuilt), (rebuilt, compiled)):  # both ways, so no BLOCKDEP was lost either
        read_back_and_prove(open_model(before), after)


def test_a_pass_may_change_a_lifted_model_and_add_an_allocation():
    path, spare = MODELS / "striped_vela.tflite", tir.buffer("spare", 16 * 16 * 16, "int8")
    inputs = [random_integers((1, 64, 64, 3))]

    def through_spare_with_a_floor(call):
        if call.name != "ethosu_binary_elementwise":
            return call
        ofm = call["ofm"]
        detour = [*ofm[:7], spare[0], 0, 0, 0, *ofm[11:13], "NHWC", 256, 16, 1]
        open_choices = dict.fromkeys(["shram", "operand_scales"]) | {"block": [0, 0, 0], "ofm_scale": [0, 0, 0]}
        floor = call.replace(ifm=detour, ifm2=detour, mode=["MAX"], activation=["CLIP", 5, 127], **open_choices)
        return [call.replace(ofm=detour), floor]

    module = npu_encode.load(path)
    changed = rewrite_calls(module["main"], through_spare_with_a_floor)
    module["main"] = changed.with_body(tirx.SeqStmt([tirx.AllocBuffer(spare), changed.body]))
    model = npu_encode.build(module)
    [before] = npu_encode.run(path, inputs).outputs
    assert before.values.min() < 5 < before.values.max()
    np.testing.assert_array_equal(model.run(*inputs)[0], np.maximum(before.values, 5))
    assert open_model(model.data).arena_bytes == open_model(path.read_bytes()).arena_bytes + 4096


def faulty(make_calls):
    x, y, spare = (tir.buffer(name, 256, "int8") for name in ("x", "y", "spare"))
    return tir.module([x, y], make_calls(x, y, spare), [spare])


def renamed():
    module = npu_encode.load(MODELS / "striped_vela.tflite")
    return tvm.IRModule({"other": module["main"]}, attrs=module.attrs)


def mirrored_in_place():
    builder = Builder(U55)
    x = builder.parameter("x", SHAPE)
    builder.identity(x[::-1], x)
    return builder.module()


def twice():
    return tvm.IRModule({name: faulty(lambda x, y, _: [tir.copy(x[0], 256, y[0])])["main"] for name in "ab"})


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: "model.tflite", "no IRModule"),
        (tvm.IRModule, "no function with Ethos-U calls"),
        (twice, "choose it with `function`, from: a, b"),
        (renamed, "keep one function for each"),
        (lambda: npu_encode.load(MODELS / "keyword.tflite"), "compile it first"),
        (lambda: npu_encode.load(MODELS / "striped_vela.tflite")["main"], "lacks the attribute ethosu.model"),
        (lambda: faulty(lambda x, y, s: [tir.copy(x[0], 256, s[0])]), "there is no output"),
        (lambda: faulty(lambda x, y, s: [tir.copy(x[0], 128, y[0])]), "nothing writes byte 128 of the output 'y'"),
        (lambda: faulty(lambda x, y, s: [tir.copy(x[0], 16, s[0]), tir.copy(s[0], 256, y[0])]), "writes byte 16 of"),
        (lambda: faulty(lambda x, y, s: [tir.identity(whole(s), whole(y))]), r"call 0 \(ethosu_identity\).*'spare'"),
        (mirrored_in_place, "overwrites the IFM while that is read"),
        (lambda: faulty(lambda x, y, s: [tir.identity(whole(x), whole(y), "LUT")]), "table is not loaded"),
        (lambda: faulty(lambda x, y, s: [tir.identity(whole(x), whole(y), "TANH")]), "use a LUT"),
        (lambda: faulty(lambda x, y, s: [tir.binary("SHL", whole(x), whole(x), whole(y))]), "takes int32"),
        (lambda: faulty(lambda x, y, s: [tir.binary("MIN", whole(x), whole(x), whole(y, scale=1))]), "cannot rescale"),
    ],
)
def test_what_cannot_be_built_is_refused_and_nothing_is_written(make, message, tmp_path):
    with pytest.raises(InputError, match=message):
        npu_encode.build(make(), tmp_path / "model.tflite", accelerator=U55)
    assert not list(tmp_path.iterdir())


def test_one_function_of_several_is_built_by_name():
    model = npu_encode.build(twice(), accelerator=U55, function="b")
    np.testing.assert_array_equal(model.run(IMAGE.ravel()), [IMAGE.ravel()])


def test_a_block_that_is_given_is_kept_if_it_fits():
    builder = Builder(U55)
    builder.identity(builder.parameter("x", SHAPE), builder.parameter("y", SHAPE))

    def built(block):
        return npu_encode.build(rewrite_calls(builder.module()["main"], lambda call: call.replace(block=block)))

    assert open_model(built([3, 2, 8]).data).calls[0].stream.steps[0].block == (3, 2, 8)
    with pytest.raises(InputError, match="give 0, 0, 0 to have one chosen"):
        built([32, 64, 128])
    with pytest.raises(InputError, match="block takes a list of 3"):
        built([1])


def test_a_callback_may_give_a_lone_argument_but_must_return_something():
    function = npu_encode.load(MODELS / "striped_vela.tflite")["main"]

    def rounded(how):
        return rewrite_calls(function, lambda call: call.replace(rounding=how) if "rounding" in call else call)

    tvm.ir.assert_structural_equal(rounded("NATURAL"), rounded(["NATURAL"]))
    with pytest.raises(InputError, match="return the call to keep it"):
        rewrite_calls(function, lambda call: None)


@pytest.mark.parametrize("accelerator", [U55, "ethos-u65-512"])
@pytest.mark.parametrize("change", [{"block": [2, 2, 16]}, {"block": [2, 2, 16], "traversal": "PART_KERNEL_FIRST"}])
def test_weights_follow_a_new_block_or_traversal(accelerator, change):
    net = Network(0)
    source = net.serialise(net.conv(net.input(1, 5, 5, 64), 48))
    compiled = npu_encode.compile(source, accelerator_config=accelerator, vela_args=["--disable-buffering"]).data

    def reblocked(call):
        return call.replace(**change, shram=None) if call.name == "ethosu_conv2d" else call

    module = npu_encode.load(compiled)
    module["main"] = rewrite_calls(module["main"], reblocked)
    built = npu_encode.build(module).data
    assert open_model(built).calls[0].stream.operations[-1].block == (2, 2, 16)
    assert npu_encode.verify(source, built).equal


@pytest.mark.parametrize("activation", ["TANH", "SIGMOID"])
@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_a_curve_after_the_copy_of_a_table_looks_that_table_up(activation, dtype):
    random, values = np.random.default_rng(0), random_integers(SHAPE, dtype).ravel()
    table = random.integers(0, 127, 256, np.int8) if dtype == "int8" else random.integers(0, 2**15, 512, np.uint32)
    x, y = (tir.buffer(name, 256, dtype) for name in "xy")
    far, near = (
        tir.buffer("far", len(table), table.dtype.name),
        tir.buffer("near", len(table), table.dtype.name, "local"),
    )
    calls = [
        tir.copy(far[0], len(table), near[0]),
        tir.identity(whole(x, dtype=dtype), whole(y, dtype=dtype), activation),
    ]
    module = tir.module([x, far, y], calls, [near])
    module["main"] = attach_constants(module["main"], {1: table})
    entries = values.astype(int) + 128 if dtype == "int8" else (values.astype(int) >> 7) + 256
    np.testing.assert_array_equal(npu_encode.build(module, accelerator=U55).run(values)[0], table[entries])

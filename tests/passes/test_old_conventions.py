"""TIR with the habits of TVM 0.18's compiler, against NumPy and against Vela's API, to which it handed its calls."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import tvm
from ethosu.vela import api
from hypothesis import given, settings
from hypothesis import strategies as st

import npu_encode
from npu_encode.containers.detect import open_model
from npu_encode.npu.operations import Copy, kind_name
from npu_encode.passes import CopyComputeReordering, EncodeConstants, MergeConstants
from npu_encode.tir.attributes import attach_constants
from tests.support.handwritten import ABSENT, buffer, call, copy, identity, module, program_of, random_weights
from tests.support.paths import shared
from tests.support.programs import U55_AND_U65
from tests.support.reference import convolution, random_integers, saturated
from tests.support.vela import vela_streams

U55, OPEN = "ethos-u55-128", (0, 0, 0)


def old_map(memory, shape, layout="NHWC", rows=None, channels=None, dtype="int8", scale=1.0, zero_point=0):
    """Some rows and channels of a tensor. An axis that has no loop gets the stride 1."""
    (_, width, depth), (top, bottom), (first, end) = shape, rows or (0, shape[0]), channels or (0, shape[2])
    if layout == "NHWC":
        strides, start = [width * depth, depth, 1], first
    else:
        strides, start = [-(-depth // 16) * width * 16, 16, width * 16], first * width
    loops = bottom - top, width, -(-(end - first) // 16)
    given = [stride if count > 1 else 1 for stride, count in zip(strides, loops, strict=True)]
    sizes = bottom - top, width, end - first, bottom - top, 0, width
    return [dtype, *sizes, memory[top * strides[0] + start], 0, 0, 0, scale, zero_point, layout, *given]


def size_of(shape, layout):
    return shape[0] * shape[1] * (shape[2] if layout == "NHWC" else -(-shape[2] // 16) * 16)


def as_nhwc(values, shape, layout):
    if layout == "NHWC":
        return values.reshape(shape)
    return values.reshape(shape[0], -1, shape[1], 16).swapaxes(1, 2).reshape(*shape[:2], -1)[..., : shape[2]]


def records(biases, shift=39):
    return np.array([list(api.npu_encode_bias(np.int64(each), 2**30, shift)) for each in biases], np.uint8)


def old_conv(ifm, ofm, size, weights, scales):
    window, tail = [size, size, 1, 1, 1, 1], [*[0] * 4, "CLIP", -128, 255, "TFL", "NONE", *OPEN]
    return call("ethosu_conv2d", *ifm, *ofm, *window, *weights, 0, *scales, *tail)


def marked(mod):
    return tvm.IRModule({"main": mod["main"].with_attr("from_legacy_te_schedule", True)})


def built(mod, constants, accelerator=None):
    return npu_encode.build(attach_constants(mod["main"], constants), accelerator=accelerator)


def ranges(memory, channels, each, form):
    if form == "one core":
        return [memory[0], channels * each]
    first = -(-channels // 2) if form == "halves" else channels
    return [
        memory[0],
        first * each,
        *([memory[first * each], (channels - first) * each] if first < channels else ABSENT),
    ]


@settings(max_examples=40)
@given(
    shape=st.tuples(st.integers(1, 3), st.integers(1, 3), st.sampled_from([1, 3, 16, 20])),
    depth=st.sampled_from([1, 5, 16, 26, 35]),
    layouts=st.tuples(*[st.sampled_from(["NHWC", "NHCWB16"])] * 3),
    stripe=st.integers(1, 3),
    accelerator=st.sampled_from([*U55_AND_U65, "ethos-u65-512"]),
    choices=st.tuples(*[st.booleans()] * 4),
)
def test_stripes_through_all_three_passes_give_the_right_values(shape, depth, layouts, stripe, accelerator, choices):
    is_copied, is_sliced, is_short, is_marked = choices
    form = "halves" if accelerator == "ethos-u65-512" else "one core" if is_short else "absent"
    result, weights, biases = (*shape[:2], depth), random_weights(depth, 1, 1, shape[2]), np.arange(depth) * 99
    x, between, y = (
        buffer(n, size_of(*each), "int8") for n, *each in zip("xby", (shape, result, result), layouts, strict=True)
    )
    far = buffer("w", weights.size, "int8"), buffer("s", 10 * depth)
    near = (buffer("near_w", weights.size, "int8"), buffer("near_s", 10 * depth + 40)) if is_copied else far
    statements = []
    for rows in ((top, min(top + stripe, shape[0])) for top in range(0, shape[0], stripe)):
        statements += [copy(a[0], int(a.shape[0]), b[0]) for a, b in zip(far, near, strict=True) if is_copied]
        maps = old_map(x, shape, layouts[0], rows), old_map(between, result, layouts[1], rows)
        statements.append(old_conv(*maps, 1, ranges(near[0], depth, shape[2], form), ranges(near[1], depth, 10, form)))
        for first in range(0, depth, step := 16 if is_sliced else depth):
            part = rows, (first, min(first + step, depth))
            statements.append(
                identity(old_map(between, result, layouts[1], *part), old_map(y, result, layouts[2], *part))
            )
    mod = module([x, *far, y], statements, [between, *near[: 2 * is_copied]])
    mod, constants = EncodeConstants({1: weights, 2: records(biases)}, accelerator)(marked(mod) if is_marked else mod)
    mod, constants = MergeConstants(constants)(mod)
    image = random_integers(size_of(shape, layouts[0]))
    [output] = built(CopyComputeReordering()(mod), constants).run(image)
    expected = saturated(convolution(as_nhwc(image, shape, layouts[0]), weights, biases, 2**-9))
    np.testing.assert_array_equal(as_nhwc(output, result, layouts[2]), expected)


@pytest.mark.parametrize("written", [[(0, 8), (16, 24)], [(0, 8), (16, 32)], [(0, 16)]])
def test_a_gap_in_real_channels_stays_refused(written):
    x, y, shape = buffer("x", 512, "int8"), buffer("y", 512, "int8"), (4, 4, 32)
    maps = [(old_map(x, shape, channels=each), old_map(y, shape, "NHCWB16", channels=each)) for each in written]
    with pytest.raises(npu_encode.InputError, match="nothing writes byte"):
        npu_encode.build(module([x, y], [identity(a, [*b[:-1], 64]) for a, b in maps]), accelerator=U55)


def test_a_model_with_spare_lanes_compiles_and_verifies():
    x, y, shape = buffer("x", 4 * 4 * 24, "int8"), buffer("y", 512, "int8"), (4, 4, 24)
    model = npu_encode.build(
        module([x, y], [identity(old_map(x, shape), old_map(y, shape, "NHCWB16"))]), accelerator=U55
    )
    assert npu_encode.verify(model.data, npu_encode.compile(model.data, sram_budget="min").data).equal


def test_an_input_may_claim_rows_that_are_never_read():
    x, y, image = buffer("x", 32, "int8"), buffer("y", 32, "int8"), random_integers(32)
    mod = module([x, y], [identity(old_map(x, (5, 2, 8)), old_map(y, (2, 2, 8)))])
    np.testing.assert_array_equal(npu_encode.build(mod, accelerator=U55).run(image)[0], image)


def velas_map(shape):
    fields = {"shape": api.NpuShape3D(*shape), "data_type": api.NpuDataType.INT8, "layout": api.NpuLayout.NHWC}
    vars(found := api.NpuFeatureMap()).update(fields, quantization=api.NpuQuantization(1.0, 0))
    return found


@pytest.mark.parametrize(("size", "inputs", "depth", "is_part_kernel"), [(2, 32, 72, True), (1, 64, 200, False)])
def test_weights_that_it_encoded_are_read_in_its_order(size, inputs, depth, is_part_kernel):
    shape, result, weights = (11 + size, 11 + size, inputs), (12, 12, depth), random_weights(depth, size, size, inputs)
    kernel = api.NpuConv2DOperation()
    kernel.ifm, kernel.ofm, kernel.kernel = velas_map(shape), velas_map(result), api.NpuKernel(size, size)
    kernel.block_traversal = api.NpuBlockTraversal["PART_KERNEL_FIRST" if is_part_kernel else "DEPTH_FIRST"]
    deepest = max(each.depth for each in api.npu_find_block_configs(kernel, api.NpuAccelerator.Ethos_U55_128))
    [stream] = vela_streams(weights, U55, deepest, is_part_kernel)
    x, y = buffer("x", size_of(shape, "NHWC"), "int8"), buffer("y", 144 * depth, "int8")
    w, s = buffer("w", len(stream)), buffer("s", 10 * depth)
    statement = old_conv(old_map(x, shape), old_map(y, result), size, [w[0], len(stream)], [s[0], 10 * depth])
    constants = {1: np.frombuffer(stream, np.uint8), 2: records([0] * depth, 41).ravel()}
    image = random_integers(shape)
    [output] = built(marked(module([x, w, s, y], [statement])), constants, U55).run(image.ravel())
    np.testing.assert_array_equal(output.reshape(result), saturated(convolution(image, weights, 0, 2**-11)))


def elementwise(mode, *maps, activation=("NONE", 0, 0)):
    """Binary calls are in the short form, without a rescale."""
    name, flags = ("ethosu_unary_elementwise", []) if len(maps) == 2 else ("ethosu_binary_elementwise", [0])
    return call(name, *(each for own in maps for each in own), mode, *flags, *activation, "TFL", *OPEN)


@pytest.mark.parametrize(
    ("mode", "dtype", "scales", "expected"),
    [
        ("ABS", "int8", (1.0, 0.5), lambda x: (np.abs(x) + 1) // 2),
        ("MUL", "int32", (1.0, 1.0, 2.0), lambda x: x * x + 2**30 >> 31),
        ("MAX", "int8", (1.0, 1.0, 2.0), lambda x: x),
    ],
)
def test_its_scales_mean_what_they_meant_to_velas_api(mode, dtype, scales, expected):
    x, y, values = buffer("x", 64, dtype), buffer("y", 64, dtype), random_integers(64, dtype) // 2
    maps = [old_map(y if n == len(scales) else x, (2, 4, 8), dtype=dtype, scale=s) for n, s in enumerate(scales, 1)]
    [output] = built(marked(module([x, y], [elementwise(mode, *maps)])), {}, U55).run(values)
    np.testing.assert_array_equal(output, expected(values.astype(np.int64)))


def test_a_table_of_int32_has_int8_indices_as_in_its_softmax():
    x, top, y = buffer("x", 64, "int8"), buffer("top", 1, "int8"), buffer("y", 64, "int32")
    far, near, table = buffer("far", 256, "int32"), buffer("near", 256, "int32", "local"), random_integers(256, "int32")
    maps = (
        old_map(x, (2, 4, 8)),
        old_map(top, (1, 1, 1), scale=0.0),
        old_map(y, (2, 4, 8), dtype="int32", zero_point=127),
    )
    mod = module(
        [x, top, far, y], [copy(far[0], 256, near[0]), elementwise("SUB", *maps, activation=("LUT", -255, 0))], [near]
    )
    [output] = built(marked(mod), {1: np.array([127], np.int8), 2: table}, U55).run(values := random_integers(64))
    np.testing.assert_array_equal(output, table[values.astype(int) + 128])


@pytest.fixture
def two_layers():
    x, between, y = (buffer(name, 64, "int8") for name in ("x", "between", "y"))
    statements, parameters, allocations, constants = [], [x, y], [between], {}
    for n, maps in enumerate([(x, between), (between, y)]):
        far, near = ([buffer(f"{k}_w{n}", 256, "int8"), buffer(f"{k}_s{n}", 160)] for k in ("far", "near"))
        statements += [copy(a[0], int(a.shape[0]), b[0]) for a, b in zip(far, near, strict=True)]
        statements.append(
            old_conv(*(old_map(each, (2, 2, 16)) for each in maps), 1, [near[0][0], 256], [near[1][0], 160])
        )
        constants |= {len(parameters): random_weights(16, 1, 1, 16, seed=n), len(parameters) + 1: records([n] * 16)}
        parameters, allocations = parameters + far, allocations + near
    return SimpleNamespace(mod=module(parameters, statements, allocations), constants=constants)


def outline(mod, constants):
    return [
        each.length if isinstance(each, Copy) else kind_name(each) for each in program_of(mod, constants).operations
    ]


def test_the_three_passes_before_and_after(two_layers):
    given_constants = dict(two_layers.constants)
    mod, constants = EncodeConstants(two_layers.constants)(two_layers.mod)
    assert two_layers.constants.keys() == given_constants.keys()
    assert mod["main"].attrs["ethosu.accelerator"] == "ethos-u55-256"
    first, _, _, second, _, _ = outline(mod, constants)
    assert outline(mod, constants) == [first, 160, "convolution", second, 160, "convolution"]
    mod, constants = MergeConstants(constants)(mod)
    assert outline(mod, constants) == [first + 160, "convolution", second + 160, "convolution"] and len(constants) == 2
    assert outline(CopyComputeReordering()(mod), constants) == [first + 160, second + 160, "convolution", "convolution"]
    assert outline(CopyComputeReordering(0)(mod), constants) == outline(mod, constants)
    assert len(open_model(built(mod, constants).data).calls) == 1


def test_a_copy_stays_behind_the_kernel_that_reads_its_destination():
    x, y, near = (buffer(name, 64, "int8") for name in ("x", "y", "near"))
    halves = [
        [copy(x[32 * n], 32, near[0]), identity(old_map(near, (1, 4, 8)), old_map(y, (2, 4, 8), rows=(n, n + 1)))]
        for n in (0, 1)
    ]
    mod = CopyComputeReordering(5)(module([x, y], halves[0] + halves[1], [near]))
    assert outline(mod, {}) == [32, "identity AVG", 32, "identity AVG"]


@pytest.mark.exhaustive
@pytest.mark.parametrize("case", ["table_int16", "table_int8", "unused_stride", "spare_lanes", "call_form"])
def test_the_reported_cases(case):
    subprocess.run([sys.executable, shared("cases/reports/old_tir.py"), case], check=True)

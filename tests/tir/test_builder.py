"""Each call of the convention, from the builder through `build` to the simulator."""

import numpy as np
import pytest
import tvm
from tvm import tirx

import npu_encode
from models.rotary import STEP, rotary_modulation, rotation_tables
from npu_encode import Builder, InputError
from npu_encode.containers.detect import open_model
from npu_encode.npu.accelerators import ACCELERATORS
from tests.support.reference import convolution, random_integers, rounded, saturated, times, windows

everywhere = pytest.mark.parametrize("accelerator", ACCELERATORS)
IMAGE, OTHER = random_integers((9, 11, 20)), random_integers((9, 11, 20), seed=1)
WIDE = IMAGE.astype(np.int64)


def result_of(builder, *inputs):
    [output] = npu_encode.build(builder.module()).run(*inputs)
    return output


def with_ends(accelerator, shape=IMAGE.shape, scale=0.5, zero_point=10, dtype="int8"):
    builder = Builder(accelerator)
    x = builder.parameter("x", IMAGE.shape, scale=0.5, zero_point=10)
    return builder, x, builder.parameter("y", shape, dtype, scale, zero_point)


@everywhere
def test_the_founding_case_equals_numpy_and_stores_its_weights_once(accelerator):
    image, weights = random_integers((16, 16, 32)), (np.arange(256) % 255).astype(np.int8).reshape(8, 1, 1, 32)
    bias, models = np.arange(8) * 1000 - 4000, []
    for stripe in ((None, 8, None), (None, None, None)):
        builder = Builder(accelerator)
        x = builder.parameter("x", image.shape, scale=0.5, zero_point=10)
        y = builder.parameter("y", (16, 16, 8), scale=0.25, zero_point=14)
        builder.conv2d(x, y, weights, 3 * 2**-13, bias, weight_zero_point=12, stripe=stripe, copy_weights=True)
        models.append(npu_encode.build(builder.module()))
    expected = convolution(image.astype(int) - 10, weights.astype(int) - 12, bias, 3 * 2**-12) + 14
    assert len(np.unique(expected)) > 100
    np.testing.assert_array_equal(models[0].run(image)[0], saturated(expected))
    striped, whole = (open_model(model.data).calls[0] for model in models)
    assert len(striped.stream.program().operations) == 6
    assert striped.constants.size_bytes == whole.constants.size_bytes


@everywhere
@pytest.mark.parametrize("depthwise", [False, True])
@pytest.mark.parametrize(
    ("window", "padding", "margins", "size"),
    [
        ({"stride": (2, 1)}, "SAME", (1, 0, 1, 1), (5, 11)),
        ({"dilation": (2, 2)}, (1, 2, 0, 1), (1, 2, 0, 1), (6, 12)),
    ],
)
def test_convolutions_in_stripes_of_height_width_and_depth(accelerator, depthwise, window, padding, margins, size):
    weights = random_integers((20, 3, 2, 1 if depthwise else 20), seed=2)
    scales, bias = np.linspace(0.001, 0.003, 20, dtype=np.float32), np.arange(20) * 300 - 3000
    builder, x, y = with_ends(accelerator, (*size, 20), 0.75, -100)
    options = {"padding": padding, "activation": "RELU", "depthwise": depthwise, "copy_weights": depthwise}
    builder.conv2d(x, y, weights, scales, bias, stripe=(2, 5, 7), **window, **options)
    factors = 0.5 * scales.astype(float) / 0.75
    expected = convolution(WIDE - 10, weights, bias, factors, depthwise, padding=margins, **window)
    np.testing.assert_array_equal(result_of(builder, IMAGE), saturated(np.maximum(expected, 0) - 100))


@pytest.mark.parametrize("accelerator", ["ethos-u65-512", "ethos-u85-256", "ethos-u85-1024"])
def test_a_fully_connected_layer_of_int16(accelerator):
    rows, weights = random_integers((3, 40), "int16"), random_integers((7, 40))
    builder = Builder(accelerator)
    x, y = builder.parameter("x", rows.shape, "int16"), builder.parameter("y", (3, 7), "int16")
    builder.conv2d(x, y, weights, 3 * 2**-12)
    expected = np.floor(rows.astype(int) @ weights.T * 3 / 2**12 + 0.5)
    np.testing.assert_array_equal(result_of(builder, rows), saturated(expected, "int16"))


@everywhere
@pytest.mark.parametrize(("mode", "reduce"), [("MAX", np.nanmax), ("AVG", np.nanmean)])
def test_pooling(accelerator, mode, reduce):
    builder, x, y = with_ends(accelerator, (5, 6, 20))
    builder.pooling(mode, x, y, (3, 2), stride=2, padding="SAME", stripe=(2, 3, 16))
    seen = windows(IMAGE.astype(float), (3, 2), (2, 2), padding=(1, 0, 1, 1), fill=np.nan)
    np.testing.assert_array_equal(result_of(builder, IMAGE), rounded(reduce(seen, axis=(3, 4))))


@everywhere
def test_a_sum_of_channels(accelerator):
    builder, x, y = with_ends(accelerator, (9, 11, 1), zero_point=0, dtype="int32")
    builder.pooling("SUM", x, y)
    np.testing.assert_array_equal(result_of(builder, IMAGE), (WIDE - 10).sum(axis=2, keepdims=True))


@everywhere
def test_an_identity_requantises_a_reversed_view_and_looks_up_a_table(accelerator):
    builder, x, y = with_ends(accelerator, scale=0.125, zero_point=3)
    between, table = builder.allocate("between", IMAGE.shape, scale=0.75, zero_point=-5), random_integers(256, seed=3)
    builder.identity(x[:, ::-1], between)
    builder.identity(between, y, activation=table, stripe=(4, None, None))
    expected = table[times(WIDE[:, ::-1] - 10, 0.5 / 0.75) - 5 + 128]
    model = npu_encode.build(builder.module())
    np.testing.assert_array_equal(model.run(IMAGE)[0], expected)
    assert open_model(model.data).outputs[0][3:] == (0.125, 3)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "curve"), [("TANH", np.tanh), ("SIGMOID", lambda x: 1 / (1 + np.exp(-x)))])
def test_the_built_in_curves(name, curve):
    values, builder = random_integers((4, 50), "int16"), Builder("ethos-u55-64")
    x, y = builder.parameter("x", (4, 50), "int16", 1e-4), builder.parameter("y", (4, 50), "int16", 2**-15)
    builder.identity(x, y, activation=name)
    np.testing.assert_allclose(result_of(builder, values), curve(values * 1e-4) * 2**15, atol=4)


def tflite_sum(a, b, sign):
    """Of scales 0.5 and 0.375, to 0.75."""
    return times(times(a << 20, 0.5) + sign * times(b << 20, 0.375), 2**-20 / 0.75)


@everywhere
@pytest.mark.parametrize("broadcast", ["none", "first", "second"])
@pytest.mark.parametrize(
    ("mode", "scales", "formula"),
    [
        ("ADD", (0.375, 0.75), lambda a, b: tflite_sum(a, b, 1)),
        ("SUB", (0.375, 0.75), lambda a, b: tflite_sum(a, b, -1)),
        ("MUL", (0.375, 16), lambda a, b: times(a * b, 0.5 * 0.375 / 16)),
        ("MIN", (0.5, 0.5), np.minimum),
        ("MAX", (0.5, 0.5), np.maximum),
    ],
)
def test_binary_calls(accelerator, broadcast, mode, scales, formula):
    a, b = IMAGE[:1, :, :1] if broadcast == "first" else IMAGE, OTHER[0, 0] if broadcast == "second" else OTHER
    builder = Builder(accelerator)
    first, second = builder.parameter("a", a.shape, "int8", 0.5, 10), builder.constant("b", b, scales[0], 10)
    builder.binary(mode, first, second, builder.parameter("y", IMAGE.shape, "int8", scales[1], 10), stripe=(5, 6, 16))
    expected = formula(a.astype(np.int64) - 10, b.astype(np.int64) - 10) + 10
    np.testing.assert_array_equal(result_of(builder, a), saturated(expected))


@everywhere
def test_shifts_and_leading_zeros_of_int32(accelerator):
    values, amounts = np.abs(random_integers((3, 5, 7), "int16").astype(np.int32)), np.arange(7, dtype=np.int32)
    builder = Builder(accelerator)
    x, left, right, zeros = (builder.parameter(name, values.shape, "int32") for name in ("x", "l", "r", "z"))
    by = builder.constant("by", amounts)
    builder.binary("SHL", x, by, left)
    builder.binary("SHR", x, by, right)
    builder.unary("CLZ", x, zeros)
    leading = np.vectorize(lambda value: 32 - int(value).bit_length())(values)
    expected = [values << amounts, np.floor(values / 2**amounts + 0.5), leading]
    np.testing.assert_array_equal(npu_encode.build(builder.module()).run(values), expected)


@everywhere
def test_abs_and_leaky_relu(accelerator):
    builder, x, y = with_ends(accelerator, scale=0.75, zero_point=-100)
    builder.unary("ABS", x, y)
    builder.unary("LRELU", x, builder.parameter("leaky", IMAGE.shape, scale=0.5, zero_point=10), slope=0.3)
    magnitudes, leaky = npu_encode.build(builder.module()).run(IMAGE)
    np.testing.assert_array_equal(magnitudes, times(np.abs(WIDE - 10), 0.5 / 0.75) - 100)
    np.testing.assert_array_equal(leaky, np.where(WIDE < 10, times(WIDE - 10, 0.3) + 10, WIDE))


@everywhere
def test_copies_swap_two_halves(accelerator):
    values, builder = random_integers((2, 32), "int16"), Builder(accelerator)
    x, y = builder.parameter("x", (2, 32), "int16"), builder.parameter("y", (2, 32), "int16")
    builder.copy(x[0], y[1])
    builder.copy(x[-1], y[0])
    np.testing.assert_array_equal(result_of(builder, values), values[::-1])


@everywhere
def test_rotary_embedding_stores_its_tables_once_and_is_within_rounding(accelerator):
    shape, tables = (2, 24, 3, 20), rotation_tables(24, 20)
    x, scale, shift = (
        np.maximum(random_integers(size, seed=n), -127) for n, size in enumerate([shape, *[(2, 1, 1, 20)] * 2])
    )
    model = npu_encode.build(rotary_modulation(accelerator, shape))
    [y] = npu_encode.run(model.data, [x, scale, shift]).outputs

    angles = np.arange(24)[:, None, None] / 10000 ** (np.arange(10) / 10)
    turned = (x[..., :10] + 1j * x[..., 10:]) * STEP * np.exp(1j * angles)
    expected = np.concatenate([turned.real, turned.imag], -1) * (1 + scale * STEP) + shift * STEP
    # Half a step for each of two tables, two products and their sum, all doubled by the gain; then two more results.
    bound = 2 * (2 + 2**0.5 / 2) * STEP + 2**0.5 * STEP + y.scale / 2
    errors = np.abs(y.values * y.scale - expected)
    assert errors.max() <= bound and errors.mean() < y.scale / 2
    stored = open_model(model.data).calls[0].constants.content
    assert [stored.count(table.tobytes()) for table in tables] == [1, 1]
    assert len(stored) <= tables.nbytes + 16


def test_aliases_are_buffers_of_the_module_which_parses_back():
    module = rotary_modulation("ethos-u55-128", (1, 4, 3, 8))
    text = module.script()
    assert (text.count("cos[0]"), text.count("sin[0]")) == (6, 6)
    assert tirx.analysis.verify_well_formed(module)
    parsed = tvm.script.from_source(module.script(show_meta=True))
    assert npu_encode.build(parsed) == npu_encode.build(module)


ONES = np.ones((20, 1, 1, 20), np.int8)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda b, x, y: b.parameter("x", (1,)), "in use"),
        (lambda b, x, y: b.parameter("z", (0, 2)), "shape of 'z'"),
        (lambda b, x, y: b.parameter("z", (2,), "float32"), "NPU takes int8"),
        (lambda b, x, y: b.parameter("z", (2,), "no type"), "NPU takes int8"),
        (lambda b, x, y: b.parameter("z", (2,), scale=0), "positive number"),
        (lambda b, x, y: b.parameter("z", (2,), zero_point=128), "zero point"),
        (lambda b, x, y: x[9], "selects nothing"),
        (lambda b, x, y: x[:, :2].reshape(18, 20), "has gaps"),
        (lambda b, x, y: b.identity(x[:, :, ::2], y[:, :, :10]), "side by side"),
        (lambda b, x, y: b.identity(x[:2], y), "shapes do not fit"),
        (lambda b, x, y: b.identity(IMAGE, y), "no tensor of this builder"),
        (lambda b, x, y: b.identity(x, y, activation=(5, 500)), "two bounds"),
        (lambda b, x, y: b.identity(x, y, activation="TANH"), "give a table"),
        (lambda b, x, y: b.identity(x, y, stripe=(0, 1, 1)), "stripe must be"),
        (lambda b, x, y: b.identity(x, b.constant("c", IMAGE)), "cannot be written"),
        (lambda b, x, y: b.conv2d(x, y, ONES * 0.5, 1), "quantise them"),
        (lambda b, x, y: b.conv2d(x, y, ONES[1:], 1), r"needs \(20, H, W, 20\)"),
        (lambda b, x, y: b.conv2d(x, y, ONES, [1, 2]), "weight_scale"),
        (lambda b, x, y: b.conv2d(x, y, ONES, -1), "factor of -1"),
        (lambda b, x, y: b.conv2d(x, y, ONES, 1, stride=2), r"gives \(5, 6\)"),
        (lambda b, x, y: b.binary("DIV", x, x, y), "mode must be one of"),
        (lambda b, x, y: b.unary("LRELU", x, y), "needs a slope"),
    ],
)
def test_mistakes_are_refused_and_leave_the_builder_as_it_was(mistake, message):
    builder, x, y = with_ends("ethos-u55-128")
    with pytest.raises(InputError, match=message):
        mistake(builder, x, y)
    builder.parameter("z", (1,))
    assert "call_extern" not in builder.module().script()

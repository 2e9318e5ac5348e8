"""Each lowering keeps every value, by kernels from outside this project. No test here runs Vela."""

from hypothesis import given, settings
from hypothesis import strategies as st

from models.layers import RELU
from npu_encode.containers.detect import open_model
from npu_encode.graph.editing import EditableModel
from npu_encode.source.lowerings import barriers, convolutions, dilation, signed, sums
from npu_encode.source.lowerings.lowering import Work
from npu_encode.vela.options import VelaOptions
from tests.support.oracles import largest_error, old_litert, seeded_runs, tflite_micro
from tests.support.random_models import Extreme

SEEDS = st.integers(0, 2**16)
FEW = settings(max_examples=20)


def kinds_after(lowering, net, y, oracle=old_litert):
    """Requires that the lowered model gives the source's outputs."""
    model = EditableModel(open_model(source := net.serialise(y)))
    if layers := list(lowering.risks(model, VelaOptions())):
        lowering.lower(layers, Work(VelaOptions()))
    runs = seeded_runs(source, 2)
    assert largest_error(oracle(model.serialise(), runs), oracle(source, runs)) == 0
    return [layer.kind for layer in model.layers()]


@FEW
@given(SEEDS, st.sampled_from(["int8", "int16"]))
def test_a_sum_over_any_axes_is_a_convolution(seed, dtype):
    net = Extreme(seed, dtype)
    y = net.random_any_sum(net.feature_map())
    model = EditableModel(open_model(source := net.serialise(y)))
    sums.SUM_BY_CONVOLUTION.lower(list(model.layers()), Work(VelaOptions()))
    # TFLite Micro has no depthwise kernel for int16 with an int32 bias.
    for layer in model.layers("DEPTHWISE_CONV_2D") if dtype == "int16" else ():
        convolutions.as_plain_convolution(layer)
    runs = seeded_runs(source, 2)
    assert largest_error(tflite_micro(model.serialise(), runs), tflite_micro(source, runs)) == 0
    assert not list(model.layers("SUM"))


@FEW
@given(SEEDS, st.sampled_from(["int8", "uint8", "int16"]))
def test_a_convolution_of_batches_is_a_dilated_one(seed, dtype):
    net = Extreme(seed, dtype)
    kinds = kinds_after(dilation.PAD_AND_DILATE, net, net.random_dilation_by_batches(net.feature_map()))
    assert kinds[:-1] in ([], ["PAD"])


@FEW
@given(SEEDS, st.sampled_from(["transpose", "pad", "plain_slice", "mirror_pad"]))
def test_moving_uint8_is_moving_int8(seed, name):
    net = Extreme(seed, "uint8")
    assert kinds_after(signed.ON_INT8, net, net.layer(name, net.feature_map()))[::2] == ["QUANTIZE"] * 2


@FEW
@given(SEEDS, st.sampled_from(["int8", "uint8", "int16"]), st.integers(2, 3))
def test_a_depth_multiplier_is_a_plain_convolution(seed, dtype, multiplier):
    net = Extreme(seed, dtype)
    x = net.feature_map()
    weights = net.weights(net.random.integers(-70, 70, (1, 2, 3, multiplier * x.shape[3])), axis=3)
    y = net.convolve(x, weights, depthwise=True, fusedActivationFunction=RELU)
    assert kinds_after(convolutions.PLAIN_CONVOLUTION, net, y) == ["CONV_2D"]


@FEW
@given(SEEDS, st.sampled_from(["int8", "uint8"]))
def test_a_transposed_convolution_of_stride_1_is_a_plain_one(seed, dtype):
    net = Extreme(seed, dtype)
    y = net.random_transpose_conv(net.feature_map())
    is_kept = net.graph.operators[-1].builtinOptions.strideH > 1
    assert ("TRANSPOSE_CONV" in kinds_after(convolutions.MIRRORED_KERNEL, net, y)) == is_kept


@FEW
@given(SEEDS, st.sampled_from(["int8", "uint8", "int16"]))
def test_a_copy_changes_no_value(seed, dtype):
    net = Extreme(seed, dtype)
    y = net.add(x := net.feature_map(), net.conv(x, None))
    assert kinds_after(barriers.COPY_INPUTS, net, y).count("MAXIMUM") == 3

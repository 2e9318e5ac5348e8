"""`compile` and `verify` run each layer of a source model over its own range, and `compile` avoids what is wrong."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import npu_encode
from models.layers import RELU6, Tensor
from npu_encode.containers.container import CallContent
from npu_encode.containers.detect import open_model
from npu_encode.containers.tflite.builder import builtin_options
from npu_encode.graph.editing import EditableModel
from npu_encode.report.text import verdict
from npu_encode.source import builds
from npu_encode.source.pieces import pieces_of
from npu_encode.vela.compiler import run_vela
from tests.support import faults
from tests.support.campaign import judge
from tests.support.faults import OLD_CORE, U55, U85, checked, error_of
from tests.support.graphs import RandomNetwork
from tests.support.oracles import tflite_micro
from tests.support.paths import MODELS, shared
from tests.support.programs import edited
from tests.support.random_models import Extreme, random_model
from tests.support.vela import build

KNOWN_FAULTS = {
    "bias, dilation 3": faults.shared_weights((8, 2, 3, 8), dilation=(3, 3)),
    "bias, dilation 4 by 2": faults.shared_weights((5, 3, 3, 8), dilation=(4, 2)),
    "bias, dilated depthwise": faults.shared_weights((1, 3, 2, 8), dilation=(3, 5), depthwise=True),
    "bias, groups": faults.shared_weights((12, 3, 3, 4)),
    "slice into a convolution": faults.stepped_slice(lambda net, x: net.conv(x, 8)),
    "slice into a subtraction": faults.stepped_slice(lambda net, x: net.add(net.values(x.shape, x.scale), x, "SUB")),
    "exp": faults.wide_exp(),
    "initialisation": faults.streaming(),
    "causal": faults.causal(),
}
HIDDEN_FAULTS = {
    "high values": faults.behind_a_detector("uint8", faults.transposed),
    "rare branch": faults.rare_branch(),
    "custom operator": faults.behind_a_custom_operator(),
}


@pytest.mark.parametrize("name", KNOWN_FAULTS)
def test_a_known_fault_is_avoided_even_without_the_check(name):
    source = KNOWN_FAULTS[name]
    result = checked(source, check=False)
    assert error_of(source, result.plain.data) > 0
    assert error_of(source, result.container.data) == 0
    assert result.container.cpu_operators == result.plain.cpu_operators or name == "initialisation"


@pytest.mark.parametrize("name", HIDDEN_FAULTS)
def test_a_fault_that_made_up_inputs_do_not_reach_is_found(name):
    source, runs = HIDDEN_FAULTS[name]
    result = checked(source)
    assert error_of(source, result.plain.data, runs) > 0 and not npu_encode.verify(source, result.plain.data).equal
    assert error_of(source, result.container.data, runs) == 0 and npu_encode.verify(result.container.data, source).equal
    assert len(result.container.cpu_operators) == len(result.plain.cpu_operators)


def test_a_table_is_right_in_all_its_entries():
    def exponential(*shape):
        net = Extreme(1, "int16")
        net.inputs.append(x := net.tensor(shape, 0.00031))
        return net.serialise(net.apply("EXP", [x], net.tensor(shape, 0.0048)))

    source, every = exponential(1, 4, 4, 16), np.arange(-(2**15), 2**15).astype(np.int16)
    result, runs = checked(source, extra=OLD_CORE), [[each] for each in every.reshape(-1, 1, 4, 4, 16)]
    assert error_of(source, result.plain.data, runs) > 0 and error_of(source, result.container.data, runs) == 0
    assert "table of the reference's results" in result.notices[0]
    assert not npu_encode.verify(source, result.plain.data).equal
    source = exponential(1, 64, 64, 16)
    unchecked = checked(source, extra=OLD_CORE, check=False).container.data
    assert error_of(source, unchecked, [[every.reshape(1, 64, 64, 16)]]) == 0


def test_an_argmax_to_int64_stays_on_the_npu_where_its_spare_bytes_harm_nothing():
    net = Extreme(0)
    scores = net.conv(net.conv(net.input(1, 16, 16, 8), 32), 21)
    classes = Tensor(net.graph.tensor((1, 16, 16), "int64"), (1, 16, 16), 0.0, 0)
    axis = net.graph.constant(np.array(3, np.int32))
    net.graph.operator(
        "ARG_MAX", [scores.number, axis], [classes.number], builtin_options("ArgMaxOptions", outputType=4)
    )
    result = checked(source := net.serialise(classes))
    assert not result.cpu_operators and error_of(source, result.container.data) == 0


def test_a_way_around_is_taken_only_where_velas_build_is_wrong():
    source = faults.stepped_slice(lambda net, x: net.conv(x, 8, (1, 1)))
    result = checked(source)
    assert result.container.data == build(source) and not result.notices


def test_a_fault_on_values_that_never_come_changes_nothing():
    net = Extreme(2)
    x = net.conv(net.input(1, 6, 6, 8), 8, activation=RELU6)
    net.graph.tensors[x.number].quantization.scale[0] = 0.3
    assert not checked(net.serialise(net.apply("EXP", [x], net.tensor(x.shape, 0.1)))).notices


def test_the_column_of_vela_is_its_plain_build_and_the_gains_add_up():
    source = KNOWN_FAULTS["slice into a convolution"]
    result = npu_encode.compile(source, accelerator_config=U55)
    plain = npu_encode.inspect(build(source))
    assert (result.before.file_bytes, result.before.cycles) == (plain.file_bytes, plain.cycles)
    assert result.gains[0].change == "Vela's faults avoided"
    assert sum(gain.cycles for gain in result.gains) == result.before.cycles - result.after.cycles
    assert verdict(result) == "tested to compute the same values" and not result.to_dict()["proved"]


def test_proved_is_said_only_of_what_the_proof_covers():
    def said(**options):
        return verdict(npu_encode.compile(MODELS / "keyword.tflite", accelerator_config=U55, **options))

    net = RandomNetwork(3)
    tabulated = net.serialise(net.unit_interval("SOFTMAX", net.input(1, 2)))
    assert verdict(npu_encode.compile(tabulated, accelerator_config=U55)) == "tested to compute the same values"
    assert (
        verdict(npu_encode.compile(tabulated, accelerator_config=U55, check=False)) == "not tested against the source"
    )
    assert said() == "proved equal to Vela's build, and tested against the source"
    assert said(placement=False) == "proved equal to Vela's build, and tested against the source"
    assert said(placement=False, check=False) == "proved equal to Vela's build, which was not tested"


@pytest.mark.parametrize(
    ("dtype", "accelerator", "axes"), [("int8", U55, [1, 2]), ("int8", U85, [3]), ("int16", U85, [3])]
)
def test_a_sum_is_exact(dtype, accelerator, axes):
    net = Extreme(9, dtype)
    source = net.serialise(net._reduction("SUM", net.conv(net.input(1, 9, 7, 3), 19), axes, 4.3))
    result = checked(source, accelerator)
    assert error_of(source, result.plain.data, oracle=tflite_micro) > 0
    assert error_of(source, result.container.data, oracle=tflite_micro) == 0
    assert [each.kind for each in result.cpu_operators] == (["SUM"] if dtype == "int16" else [])


@pytest.mark.parametrize("channels", [5, None], ids=["convolution", "depthwise"])
def test_int16_with_an_int32_bias_runs_on_the_cpu_beside_u85_and_on_the_npu_of_u55(channels, tmp_path):
    net = Extreme(3, "int16")
    source = net.serialise(net.with_narrow_bias(net.conv(net.input(1, 6, 6, 4), channels)))
    result, other = npu_encode.compile(source, accelerator_config=U85, report=tmp_path / "page.html"), checked(source)
    assert [each.kind for each in result.cpu_operators] == ["CONV_2D"] and not other.cpu_operators
    assert error_of(result.data, other.container.data, oracle=tflite_micro) == 0


def test_an_int16_abs_follows_tflite_micro_on_the_new_core():
    net = Extreme(1, "int16")
    source = net.serialise(net.random_abs(net.input(1, 64, 64, 16)))
    result = checked(source)
    assert not result.notices and error_of(source, result.container.data, oracle=tflite_micro) == 0


def test_a_loop_does_not_overwrite_what_its_caller_still_needs():
    source, runs, oracle, _ = next(each for seed in range(18, 99) if (each := random_model(seed)).layers[0] == "WHILE")
    result = checked(source, U85)
    assert (
        error_of(source, result.container.data, runs, oracle) == 0 < error_of(source, result.plain.data, runs, oracle)
    )


@pytest.fixture
def wrong_depthwise(monkeypatch):
    """A Vela whose depthwise layers are one step off."""

    def spoilt(*arguments):
        result = run_vela(*arguments)
        model = open_model(result.model)
        contents = {}
        for call in model.calls:
            kinds, commands = [type(step).__name__ for step in call.stream.steps], call.payload.commands
            if "Depthwise" in kinds:
                commands = edited(commands, "OFM_ZERO_POINT", lambda value: value ^ 1, kinds.index("Depthwise") > 0)
            contents[call] = CallContent(commands, call.constants.content)
        return result._replace(model=model.rewritten(contents) if contents else result.model)

    monkeypatch.setattr(builds, "run_vela", spoilt)
    net = Extreme(8)
    return net.serialise(net.conv(net.conv(net.conv(net.input(1, 6, 6, 8), 8), None), 8))


def test_a_fault_that_no_lowering_mends_leaves_that_layer_alone_to_the_cpu(wrong_depthwise):
    result = checked(wrong_depthwise, extra=["--disable-buffering"])
    assert [each.kind for each in result.cpu_operators] == ["DEPTHWISE_CONV_2D"]
    assert error_of(wrong_depthwise, result.container.data) == 0
    assert "miscompiles DEPTHWISE_CONV_2D 'tensor_6' (operator 1)" in result.notices[0]


def test_a_fault_that_nothing_avoids_names_its_layer_and_writes_nothing(tmp_path):
    net = Extreme(3, "int16")
    source = net.serialise(net.with_narrow_bias(net.conv(net.input(1, 6, 6, 4), 4)))
    with pytest.raises(npu_encode.InputError, match=r"a raw file cannot leave CONV_2D 'tensor_3' \(operator 0\)"):
        npu_encode.compile(source, tmp_path / "out.npz", accelerator_config=U85)
    assert not list(tmp_path.iterdir())


def test_a_layer_that_no_reference_can_check_goes_to_the_cpu_and_verify_does_not_call_it_equal():
    net = Extreme(10, "uint8")
    source = net.serialise(net.conv(net.layer("exp", net.conv(net.input(1, 6, 6, 8), 8)), 8))
    result = checked(source)
    assert [each.kind for each in result.cpu_operators] == ["EXP"] and "no reference kernel" in result.notices[0]
    unchecked = npu_encode.verify(source, result.plain.data)
    assert not unchecked.equal and not unchecked.mismatches and "EXP" in unchecked.uncompared[0]


def test_equal_layers_are_checked_once():
    net = Extreme(0)
    x = net.input(1, 4, 4, 16)
    for _ in range(5):
        x = net.apply("RELU", [x], net.like(x))
    groups = pieces_of(EditableModel(open_model(net.serialise(x))))
    assert sorted(len(group) for group in groups if len(group[0].layers) == 1 and not group[0].shapes) == [1, 4]


@pytest.mark.parametrize("core", [[], OLD_CORE], ids=["new", "old"])
def test_a_raw_file_cannot_hold_a_cpu_operator(core):
    net = Extreme(11)
    source = net.serialise(net.conv(net.on_the_cpu(net.conv(net.input(1, 6, 6, 8), 8)), 8))
    with pytest.raises(npu_encode.InputError, match=r"(?i)raw"):
        npu_encode.compile(source, format="raw", vela_args=core, accelerator_config=U55)


def test_only_float_tensors_call_for_quantising():
    net = Extreme(12)
    x = net.input(1, 4, 4, 8)
    with pytest.raises(npu_encode.InputError, match=r"L2_NORMALIZATION.*the NPU runs none") as refusal:
        npu_encode.compile(net.serialise(net.on_the_cpu(x)))
    assert "quantise" not in str(refusal.value)
    net.inputs.append(real := Tensor(net.graph.tensor(x.shape, np.float32), x.shape, 0, 0))
    with pytest.raises(npu_encode.InputError, match="quantise"):
        npu_encode.compile(net.serialise(net.apply("QUANTIZE", [real], net.like(x))))


@pytest.mark.exhaustive
@pytest.mark.parametrize("accelerator", [U55, "ethos-u65-512", U85])
@pytest.mark.parametrize(
    "name",
    "one_channel_left.tflite detector_transpose.tflite rare_branch.tflite sum_then_tanh.tflite shared_weights.tosa "
    "sum_rows_and_columns.tflite same_lower.onnx".split(),
)
def test_the_reported_cases_give_their_expected_outputs(name, accelerator):
    source = shared(f"cases/values/{name}")
    result = npu_encode.compile(source, accelerator_config=accelerator)
    [output] = npu_encode.run(result.data, sorted(source.parent.glob(f"{source.stem}_input*.npy"))).outputs
    np.testing.assert_allclose(output.values, np.load(source.with_name(f"{source.stem}_expected.npy")), rtol=1e-6)


@settings(max_examples=3)
@given(st.integers(0, 2**16))
def test_a_random_graph_gives_the_references_values_or_a_refusal(seed):
    outcome = judge(seed)
    assert not outcome.verdict.isupper(), outcome.reason


SUBGRAPH_SEEDS = {
    "it grows within a larger scratch": 1045,
    "it has a hazard": 1071,
    "a stream is invalid": 1094,
    "it overwrites the input of its IF": 2155,
    "the model's input stays whole": 2299,
    "an input lies in the spare lanes of a brick": 5299,
}


@pytest.mark.parametrize("seed", SUBGRAPH_SEEDS.values(), ids=SUBGRAPH_SEEDS)
def test_trouble_in_a_subgraph_is_mended(seed):
    assert judge(seed).verdict in ("right", "lowered")

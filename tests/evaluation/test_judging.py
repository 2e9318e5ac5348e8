"""`run --data`, `verify --data`, `inspect --layers` and the interpreter's inner tensors."""

import json

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter as LiteRt

import npu_encode
from npu_encode.cli.main import main
from npu_encode.containers.tflite.model import TfliteModel
from npu_encode.graph.editing import EditableModel
from tests.support.oracles import simulated
from tests.support.paths import MODELS
from tests.support.tangles import Tangle
from tests.support.trained import classifier, pictures
from tests.support.vela import build

DATA, LABELS = pictures(24, 7)


@pytest.fixture(scope="module")
def compiled():
    return npu_encode.compile(classifier(), accelerator_config="ethos-u55-128").data


def with_fault(position):
    """Returns the classifier with one output channel's bias moved, and the name of what that layer writes."""
    model = EditableModel(TfliteModel(classifier()))
    layer = model.main.layers[position]
    biases = model.main.values(layer.inputs[2]).copy()
    biases[1] += 3000
    model.contents[model.main.tensors[layer.inputs[2]].buffer] = biases.tobytes()
    return model.serialise(), layer.output_names[0]


def test_run_gives_each_samples_outputs(compiled, tmp_path):
    result = npu_encode.run(compiled, data=DATA * 0.03, output=tmp_path / "out.npy")
    expected = np.concatenate([row[0] for row in simulated(classifier(), DATA[:, None, None])])
    assert np.array_equal(np.load(tmp_path / "out.npy"), expected)
    assert (result.samples, result.cycles) == (24, npu_encode.inspect(compiled).cycles)


def test_state_carries_over_unless_it_is_reset():
    net = Tangle(0).with_variables()
    model = net.serialise(net.random_variable(net.conv(net.input(1, 12, 12, 3), 8)))
    carried, fresh = (
        npu_encode.run(model, data=DATA[[0, 0]], reset_state=each).outputs[0].values for each in (False, True)
    )
    assert np.array_equal(*fresh) and not np.array_equal(*carried)


def test_verify_scores_the_outputs(compiled):
    other, _ = with_fault(6)
    ours, theirs = (npu_encode.run(model, data=DATA).outputs[0].values.astype(int) for model in (compiled, other))
    result = npu_encode.verify(compiled, other, data=DATA, labels=LABELS)
    [score], errors = result.scores, np.abs(ours - theirs)
    assert (score.largest_error, score.mean_error) == (errors.max(), pytest.approx(errors.mean())) and errors.any()
    assert score.agreement == pytest.approx(np.mean(ours.argmax(1) == theirs.argmax(1)))
    assert result.accuracy == pytest.approx([np.mean(each.argmax(1) == LABELS) for each in (ours, theirs)])
    same = npu_encode.verify(classifier(), compiled, data=DATA)
    assert same.equal and same.scores[0].agreement == 1 and same.first_differing_layer is None


@pytest.mark.parametrize("position", [0, 1, 2, 4, 6])
def test_verify_names_the_first_layer_that_differs(position, compiled):
    faulty, name = with_fault(position)
    for a, b in (
        (faulty, compiled),
        (build(faulty, "ethos-u55-32", "--optimise=Size"), classifier()),
        (classifier(), faulty),
    ):
        assert npu_encode.verify(a, b, data=DATA).first_differing_layer == name
    assert npu_encode.verify(faulty, compiled, runs=12).first_differing_layer == name


def test_the_profile_adds_up_and_has_the_sources_names(compiled, tmp_path, capsys):
    (model := tmp_path / "m.tflite").write_bytes(compiled)
    (source := tmp_path / "s.tflite").write_bytes(classifier())
    assert main(["inspect", str(model), "--layers", "--source", str(source), "--clock", "250MHz", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    cycles = [layer["cycles"] for layer in found["layers"]]
    assert cycles == sorted(cycles, reverse=True) and sum(cycles) == found["cycles"]
    assert sum(layer["milliseconds"] for layer in found["layers"]) == pytest.approx(found["cycles"] / 250e3)
    constants = sum(found["bytes_by_kind"][kind] for kind in ("weights", "scales", "tables", "constant feature maps"))
    assert sum(layer["flash_bytes"] for layer in found["layers"]) == pytest.approx(constants, rel=0.01)
    names = {str(layer) for layer in EditableModel(TfliteModel(classifier())).main.layers if layer.kind != "RESHAPE"}
    of_vela = npu_encode.inspect(source, layers=True, accelerator_config="ethos-u55-128").layers
    assert {layer["name"] for layer in found["layers"]} == names == {layer.name for layer in of_vela}


def test_without_names_the_stripes_of_a_layer_are_one_row():
    layers = npu_encode.inspect(MODELS / "striped_vela.tflite", layers=True).layers
    assert len(layers) == len(EditableModel(TfliteModel((MODELS / "striped.tflite").read_bytes())).main.layers)


def test_plain_inspect_fits_on_a_screen_and_names_the_memories(capsys):
    assert main(["inspect", str(MODELS / "striped_vela.tflite")]) == 0
    printed = capsys.readouterr().out
    assert len(printed.splitlines()) <= 24 and "Corstone-300" in printed


@pytest.mark.filterwarnings("ignore:.*experimental_preserve_all_tensors")
def test_the_interpreter_keeps_every_tensor_under_literts_indices():
    pair = [
        kind(model_content=classifier(), experimental_preserve_all_tensors=True)
        for kind in (npu_encode.Interpreter, LiteRt)
    ]
    for each in pair:
        each.allocate_tensors()
        each.set_tensor(each.get_input_details()[0]["index"], DATA[:1])
        each.invoke()
    ours, theirs = pair
    assert ours.num_subgraphs() == 1 and len(ours.get_tensor_details()) > 15
    for own, other in zip(ours.get_tensor_details(), theirs.get_tensor_details(), strict=False):
        assert [own[key] for key in ("name", "index", "quantization")] == [
            other[k] for k in ("name", "index", "quantization")
        ]
        assert np.abs(ours.get_tensor(own["index"]).astype(int) - theirs.get_tensor(own["index"])).mean() < 1

import numpy as np
import pytest
from ai_edge_litert import interpreter as litert

import npu_encode
from tests.support.graphs import chain
from tests.support.paths import MODELS
from tests.support.vela import build, example

KEYS = ("name", "shape", "shape_signature", "dtype", "quantization")


def accuracy_script(make):
    interpreter = make()
    interpreter.allocate_tensors()
    [given], [wanted] = interpreter.get_input_details(), interpreter.get_output_details()
    image = np.random.default_rng(0).integers(-128, 128, given["shape"]).astype(given["dtype"])
    interpreter.set_tensor(given["index"], image)
    interpreter.invoke()
    return interpreter.get_tensor(wanted["index"]), [[details[key] for key in KEYS] for details in (given, wanted)]


def test_a_litert_script_changes_by_one_line():
    reference = litert.OpResolverType.BUILTIN_REF
    expected = accuracy_script(
        lambda: litert.Interpreter(str(MODELS / "striped.tflite"), experimental_op_resolver_type=reference)
    )
    np.testing.assert_equal(
        accuracy_script(lambda: npu_encode.Interpreter(MODELS / "striped_vela.tflite", num_threads=2)), expected
    )


def test_a_wrong_input_names_what_was_expected():
    interpreter = npu_encode.Interpreter(model_content=example("keyword").data)
    for value in (np.zeros((1, 49, 10, 1), np.int32), np.zeros((49, 10), np.int8)):
        with pytest.raises(npu_encode.InputError, match=r"'features' takes int8 \[1, 49, 10, 1\]"):
            interpreter.set_tensor(0, value)
    with pytest.raises(npu_encode.InputError, match="take the index from"):
        interpreter.set_tensor(1, np.zeros((1, 12), np.int8))


def test_floats_are_quantised_with_the_inputs_own_scale():
    interpreter = npu_encode.Interpreter(model_content=example("keyword").data)
    scale, zero_point = interpreter.get_input_details()[0]["quantization"]
    interpreter.set_tensor(0, np.resize([0, 3.4 * scale, -3.6 * scale, np.inf, -1e30], (49, 10, 1)))
    assert interpreter.get_tensor(0).ravel()[:5].tolist() == [zero_point, zero_point + 3, zero_point - 4, 127, -128]


def test_unpublished_behaviour_is_announced_once():
    interpreter = npu_encode.Interpreter(model_content=build(chain(0, "int16", ["tanh", "logistic"])))
    with pytest.warns(UserWarning, match="unpublished") as caught:
        for _ in range(2):
            interpreter.invoke()
    assert len(caught) == 1

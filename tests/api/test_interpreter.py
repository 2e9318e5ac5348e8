import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import interpreter as litert
from ai_edge_litert import schema_py_generated as schema

import npu_encode
from tests.support.graphs import RandomNetwork, chain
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


def test_floats_for_a_quantised_input_are_refused_as_in_litert():
    interpreter = npu_encode.Interpreter(model_content=example("keyword").data)
    with pytest.raises(npu_encode.InputError, match="the type given is float32"):
        interpreter.set_tensor(0, np.full((1, 49, 10, 1), -100, np.float32))


def test_a_signature_runner_gives_what_literts_does():
    net = RandomNetwork(0)
    x, y = net.input(1, 4, 4, 8), net.input(1, 4, 4, 8)
    model = schema.ModelT.InitFromPackedBuf(net.serialise(net.conv(x, 8), net.conv(y, 16)), 0)
    signature, main = schema.SignatureDefT(), model.subgraphs[0]
    signature.signatureKey, signature.inputs, signature.outputs = "serve", [], []
    for entries, names, tensors in ((signature.inputs, "ba", main.inputs), (signature.outputs, "dc", main.outputs)):
        for name, tensor in sorted(zip(names, tensors, strict=True)):
            entries.append(entry := schema.TensorMapT())
            entry.name, entry.tensorIndex = name, tensor
    model.signatureDefs, builder = [signature], flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    source = bytes(builder.Output())
    theirs = litert.Interpreter(model_content=source, experimental_op_resolver_type=litert.OpResolverType.BUILTIN_REF)
    ours = npu_encode.Interpreter(model_content=build(source))
    values = dict(zip("ab", np.random.default_rng(0).integers(-128, 128, (2, 1, 4, 4, 8), np.int8), strict=True))
    assert ours.get_signature_list() == theirs.get_signature_list()
    np.testing.assert_equal(ours.get_signature_runner()(**values), theirs.get_signature_runner()(**values))
    with pytest.raises(npu_encode.InputError, match="takes \\['a', 'b'\\]"):
        ours.get_signature_runner("serve")(a=values["a"])


def test_unpublished_behaviour_is_announced_once():
    interpreter = npu_encode.Interpreter(model_content=build(chain(0, "int16", ["tanh", "logistic"])))
    with pytest.warns(UserWarning, match="unpublished") as caught:
        for _ in range(2):
            interpreter.invoke()
    assert len(caught) == 1

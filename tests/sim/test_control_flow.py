"""Subgraphs and state."""

import numpy as np
import pytest

import npu_encode
from models.layers import Network
from npu_encode.containers.tflite.builder import builtin_options
from npu_encode.containers.tflite.schema import schema
from tests.support.oracles import installed_litert, largest_error, seeded_runs, simulated
from tests.support.tangles import joined

SHAPE = (1, 4, 4, 8)


def feature_map(net):
    return net.tensor(SHAPE, 0.05, 0)


def loop_model():
    main, condition, body = (Network(seed) for seed in range(3))
    x, y, done = feature_map(main), feature_map(main), main.graph.tensor((1,), "int32")
    options = builtin_options("WhileOptions", condSubgraphIndex=1, bodySubgraphIndex=2)
    main.graph.operator("WHILE", [main.integers([0]), x.number], [done, y.number], options)

    count, unused, more = (
        condition.graph.tensor((1,), "int32"),
        feature_map(condition),
        condition.graph.tensor((1,), "bool"),
    )
    condition.graph.operator("LESS", [count, condition.integers([3])], [more])

    step, before, following = body.graph.tensor((1,), "int32"), feature_map(body), body.graph.tensor((1,), "int32")
    after = body.apply("QUANTIZE", [body.conv(before, 8, (1, 1))], feature_map(body))
    body.graph.operator("ADD", [step, body.integers([1])], [following], builtin_options("AddOptions"))
    return joined(
        main.graph.serialise([x.number], [y.number]),
        condition.graph.serialise([count, unused.number], [more]),
        body.graph.serialise([step, before.number], [following, after.number]),
    )


def stateful_model():
    def handle(net):
        resource = net.graph.tensor((), "int32")
        net.graph.tensors[resource].type = schema.TensorType.RESOURCE
        net.graph.operator(
            "VAR_HANDLE", [], [resource], builtin_options("VarHandleOptions", container="", sharedName="total")
        )
        return resource

    main, setup = Network(0), Network(1)
    main.graph.operator("CALL_ONCE", [], [], builtin_options("CallOnceOptions", initSubgraphIndex=1))
    x, resource = main.input(*SHAPE), handle(main)
    total = main.apply(
        "ADD",
        [main.conv(x, 8), main.apply("READ_VARIABLE", [resource], feature_map(main))],
        feature_map(main),
        builtin_options("AddOptions"),
    )
    main.graph.operator("ASSIGN_VARIABLE", [resource, total.number], [])
    setup.graph.operator(
        "ASSIGN_VARIABLE", [handle(setup), setup.tensor(SHAPE, 0.05, 0, values=np.ones(SHAPE)).number], []
    )
    return joined(main.serialise(total), setup.serialise())


# Vela's new core fails on this WHILE, and moves this CALL_ONCE behind the first read.
@pytest.mark.parametrize("make", [loop_model, stateful_model])
def test_subgraphs_and_variables_equal_litert(make):
    source = make()
    runs = seeded_runs(source)
    expected = installed_litert(source, runs)
    assert largest_error(simulated(source, runs), expected) == 0
    assert (
        largest_error(
            simulated(
                npu_encode.compile(
                    source, accelerator_config="ethos-u55-128", vela_args=["--debug-force-legacy-core"]
                ).data,
                runs,
            ),
            expected,
        )
        == 0
    )


def test_an_interpreter_keeps_its_state_until_it_is_reset():
    interpreter = npu_encode.Interpreter(model_content=npu_encode.compile(stateful_model()).data)

    def invoke():
        interpreter.invoke()
        return interpreter.get_tensor(interpreter.get_output_details()[0]["index"]).tobytes()

    first, second = invoke(), invoke()
    interpreter.reset_all_variables()
    assert second != first == invoke()

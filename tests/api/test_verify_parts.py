"""`verify` compares all parts of two files, or says which it did not."""

import struct
from types import SimpleNamespace

import numpy as np
import pytest

import npu_encode
from models.layers import Network
from npu_encode.cli.main import main
from npu_encode.containers.detect import open_model
from npu_encode.containers.pte.cpu_side import cpu_side
from npu_encode.containers.pte.program import ProgramFile
from npu_encode.containers.tflite.builder import builtin_options
from tests.sim.test_control_flow import feature_map, stateful_model
from tests.support.paths import shared
from tests.support.tangles import joined
from tests.support.vela import build


def program(name):
    return shared(f"cases/{name}.pte").read_bytes()


@pytest.fixture
def verdict(tmp_path, capsys):
    def of(a, b, *flags):
        (tmp_path / "a").write_bytes(a)
        (tmp_path / "b").write_bytes(b)
        return main(["verify", str(tmp_path / "a"), str(tmp_path / "b"), *flags]), capsys.readouterr().out

    return of


def test_every_method_is_compared(verdict):
    a, b = program("programs/two_methods"), program("programs/two_methods_retrained")
    code, printed = verdict(a, b)
    assert code == 1 and "of method 'b_head' differs" in printed and "equal" not in printed
    assert verdict(a, a)[1].startswith("equal: every output of method 'a_stem', method 'b_head' is")
    assert verdict(a, b, "--method=a_stem")[1].startswith("equal: every output of method 'a_stem' is")
    assert verdict(a, b, "--delegate=0")[1].startswith("equal: every output of delegate 0 alone is")
    assert not npu_encode.verify(a, b, delegate=1)


def test_a_data_set_for_one_method_does_not_excuse_the_others():
    a, b = program("programs/two_methods"), program("programs/two_methods_retrained")
    [details] = npu_encode.Interpreter(a).get_input_details()
    result = npu_encode.verify(a, b, data=np.zeros((2, *details["shape"]), np.float32))
    assert result.scores[0].differing_samples == 0 and {each.part for each in result.differences} == {"method 'b_head'"}


def test_a_method_that_only_one_file_has_is_a_difference():
    a = program("programs/two_methods")
    result = npu_encode.verify(a, a.replace(b"b_head", b"c_head"))
    assert not result.equal and [each.partition(" has ")[2] for each in result.mismatches] == [
        "the method 'b_head'",
        "the method 'c_head'",
    ]


def with_other_value(data, method, kind):
    """Changes the first value of a kind: 2 is an integer, and 4 a double."""
    values = open_model(data).file.root["plans"][method]["values"]
    at = next(e["value"].positions[0] for e in values if data[e.positions[0]] == kind and e["value"].positions)
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def test_a_method_that_returns_another_constant_is_a_difference():
    data = program("programs/shared_vtable")
    [mismatch] = npu_encode.verify(data, with_other_value(data, 1, 2)).mismatches
    assert "'classes'" in mismatch


def test_what_cannot_be_run_is_compared_only_if_it_is_identical(verdict):
    data = program("executorch/two_delegates").replace(b"aten::neg", b"aten::sin")
    smaller = npu_encode.compile(data, placement=False).data
    assert len(smaller) < len(data) and verdict(data, smaller)[0] == 0
    for other in (smaller.replace(b"aten::sin", b"aten::cos"), with_other_value(smaller, 0, 4)):
        code, printed = verdict(data, other)
        assert code == 1 and "equal" not in printed and not npu_encode.verify(data, other).equal
        assert printed.startswith("incomplete: every output of the delegates is the same") and "aten::sin" in printed
    scales = next(e for e in npu_encode.inspect(data).npu_operators[0].constants if e.kind == "scales")
    at = data.index(open_model(data).calls[0].constants.content) + scales.offset + 1
    assert npu_encode.verify(data, data[:at] + bytes([data[at] ^ 0x40]) + data[at + 1 :]).differences


def test_the_constants_of_the_cpu_count():
    """This program has no delegate, but it has the weights of a convolution in its first segment."""

    def side_of(data):
        file = ProgramFile(data)
        return cpu_side(SimpleNamespace(file=file, named_data={}), SimpleNamespace(plan=file.root["plans"][0]))

    data = program("programs/nothing_delegated")
    (start,) = struct.unpack_from("<Q", data, 24)
    assert side_of(data) == side_of(data + bytes(16))
    for at in (start, len(data) - 1):
        assert side_of(data) != side_of(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])


def test_a_delegates_graph_is_not_the_whole_program(verdict):
    data = program("executorch/float_io")
    options = {"accelerator_config": "ethos-u55-128", "placement": False, "check": False}
    graph = npu_encode.compile(shared("cases/executorch/conv.tosa"), **options).data
    code, printed = verdict(data, graph)
    assert code == 1 and printed.startswith("incomplete:") and "--delegate N" in printed
    assert verdict(graph, data, "--delegate=0")[0] == 0


def convolution(seed):
    net = Network(seed)
    x = feature_map(net)
    return net.graph.serialise([x.number], [net.apply("QUANTIZE", [net.conv(x, 8, (1, 1))], feature_map(net)).number])


def rarely_branching():
    net = Network(0)
    x, y, never = feature_map(net), feature_map(net), net.graph.constant(np.array([False]))
    options = builtin_options("IfOptions", thenSubgraphIndex=2, elseSubgraphIndex=1)
    net.graph.operator("IF", [never, x.number], [y.number], options)
    return net.graph.serialise([x.number], [y.number])


@pytest.mark.parametrize("first", [convolution(0), rarely_branching()], ids=["never called", "never taken"])
def test_a_subgraph_that_no_input_reaches_is_run_by_itself(first):
    source, other = (joined(first, convolution(1), convolution(seed)) for seed in (2, 3))
    compiled = build(source)
    assert npu_encode.verify(source, compiled, runs=1).equal
    assert any("of subgraph 2" in each for each in npu_encode.verify(other, compiled).mismatches)
    assert {each.part for each in npu_encode.verify(build(other), compiled).differences} == {"subgraph 2 ('graph_2')"}


def test_a_subgraph_that_cannot_be_compared_is_named(verdict):
    code, printed = verdict(build(joined(convolution(0), convolution(1))), build(joined(convolution(0))))
    assert code == 1 and printed.startswith("incomplete:") and "subgraph 1 ('graph_1')" in printed
    net = Network(0)
    net.graph.operator("VAR_HANDLE", [], [net.graph.tensor((), "int32")], builtin_options("VarHandleOptions"))
    sharing = joined(convolution(0), net.graph.serialise([], []))
    assert "subgraph 1 was not compared" in npu_encode.verify(sharing, sharing).uncompared[0]
    assert (
        "shares variables"
        in npu_encode.verify(sharing, sharing, data=np.zeros((2, *feature_map(net).shape), "int8")).uncompared[0]
    )
    assert npu_encode.verify(stateful_model(), stateful_model()).equal

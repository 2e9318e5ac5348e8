"""Exports through the real ExecuTorch, which is too heavy for CI. Install `torch` and `executorch[ethos-u]` first."""

import importlib
from types import SimpleNamespace

import pytest

import npu_encode
from tests.test_docs import examples, shows

pytestmark = [pytest.mark.exhaustive, pytest.mark.filterwarnings("ignore")]
U55, U85 = NPUS = "ethos-u55-128", "ethos-u85-256"


@pytest.fixture
def tools(monkeypatch):
    """The hook is taken out again after each test."""
    backend = pytest.importorskip("executorch.backends.arm.arm_vela", reason="ExecuTorch is not installed")
    monkeypatch.setattr(backend, "vela", backend.vela)
    modules = "models.exports", "models.make_programs", "models.torch_networks", "tests.executorch.recording"
    found = SimpleNamespace(**{k: v for name in modules for k, v in vars(importlib.import_module(name)).items()})
    found.torch.manual_seed(0)
    found.nn = found.torch.nn

    def prepared(module, shape, npu):
        samples = [(found.torch.randn(shape),) for _ in range(6)]
        return found.quantised(module, samples, npu), samples

    def program(npu, **methods):
        return found.lowered({name: (each, own[0]) for name, (each, own) in methods.items()}, npu).to_executorch()

    found.prepared, found.program = prepared, program
    return found


@pytest.mark.parametrize("npu", NPUS)
def test_two_methods(tools, npu):
    stem = tools.prepared(tools.nn.Sequential(tools.nn.Conv2d(8, 16, 3), tools.nn.ReLU()), (1, 8, 12, 12), npu)
    head = tools.prepared(tools.nn.Sequential(tools.nn.Flatten(), tools.nn.Linear(1600, 10)), (1, 16, 10, 10), npu)
    plain = tools.program(npu, stem=stem, head=head).buffer
    npu_encode.use_in_executorch()
    ours = tools.program(npu, stem=stem, head=head)
    assert len(ours.buffer) < len(plain) and npu_encode.verify(plain, ours.buffer).equal
    for name, (module, samples) in {"stem": stem, "head": head}.items():
        assert npu_encode.compare_with_pytorch(ours, module, samples, method=name).largest_error <= 1
    with pytest.raises(npu_encode.InputError, match="the module fails on its inputs"):
        npu_encode.compare_with_pytorch(ours, stem[0], head[1], method="head")


@pytest.mark.parametrize("npu", NPUS)
def test_state(tools, npu):
    npu_encode.use_in_executorch()
    data, cell, samples = tools.streaming(npu)
    calibrated = cell.hidden.clone()
    result = npu_encode.compare_with_pytorch(data, cell, samples)
    assert result.largest_error <= 1 and "buffer 'hidden', so both started from zeros" in str(result)
    assert calibrated.any() and cell.hidden.equal(calibrated)


@pytest.mark.parametrize(("npu", "cycles", "sram"), [(U55, 0.35, 1), (U85, 1, 0.4)])
def test_an_nchw_input(tools, npu, cycles, sram):
    """Ethos-U85 transposes quickly by itself, but Vela pads each pixel of the result to 16 channels."""
    module, samples = forward = tools.prepared(tools.classifier(), (1, 3, 64, 64), npu)
    plain = npu_encode.inspect(tools.program(npu, forward=forward).buffer)
    npu_encode.use_in_executorch()
    ours = npu_encode.inspect((program := tools.program(npu, forward=forward)).buffer)
    assert ours.cycles <= cycles * plain.cycles and ours.pools[1].size_bytes <= sram * plain.pools[1].size_bytes
    assert npu_encode.compare_with_pytorch(program, module, samples).largest_error <= 1


def test_a_budget_and_a_board(tools):
    forward = tools.prepared(tools.classifier(), (1, 3, 64, 64), U55)
    npu_encode.use_in_executorch("--board=alif-he", sram_budget="26K")
    program = tools.program(U55, forward=forward)
    assert npu_encode.inspect(program.buffer).pools[1].size_bytes <= 26 * 1024
    assert npu_encode.compare_with_pytorch(program, *forward).largest_error <= 1


def test_a_lost_clamp_shows(tools):
    linear = tools.nn.Linear(16, 8)
    module, samples = tools.prepared(linear, (1, 16), U55)
    clamped = tools.Function(lambda layer, x: layer(x).clamp(min=0), module)
    result = npu_encode.compare_with_pytorch(tools.program(U55, forward=(module, samples)), clamped, samples)
    assert result.largest_error > 50 and f"{result.largest_error:.3g} steps" in str(result)


def test_a_fault_of_velas_shows_and_the_hook_avoids_it(tools):
    forward = tools.prepared(tools.Function(lambda x: x.amax(2) + x.amin(2)), (1, 8, 6, 5), U55)
    plain = npu_encode.compare_with_pytorch(tools.program(U55, forward=forward), *forward)
    npu_encode.use_in_executorch()
    ours = npu_encode.compare_with_pytorch(tools.program(U55, forward=forward), *forward)
    assert ours.largest_error <= 1 < plain.largest_error


def test_samples_in_any_usual_form_and_integer_ports(tools):
    module, samples = tools.prepared(tools.nn.Linear(16, 4), (1, 16), U55)
    edge = tools.lowered({"forward": (module, samples[0])}, U55)
    program = edge.transform([tools.QuantizeInputs(edge, [0]), tools.QuantizeOutputs(edge, [0])]).to_executorch()
    batch = tools.torch.cat([each for (each,) in samples])
    for inputs, count in ((samples, 6), (batch, 6), (batch.numpy(), 6), (samples[0], 1), (batch[:1], 1)):
        result = npu_encode.compare_with_pytorch(program, module, inputs)
        assert result.samples == count and result.largest_error <= 1 and result.scores[0].scale
    for wrong in (None, "x", [], [(batch[0], 3)], [batch], [["a"]]):
        with pytest.raises(npu_encode.InputError):
            npu_encode.compare_with_pytorch(program, module, wrong)


def test_the_manuals_export(tools, capsys):
    [(code, shown)] = examples("docs/executorch.md", "py")
    exec(code, {})
    assert shows(shown, capsys.readouterr().out)

import pytest
import tvm

import npu_encode
from models import make_models
from npu_encode.constants import link
from npu_encode.containers.detect import open_model
from npu_encode.containers.tflite.builder import pack_model
from npu_encode.containers.tflite.schema import schema
from npu_encode.npu.accelerators import ACCELERATORS
from npu_encode.npu.stream import assemble
from tests.support.builds import in_ci_if
from tests.support.paths import MODELS
from tests.support.programs import edited


@pytest.mark.parametrize(
    ("model", "options"),
    [in_ci_if(n % 5 == 0, "keyword", {"accelerator_config": name}) for n, name in enumerate(ACCELERATORS)]
    + [
        in_ci_if(False, "striped", {"accelerator_config": "ethos-u55-128", "optimise": "Size"}),
        ("striped", {"accelerator_config": "ethos-u65-512", "vela_args": ["--debug-force-legacy-core"]}),
        ("mixed", {"accelerator_config": "ethos-u55-64", "vela_args": ["--cop-format", "COP2"]}),
        ("mixed", {"accelerator_config": "ethos-u65-256", "vela_args": ["--cop-format=COP2", "--separate-io-regions"]}),
        ("mixed", {"memory_mode": "Sram_Only", "system_config": "Ethos_U55_Deep_Embedded", "config": "Arm/vela.ini"}),
        ("striped_vela", {}),
    ],
    ids=str,
)
def test_the_output_is_no_worse_and_compiles_to_itself(model, options, tmp_path):
    result = npu_encode.compile(MODELS / f"{model}.tflite", tmp_path / "out.tflite", **options)
    assert (tmp_path / "out.tflite").read_bytes() == result.data
    assert result.after.file_bytes <= result.before.file_bytes
    assert result.after.sram_bytes <= result.before.sram_bytes
    assert result.after.cycles <= 1.001 * result.before.cycles
    calls = open_model(result.data).calls
    pools, sizes = {call.constants for call in calls}, result.after.bytes_by_kind
    assert min(sizes.values()) >= 0 and sizes["never read"] < 64
    assert sizes["weights"] + sizes["scales"] + sizes["tables"] > 0.9 * sum(pool.size_bytes for pool in pools)
    assert npu_encode.compile(result.data, **options).data == result.data


def test_dead_bytes_in_a_vendors_file_are_found_and_dropped():
    result = npu_encode.compile(MODELS / "striped_vela.tflite", placement=False)
    assert result.before.bytes_by_kind["never read"] > 1000
    assert result.after.bytes_by_kind["never read"] == 0
    assert result.before.file_bytes - result.after.file_bytes >= result.before.bytes_by_kind["never read"]


def test_cpu_operators_come_with_velas_reason():
    [operator] = npu_encode.compile(MODELS / "mixed.tflite", accelerator_config="ethos-u55-128").cpu_operators
    assert (operator.kind, operator.reason) == ("L2_NORMALIZATION", "Unsupported opType")


def test_npu_operators_in_several_subgraphs_share_one_pool():
    first, second = (open_model(make()) for make in (make_models.mixed, make_models.mixed))
    first.model.subgraphs += second.model.subgraphs
    second.model.subgraphs[0].name = "other"
    source = pack_model(first.model, [first.buffer_content(n) for n in range(len(first.model.buffers))])
    result = npu_encode.compile(source, accelerator_config="ethos-u55-128")
    single = npu_encode.compile(make_models.mixed(), accelerator_config="ethos-u55-128")
    assert len(schema.ModelT.InitFromPackedBuf(result.data, 0).subgraphs) == 2
    assert len(result.after.npu_operators) == 4
    assert result.after.bytes_by_kind["weights"] < 1.2 * single.after.bytes_by_kind["weights"]
    assert result.after.bytes_by_kind["duplicates"] == 0


def test_the_passes_run_under_the_callers_pass_context_and_are_dumped(tmp_path):
    timer = tvm.ir.instrument.PassTimingInstrument()
    with tvm.transform.PassContext(instruments=[timer]):
        npu_encode.compile(MODELS / "striped_vela.tflite", dump_tir=tmp_path)
        assert "EncodeConstants" in timer.render()
    assert "ethosu_conv2d" in (tmp_path / "0_lifted.py").read_text()
    assert "weights_" in (tmp_path / "1_EncodeConstants.py").read_text()


def test_nothing_is_written_if_the_proof_fails(monkeypatch, tmp_path):
    def with_another_zero_point(*arguments):
        assembly = assemble(*arguments)
        return assembly._replace(commands=edited(assembly.commands, "OFM_ZERO_POINT", lambda value: value ^ 1))

    monkeypatch.setattr(link, "assemble", with_another_zero_point)
    with pytest.raises(npu_encode.CheckError, match="the proof failed"):
        npu_encode.compile(MODELS / "striped_vela.tflite", tmp_path / "out.tflite")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("make", make_models.MODELS[:4])
def test_the_example_models_are_those_of_their_script(make):
    def content(model):
        return [model.buffer_content(n) for n in range(len(model.model.buffers))], model.surroundings()

    assert content(open_model(make())) == content(open_model((MODELS / f"{make.__name__}.tflite").read_bytes()))

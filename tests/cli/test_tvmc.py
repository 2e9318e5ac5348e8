"""`tvmc compile`, from a Makefile's command line to the outputs of the generated C."""

import json
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from npu_encode import InputError
from npu_encode.cli.tvmc import main
from npu_encode.containers.detect import open_model
from tests.support.firmware import Firmware, application
from tests.support.graphs import RandomNetwork
from tests.support.oracles import old_litert, seeded_runs
from tests.support.paths import MODELS, shared

LINE = """--target=ethos-u,cmsis-nn,c --target-ethos-u-accelerator_config=ethos-u55-256
    --target-cmsis-nn-mcpu=cortex-m55 --target-c-mcpu=cortex-m55 --runtime=crt --executor=aot
    --executor-aot-interface-api=c --executor-aot-unpacked-api=1
    --pass-config tir.usmp.enable=1 --pass-config tir.usmp.algorithm=hill_climb
    --pass-config tir.disable_storage_rewrite=1 --pass-config tir.disable_vectorize=1 --output-format=mlf""".split()
PLATFORM_HOOKS = """
#include <tvm/runtime/c_runtime_api.h>
#include <tvm/runtime/crt/stack_allocator.h>
tvm_crt_error_t TVMPlatformMemoryFree(void* p, DLDevice d) { (void)p, (void)d; return kTvmErrorNoError; }
TVM_DLL int TVMFuncRegisterGlobal(const char* name, TVMFunctionHandle f, int o) { return name == f && o; }
"""
KEYWORD = MODELS / "keyword.tflite"


def unpacked(folder, model, name="default", pools=()):
    with tarfile.open(folder / "module.tar") as archive:
        archive.extractall(folder, filter="data")
    container, prefix = open_model(model.read_bytes()), f"tvmgen_{name}"
    members = [[re.sub(r"\W", "_", info.name) for info in side] for side in (container.inputs, container.outputs)]
    code = PLATFORM_HOOKS + application(f"{prefix}.h", prefix, *members, pools)
    includes = [folder / "codegen/host/include", folder / "runtime/include"]
    return Firmware(folder, list(folder.glob("codegen/host/src/*.c")), includes, code)


def assert_equals_litert(firmware, model):
    runs = seeded_runs(model.read_bytes(), 2)
    for inputs, outputs in zip(runs, old_litert(model.read_bytes(), runs), strict=True):
        expected = [each.tobytes() for each in outputs]
        assert firmware.infer([each.tobytes() for each in inputs], list(map(len, expected))) == (0, expected)


def test_the_makefile_line_writes_a_module_that_equals_litert(tmp_path):
    command = [Path(sys.executable).with_name("tvmc"), "compile", *LINE, KEYWORD]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    [notice] = result.stderr.splitlines()
    assert "--target-c-mcpu" in notice and "tir.usmp.algorithm" in notice and "--executor" not in notice
    firmware = unpacked(tmp_path, KEYWORD)
    assert_equals_litert(firmware, KEYWORD)
    firmware.fails = True
    assert firmware.infer([bytes(490)], [12])[0] == -1
    metadata = json.loads((tmp_path / "metadata.json").read_text())
    [memory] = metadata["modules"]["default"]["memory"]["functions"]["main"]
    header = (tmp_path / "codegen/host/include/tvmgen_default.h").read_text()
    assert metadata["version"] == 7
    assert f"#define TVMGEN_DEFAULT_WORKSPACE_SIZE {memory['workspace_size_bytes']}\n" in header
    assert "#define TVMGEN_DEFAULT_FEATURES_SIZE 490\n" in header
    assert all((tmp_path / path).exists() for path in ("parameters/default.params", "src/default.relay", "templates"))
    assert b".rodata.tvm" in (tmp_path / "default_lib0.o").read_bytes()


@pytest.mark.parametrize("name", ["zoo_kws_micronet_m_u55-128", "cp_kws_cnn_small_u65-512"])
def test_the_c_gives_the_golden_outputs(name, tmp_path):
    model = shared(f"golden/{name}/model.tflite")
    assert main(["compile", str(model), "--target=ethos-u,c", "-o", str(tmp_path / "module.tar")]) == 0
    expected = model.with_name("expected.bin").read_bytes()
    assert unpacked(tmp_path, model).infer([model.with_name("input.bin").read_bytes()], [len(expected)]) == (
        0,
        [expected],
    )


def test_a_module_name_pools_and_options_within_the_target(tmp_path, capsys):
    target = "ethos-u -accelerator_config=ethos-u65-512 -enable_striping=1, c -mcpu=cortex-m55 -mattr=+a,+b"
    pools = [
        "--workspace-pools=dram,sram",
        "--workspace-pools-targets=dram:c",
        "--workspace-pools-targets=sram:ethos-u",
    ]
    line = ["compile", str(KEYWORD), "--target", target, "--module-name=wake", *pools, "-f", "mlf", "-O3"]
    line += ["--input-shapes", "features:[1,49,10,1]", "--target-ethos-u-disable_copying_constants=1"]
    assert main([*line, "-o", str(tmp_path / "module.tar")]) == 0
    assert "for ethos-u65-512" in capsys.readouterr().out
    assert_equals_litert(unpacked(tmp_path, KEYWORD, "wake", ["dram", "sram"]), KEYWORD)
    assert main([*line, "-o", str(tmp_path / "small.tar"), "--workspace-pools-size-hint-bytes=sram:1024"]) == 1
    assert "which has 1024" in capsys.readouterr().err
    assert not (tmp_path / "small.tar").exists()


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--executor=graph", "use aot"),
        ("--runtime=cpp", "use crt"),
        ("--output-format=so", "use mlf"),
        ("--executor-aot-interface-api=packed", "use c"),
        ("--executor-aot-unpacked-api=0", "use 1"),
        ("--target=llvm", "'llvm' cannot be honoured"),
        ("--target=cmsis-nn,c", "add ethos-u"),
        ("--target=ethos-u -colour=red", "is unknown"),
        ("--target-ethos-u-accelerator_config=ethos-u85-64", "unknown accelerator"),
        ("--pass-config=tir.usmp.use_workspace_io=1", "cannot be honoured"),
        ("--input-shapes=features:[2,49,10,1]", "cannot change its inputs"),
        ("--module-name=a-b", "part of C names"),
        ("--workspace-pools=int", "rename it"),
        ("--mixed-precision", "unrecognized arguments"),
    ],
)
def test_flags_that_cannot_be_honoured_are_errors(flag, message, tmp_path, capsys):
    assert main(["compile", str(KEYWORD), *LINE, flag, "-o", str(tmp_path / "module.tar")]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert message in line and not list(tmp_path.iterdir())


def test_cpu_operators_are_refused_by_name(tmp_path, capsys):
    assert main(["compile", str(MODELS / "mixed.tflite"), *LINE, "-o", str(tmp_path / "module.tar")]) == 2
    assert re.search("L2_NORMALIZATION would run on the CPU.*TFLite Micro", capsys.readouterr().err)
    assert not list(tmp_path.iterdir())


def test_it_runs_as_a_module_and_names_the_way_for_other_commands():
    command = [sys.executable, "-m", "npu_encode.tvmc", "run", "module.tar"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 2 and "use `npu-encode run`" in result.stderr


def archive_of(tmp_path, *words):
    assert main([*words, "-o", str(tmp_path / "module.tar")]) == 0
    return (tmp_path / "module.tar").read_bytes()


@pytest.fixture
def one_layer(tmp_path):
    net = RandomNetwork(0)
    (path := tmp_path / "layer.tflite").write_bytes(net.serialise(net.conv(net.input(1, 8, 8, 16), 16)))
    return str(path)


def test_a_config_file_and_the_other_spellings_give_the_same_archive(one_layer, tmp_path):
    model, npu, pool = one_layer, "accelerator_config=ethos-u55-64", "--workspace-pools=sram"
    expected = archive_of(tmp_path, "compile", model, "--target=ethos-u,c", f"--target-ethos-u-{npu}", pool)
    inline = f"--target=ethos-u -{npu}, c -keys=arm_cpu,cpu -mcpu=cortex-m55"
    unlimited = ["--workspace-pools-targets=sram:ethos-u,c", "--workspace-pools-size-hint-bytes=sram:-1"]
    settings = {
        "targets": [{"kind": "ethos-u", "accelerator_config": "ethos-u55-32"}, {"kind": "c", "mcpu": "cortex-m55"}],
        "executor": {"kind": "aot", "unpacked-api": True},
        "runtime": {"kind": "crt"},
        "pass-config": {"tir.disable_vectorize": True},
        "workspace-pools": "sram",
        "trials": 100,
    }
    (tmp_path / "board.json").write_text(json.dumps(settings), "utf-16")
    config = f"--config={tmp_path / 'board'}"
    assert archive_of(tmp_path, "compile", model, inline, *unlimited, config) == expected
    assert archive_of(tmp_path, config, "compile", model) != expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "no JSON"),
        ("[1]", "wrong form"),
        ('{"target": "ethos-u", "colour": 1}', "--colour"),
        ('{"executor": {"kind": "aot ", "unpacked-api": 1}}', "take the spaces out"),
    ],
)
def test_a_bad_config_file_is_named(tmp_path, capsys, text, message):
    (tmp_path / "BOARD.JSON").write_text(text)
    assert main(["compile", str(KEYWORD), "--config", str(tmp_path / "BOARD.JSON")]) == 2
    assert message in capsys.readouterr().err


def test_python_callers_get_the_archive_of_the_command(one_layer, tmp_path):
    from tvm.driver import tvmc

    model, options = tvmc.load(one_layer), {"ethos-u": {"accelerator_config": "ethos-u55-64"}}
    with pytest.warns(UserWarning, match="no effect here: --pass-config tir.usmp.enable"):
        package = tvmc.compiler.compile_model(
            model,
            target="ethos-u, c -mcpu=cortex-m55",
            runtime=tvmc.Runtime("crt"),
            executor=tvmc.Executor("aot", {"unpacked-api": True}),
            package_path=tmp_path / "python.tar",
            pass_context_configs=["tir.usmp.enable=1"],
            additional_target_options=options,
            mod_name="kws",
        )
    line = "compile", one_layer, "--target=ethos-u -accelerator_config=ethos-u55-64", "--module-name=kws"
    assert Path(package.package_path).read_bytes() == archive_of(tmp_path, *line)
    with pytest.raises(InputError, match="--output-format=so cannot be honoured; use mlf"):
        tvmc.compile(model, "ethos-u", output_format="so")

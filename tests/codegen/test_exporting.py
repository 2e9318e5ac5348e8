"""The C pair and Model Library Format, compiled and run."""

import ctypes
import io
import re
import subprocess
import tarfile

import numpy as np
import pytest

import npu_encode
from models.layers import Network
from npu_encode import InputError
from npu_encode.api.exporting import export_files
from npu_encode.codegen.mlf import model_library
from npu_encode.containers.detect import open_model
from npu_encode.report.inspection import inspection_text
from tests.support.builds import BUILDS
from tests.support.firmware import CORTEX_M55, Firmware, application, run_compiler
from tests.support.oracles import old_litert, seeded_runs, simulated
from tests.support.paths import MODELS, shared
from tests.support.reference import random_integers

NAMES = [
    'a "b"',
    "a*/b",
    "a b",
    "a_b",
    "A_B",
    "a_b_1",
    "café",
    "cafe",
    "1st",
    "int",
    "x\\\n??/",
    "workspace",
    "名前",
    "NULL",
    "NET_H_",
    "_",
]


def written(model, folder):
    files = export_files(open_model(model), "c", folder / "my model.c", "net")
    assert list(files) == [folder / "my model.c", folder / "my model.h"]
    for path, content in files.items():
        path.write_bytes(content)
    return files[folder / "my model.h"].decode("ascii")


def firmware_of(model, folder):
    structs = dict(re.findall(r"struct net_(\w+) \{(.*?)\n\}", written(model, folder), re.DOTALL))
    members = [
        re.findall(r"^  void\* (\w+);", structs[n], re.MULTILINE) for n in ("inputs", "outputs", "workspace_pools")
    ]
    return Firmware(folder, [folder / "my model.c"], [folder], application("my model.h", "net", *members)), members


def assert_gives(firmware, runs, results):
    for inputs, outputs in zip(runs, results, strict=True):
        expected = [each.tobytes() for each in outputs]
        assert firmware.infer([each.tobytes() for each in inputs], list(map(len, expected))) == (0, expected)


def test_awkward_tensor_names_become_valid_and_distinct(tmp_path):
    builder, values = npu_encode.Builder("ethos-u55-128"), list(random_integers((len(NAMES) // 2, 16)))
    tensors = [builder.parameter(name, (16,)) for name in NAMES]
    for source, destination in zip(tensors[::2], tensors[1::2], strict=True):
        builder.identity(source, destination)
    firmware, (inputs, outputs, _) = firmware_of(npu_encode.build(builder.module()).data, tmp_path)
    assert len({*inputs, *outputs}) == len(NAMES)
    assert {"a__b_", "a__b", "a_b", "a_b_1", "cafe", "tensor_1st", "tensor_int", "workspace"} <= {*inputs, *outputs}
    assert_gives(firmware, [values], [values])
    run_compiler("arm-none-eabi-gcc", "-fsyntax-only", "-std=c99", tmp_path / "my model.c")
    run_compiler("g++", "-fsyntax-only", "-xc++", tmp_path / "my model.h")


@pytest.mark.parametrize(("dtype", "build"), [("int8", "u65"), ("int16", "standard")])
def test_quantise_and_dequantise_at_the_edges_are_generated(dtype, build, tmp_path):
    net = Network(4, dtype)
    x = net.tensor((1, 8, 8, 4), 2**-6 if dtype == "int8" else 2**-14)
    source = net.graph.tensor(x.shape, "float32", name="real")
    y = net.conv(net.apply("QUANTIZE", [source], x), 8)
    result = net.graph.tensor(y.shape, "float32", name="result")
    net.graph.operator("DEQUANTIZE", [y.number], [result])
    model = net.graph.serialise([source], [result, y.number])
    halves = (np.arange(-128, 128, dtype=np.float32) * 1.5 * x.scale).reshape(x.shape)
    runs = [*seeded_runs(model), [halves], [halves * 1000]]
    firmware, _ = firmware_of(npu_encode.compile(model, **BUILDS[build]).data, tmp_path)
    assert_gives(firmware, runs, old_litert(model, runs))


def test_state_is_kept_between_inferences_until_it_is_reset(tmp_path):
    model = npu_encode.compile(shared("models/source/dtln.tflite"), **BUILDS["standard"]).data
    firmware, _ = firmware_of(model, tmp_path)
    runs = seeded_runs(model, 1) * 2
    results = simulated(model, runs)
    assert not np.array_equal(*results)
    assert_gives(firmware, runs, results)
    firmware.library.net_reset()
    assert_gives(firmware, runs[:1], results[:1])


def test_a_model_with_cpu_operators_is_an_array_for_tflite_micro_but_no_library(tmp_path):
    model = npu_encode.compile(MODELS / "mixed.tflite").data
    assert "There is no net_run: L2_NORMALIZATION" in written(model, tmp_path)
    run_compiler("gcc", "-shared", "-fPIC", tmp_path / "my model.c", "-o", tmp_path / "model.so")
    array = (ctypes.c_uint8 * len(model)).in_dll(ctypes.CDLL(str(tmp_path / "model.so")), "net_model")
    assert bytes(array) == model and ctypes.addressof(array) % 16 == 0
    with pytest.raises(InputError, match=r"L2_NORMALIZATION.*TFLite Micro"):
        export_files(open_model(model), "mlf", "module.tar")


def copying_model():
    """Its arena has 48 bytes, which is a cache line and a half."""
    builder = npu_encode.Builder("ethos-u55-128")
    x = builder.parameter("x", (16,))
    builder.copy(x, builder.parameter("y", (16,)))
    builder.copy(x, builder.parameter("z", (16,)))
    return npu_encode.build(builder.module()).data


@pytest.mark.parametrize(("compiler", "flags"), [("gcc", []), ("arm-none-eabi-gcc", CORTEX_M55)])
def test_as_cpp_the_source_calls_the_driver_by_its_c_name(compiler, flags, tmp_path):
    written(copying_model(), tmp_path)
    run_compiler(compiler, *flags, "-xc++", "-S", tmp_path / "my model.c", "-o", tmp_path / "model.s")
    assert set(re.findall(r"\w*ethosu_invoke\w*", (tmp_path / "model.s").read_text())) == {"ethosu_invoke_v3"}


TRACING_APPLICATION = """
#include <stdio.h>
#define NPU_ENCODE_CLEAN_CACHE(address, bytes) printf("clean %d %s;", bytes, (char*)address + INPUT_AT)
#define NPU_ENCODE_INVALIDATE_CACHE(address, bytes) (printf("invalidate %d;", bytes), memset(address, 'n', bytes))
#include "my model.c"
int ethosu_invoke_v3(struct ethosu_driver* d, const void* p, int n, uint64_t* b, const size_t* s, int c, void* u) {
  return printf("invoke;") < 0;
}
int main(void) {
  static char x[16] = "input", y[17], z[17], arena[NET_ARENA_WORKSPACE_POOL_SIZE];
  struct net_inputs inputs = {x};
  struct net_outputs outputs = {y, z};
  struct net_workspace_pools pools = {arena};
  struct net_devices devices = {0};
  return net_run(&inputs, &outputs, &pools, &devices) || printf("%s", y) < 0;
}
"""


@pytest.mark.parametrize("language", ["c", "c++"])
def test_the_cache_is_cleaned_after_inputs_go_in_and_invalidated_before_outputs_come_out(language, tmp_path):
    assert "NPU_ENCODE_CLEAN_CACHE" in written(copying_model(), tmp_path)
    [offset] = re.findall(r"memcpy\(arena \+ (\d+)", (tmp_path / "my model.c").read_text())
    (tmp_path / "main.c").write_text(TRACING_APPLICATION)
    flags = [f"-x{language}", "-Wno-unused-parameter", f"-DINPUT_AT={offset}"]
    run_compiler("gcc", *flags, tmp_path / "main.c", "-o", tmp_path / "main")
    assert subprocess.check_output(tmp_path / "main", text=True) == "clean 64 input;invoke;invalidate 64;" + "n" * 16


def test_pools_and_static_arenas_fill_whole_cache_lines(tmp_path):
    model = copying_model()
    header = written(model, tmp_path)
    assert "NET_ARENA_BYTES 48\n" in header and "NET_ARENA_WORKSPACE_POOL_SIZE 64\n" in header
    assert "aligned to 32 bytes" in header
    with tarfile.open(fileobj=io.BytesIO(model_library(open_model(model), "net"))) as archive:
        source = archive.extractfile("codegen/host/src/net_lib0.c").read().decode()
        library_header = archive.extractfile("codegen/host/include/tvmgen_net.h").read().decode()
    assert "arena_memory[64] PLACED(TVMGEN_NET_WORKSPACE_SECTION, 32)" in source
    assert all(word in text for word in ("ITCM", "nn_model", "ethos_model") for text in (header, library_header))


def test_with_a_dedicated_sram_only_the_interpreters_arena_holds_the_fast_scratch(tmp_path):
    result = npu_encode.compile(MODELS / "keyword.tflite", **BUILDS["u65"])
    header, fast_bytes = written(result.data, tmp_path), result.after.sram_bytes
    sizes = {name: int(size) for name, size in re.findall(r"#define NET_(\w+) (\d+)", header)}
    assert sizes["ARENA_BYTES"] == sizes["FAST_MEMORY_BYTES"] == fast_bytes and "ethosu_init" in header
    assert sizes["ARENA_WORKSPACE_POOL_SIZE"] == 512  # for the input's 490 bytes
    assert sizes["FAST_WORKSPACE_POOL_SIZE"] == -(-fast_bytes // 32) * 32
    text = "\n".join(inspection_text(result.after, "model"))
    assert (
        re.search(rf"\n  arena +{fast_bytes:,}\n", text) and f"ethosu_init needs fast memory of {fast_bytes:,}" in text
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(("c", 'a"b.c'), "plainer file name"), (("c", "a.c", "a b"), "module name"), (("so", "a"), "choose c or mlf")],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(InputError, match=message):
        export_files(open_model((MODELS / "striped_vela.tflite").read_bytes()), *arguments)

"""Compiles generated C, and runs it on the host with a driver that hands each stream to the simulator."""

import ctypes
import shutil
import subprocess

import numpy as np

from npu_encode.containers.container import NpuCall, caller_region
from npu_encode.containers.payload import read_payload
from npu_encode.npu.memory import encoded_constant
from npu_encode.sim.device import Memory
from npu_encode.sim.simulator import Simulator
from tests.support.paths import require

STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror", "-O2"]
CORTEX_M55 = ["-mcpu=cortex-m55", "-mthumb", "-mfloat-abi=hard"]

_INVOKE = ctypes.CFUNCTYPE(
    ctypes.c_int,
    *(ctypes.c_void_p, ctypes.c_int, ctypes.POINTER(ctypes.c_uint64), ctypes.POINTER(ctypes.c_size_t), ctypes.c_int),
)
_DRIVER = """
#include <stddef.h>
#include <stdint.h>
struct ethosu_driver { int (*invoke)(const void*, int, uint64_t*, const size_t*, int); };
int ethosu_invoke_v3(struct ethosu_driver* driver, const void* payload, const int size, uint64_t* const bases,
                     const size_t* sizes, const int count, void* user) {
  (void)user;
  return driver->invoke(payload, size, bases, sizes, count);
}
"""


def run_compiler(name, *arguments):
    require(shutil.which(name), f"{name} is not installed")
    result = subprocess.run([name, *STRICT, *map(str, arguments)], capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (0, "")


class Firmware:
    """`application` defines `int infer(void** inputs, void** outputs, void* driver)`."""

    def __init__(self, folder, sources, includes, application):
        (folder / "application.c").write_text(application)
        (folder / "driver.c").write_text(_DRIVER)
        files, flags = [*sources, folder / "application.c"], [f"-I{path}" for path in includes]
        for file in files:
            run_compiler("arm-none-eabi-gcc", *CORTEX_M55, *flags, "-c", file, "-o", folder / f"{file.stem}.o")
        run_compiler("gcc", "-shared", "-fPIC", *flags, *files, folder / "driver.c", "-o", folder / "firmware.so")
        self.library, self.fails = ctypes.CDLL(str(folder / "firmware.so")), False
        self._simulator, self._errors = Simulator(), []

    def infer(self, inputs, output_bytes):
        """The status, and the bytes of each output."""
        sides = [[bytes(each) for each in inputs], output_bytes]
        buffers = [[ctypes.create_string_buffer(each) for each in side] for side in sides]
        pointers = [(ctypes.c_void_p * len(side))(*map(ctypes.addressof, side)) for side in buffers]
        driver = _INVOKE(self._invoke)
        status = self.library.infer(*pointers, ctypes.byref(driver))
        assert not self._errors
        return status, [buffer.raw for buffer in buffers[1]]

    def _invoke(self, payload, size, bases, sizes, count):
        try:
            assert not any(address % 16 for address in [payload, *bases[:count]])  # as Arm's driver demands
            cells = [np.frombuffer((ctypes.c_uint8 * sizes[n]).from_address(bases[n]), np.uint8) for n in range(count)]
            regions = {n: caller_region(n, sizes[n], None) for n in range(1, count)}
            regions[0] = encoded_constant("constants", cells[0].tobytes(), 0)
            call = NpuCall("main", read_payload(ctypes.string_at(payload, size)), regions)
            self._simulator.run(call, [{n: Memory(cells[n], np.ones(sizes[n], bool)) for n in range(1, count)}])
        except Exception as error:  # ctypes would swallow it
            self._errors.append(error)
        return -1 if self.fails else 0


def application(header, prefix, inputs, outputs, pools=()):
    """In the manner of an application for TVM 0.18."""

    def members(side, names):
        return ", ".join(f".{name} = {side}[{number}]" for number, name in enumerate(names))

    memories = "".join(
        f"static _Alignas(32) char {pool}[{prefix.upper()}_{pool.upper()}_WORKSPACE_POOL_SIZE + 1];" for pool in pools
    )
    given = f"struct {prefix}_workspace_pools pools = {{{', '.join(f'.{p} = {p}' for p in pools)}}};" if pools else ""
    return f"""#include "{header}"
{memories}
int infer(void** in, void** out, void* driver) {{
  struct {prefix}_inputs inputs = {{{members("in", inputs)}}};
  struct {prefix}_outputs outputs = {{{members("out", outputs)}}};
  struct {prefix}_devices devices = {{.ethos_u = driver}};
  {given}
  return {prefix}_run(&inputs, &outputs, {"&pools, " * bool(pools)}&devices);
}}
"""

"""TVM's entry point. It runs inside every `import tvm`, so all real work is imported only when it is needed."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from npu_encode.errors import CheckError, InputError
from npu_encode.npu.accelerators import ACCELERATORS

TARGET_KEY = "ethos-u"
RUN_FUNCTION = "npu_encode.run_program"
OFFLOADED = "ethosu.offloaded"  # the module attribute that names the accelerator, once a module is partitioned


def register() -> None:
    import tvm
    import tvm_ffi

    if not hasattr(tvm, "relax") or tvm.get_global_func(RUN_FUNCTION, allow_missing=True):
        return
    for error in (InputError, CheckError):
        tvm_ffi.register_error(error)
    tvm.register_global_func(RUN_FUNCTION, _run_program)
    tvm.driver.__path__.append(str(Path(__file__).parents[1] / "tvm_driver"))
    # Python can add a tag but no kind of target, and a tag alone would compile for the CPU. Hence the wrappers.
    for name in ACCELERATORS:
        tvm.target.register_tag(name, {"kind": "llvm", "keys": [TARGET_KEY, "cpu"], "model": name})
    relax_pipelines, tir_pipelines = tvm.relax.pipeline.PIPELINE_MAP, tvm.tirx.compilation_pipeline.PIPELINE_MAP
    relax_pipelines["default"] = _offloading_first(relax_pipelines["default"])
    tir_pipelines["s_tir"] = _refusing_silent_fallback(tir_pipelines["s_tir"])


def _run_program(*tensors: Any) -> None:
    from npu_encode.target.runtime import run_program

    run_program(*tensors)


def _accelerator_of(target: Any) -> str | None:
    return str(target.attrs.get("model", "")) if target is not None and TARGET_KEY in target.keys else None


def _offloading_first(make_default: Callable[..., Any]) -> Callable[..., Any]:
    def make(**options: Any) -> Any:
        import tvm

        default = make_default(**options)

        def run(module: Any, _context: Any) -> Any:
            if (accelerator := _accelerator_of(tvm.target.Target.current())) is not None:
                from npu_encode.target.offload import OffloadToEthosU

                module = OffloadToEthosU(accelerator)(module)
            return default(module)

        return tvm.transform.module_pass(run, opt_level=0, name=default.info.name)

    return make


def _refusing_silent_fallback(make_default: Callable[..., Any]) -> Callable[..., Any]:
    """A module of TIR alone, or one under another Relax pipeline, reaches this point without being partitioned."""

    def make(**options: Any) -> Any:
        import tvm

        default, *finalisers = make_default(**options)

        def run(module: Any, _context: Any) -> Any:
            targets = [function.attrs.get("target") for function in module.functions.values()]
            if OFFLOADED not in (module.attrs or {}) and any(_accelerator_of(each) is not None for each in targets):
                raise InputError(
                    "this would run on the CPU alone, despite the Ethos-U target",
                    "give TIR to npu_encode.build, "
                    "and start a Relax pipeline of your own with npu_encode.target.OffloadToEthosU",
                )
            return default(module)

        return tvm.transform.module_pass(run, opt_level=0, name=default.info.name), *finalisers

    return make

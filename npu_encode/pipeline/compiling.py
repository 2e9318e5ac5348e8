"""From a source or compiled model to a smaller one that is proved to compute the same."""

import importlib
from collections.abc import Mapping, Sequence

from npu_encode.formats.files import FilePath, write_file
from npu_encode.npu.accelerators import accelerator_named
from npu_encode.pipeline.inputs import ModelSource, opened
from npu_encode.pipeline.inspecting import describe
from npu_encode.pipeline.proving import read_back_and_prove
from npu_encode.pipeline.sources import baseline_of
from npu_encode.pipeline.timing import ConfigFiles, config_names, memory_system_for
from npu_encode.report.results import Compilation
from npu_encode.vela.options import VelaOptions


def compile(  # noqa: A001
    model: ModelSource,
    output: FilePath | None = None,
    *,
    accelerator_config: str | None = None,
    config: ConfigFiles = (),
    system_config: str | None = None,
    memory_mode: str | None = None,
    optimise: str | None = None,
    arena_cache_size: int | None = None,
    vela_args: Sequence[str] = (),
    encoder: str = "vela",
    timing_adapter: Mapping[str, int] | None = None,
    dump_tir: FilePath | None = None,
) -> Compilation:
    """Compiles a model, given as a path or as bytes, and writes it to `output` if that is given.

    The keywords up to `arena_cache_size` are Vela's flags, and `vela_args` holds any others.
    Raises `InputError` for what cannot be used and `CheckError` if the proof fails; nothing is written then.
    """
    options = VelaOptions(
        None if accelerator_config is None else accelerator_named(accelerator_config).name,
        config_names(config),
        system_config,
        memory_mode,
        optimise,
        arena_cache_size,
        list(vela_args),
    )
    with opened(model) as container:
        # TVM takes seconds to import: bad input is refused first, and Vela works meanwhile.
        baseline = baseline_of(container, options, meanwhile=lambda: importlib.import_module("tvm"))
        system = memory_system_for(baseline.container, config, system_config, memory_mode, timing_adapter)
        before = describe(baseline.container, system)
        from npu_encode.passes import EncodeConstants
        from npu_encode.pipeline.rewriting import rewrite

        data = rewrite(baseline.container, [EncodeConstants(encoder=encoder)], dump_tir)
        if len(data) >= before.file_bytes:
            data = baseline.container.data
        after = describe(read_back_and_prove(baseline.container, data), system)
    if output is not None:
        write_file(output, data)
    notices = tuple(baseline.notices)
    return Compilation(data, baseline.from_source, before, after, baseline.cpu_operators, notices, baseline.vela_log)

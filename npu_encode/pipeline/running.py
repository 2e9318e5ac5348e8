"""Runs a model once."""

import io
from collections.abc import Sequence

import numpy as np

from npu_encode.errors import InputError
from npu_encode.formats.files import FilePath, write_file
from npu_encode.pipeline.inputs import ModelSource, opened
from npu_encode.pipeline.tensors import TensorSource, load_input, random_inputs, seeded
from npu_encode.report.runs import Run, Tensor
from npu_encode.sim.runner import complete, runner_for
from npu_encode.sim.simulator import Simulator


def run(
    model: ModelSource, inputs: Sequence[TensorSource] = (), output: FilePath | None = None, *, seed: int = 0
) -> Run:
    """Runs a source or compiled model on arrays or files, or on seeded random inputs if there are none.

    With `output`, the outputs are saved as `output_0`, `output_1` and so on in an `.npz` file.
    """
    with opened(model) as container:
        infos, notices = container.inputs, []
        sources = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
        if not sources:
            values = random_inputs(infos, seeded(seed))
            notices.append(f"no input was given, so it is random, from seed {seed}")
        elif len(sources) != len(infos):
            listed = ", ".join(f"{info.name!r} {info}" for info in infos)
            raise InputError(f"it has {len(infos)} input(s), but {len(sources)} were given; give, in order: {listed}")
        else:
            values = [load_input(source, info) for source, info in zip(sources, infos, strict=True)]  # type: ignore[arg-type]
        simulator = Simulator()
        [arrays] = complete([runner_for(container).infer(values)], simulator)
        notices += sorted(assumption.value for assumption in simulator.assumptions)
        outputs = tuple(
            Tensor(i.name, a, i.scale, i.zero_point) for i, a in zip(container.outputs, arrays, strict=True)
        )
    if output is not None:
        archive = io.BytesIO()
        np.savez(archive, **{f"output_{number}": array for number, array in enumerate(arrays)})  # type: ignore[arg-type]
        write_file(output, archive.getvalue())
    return Run(outputs, "sim" if container.calls else "reference", tuple(notices))

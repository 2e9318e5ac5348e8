"""Runs a model on LiteRT's reference kernels or on TFLite Micro. It imports nothing of ours.

As a program, for an environment of its own: oracle_process.py ENGINE MODEL INPUTS.npz OUTPUTS.npz
"""

import sys
from pathlib import Path

import numpy as np


def litert(model, runs):
    from ai_edge_litert import interpreter

    machine = interpreter.Interpreter(model_content=model, experimental_op_resolver_type=interpreter.OpResolverType.BUILTIN_REF)
    machine.allocate_tensors()
    for inputs in runs:
        for details, value in zip(machine.get_input_details(), inputs, strict=True):
            machine.set_tensor(details["index"], value)
        machine.invoke()
        yield [machine.get_tensor(details["index"]) for details in machine.get_output_details()]


def micro(model, runs):
    from tflite_micro.python.tflite_micro import runtime
    from tflite_micro.tensorflow.lite.python import schema_py_generated as schema

    machine = runtime.Interpreter.from_bytes(model, arena_size=1 << 26)
    for inputs in runs:
        for number, value in enumerate(inputs):
            machine.set_input(value, number)
        machine.invoke()
        yield [machine.get_output(n).copy() for n in range(schema.Model.GetRootAs(model, 0).Subgraphs(0).OutputsLength())]


def save(path, runs):
    np.savez(path, **{f"{run}_{n}": value for run, values in enumerate(runs) for n, value in enumerate(values)})


def load(path):
    runs = {}
    with np.load(path) as archive:
        for key in archive:
            runs.setdefault(key.split("_")[0], []).append(archive[key])
    return list(runs.values())


if __name__ == "__main__":
    engine, model_path, inputs_path, outputs_path = sys.argv[1:]
    save(outputs_path, {"litert": litert, "micro": micro}[engine](Path(model_path).read_bytes(), load(inputs_path)))

"""Runs a model on LiteRT's reference kernels or on TFLite Micro. It imports nothing of ours.

As a program, in an environment of its own, it answers the test process's requests on standard input.
"""

import os
import pickle
import sys


def litert(model, runs):
    from ai_edge_litert import interpreter

    machine = interpreter.Interpreter(
        model_content=model, experimental_op_resolver_type=interpreter.OpResolverType.BUILTIN_REF
    )
    machine.allocate_tensors()
    for inputs in runs:
        for details, value in zip(machine.get_input_details(), inputs, strict=True):
            machine.set_tensor(details["index"], value)
        machine.invoke()
        yield [machine.get_tensor(details["index"]) for details in machine.get_output_details()]


def micro(model, runs):
    import tflite
    from tflite_micro.python.tflite_micro import runtime

    machine = runtime.Interpreter.from_bytes(model, arena_size=1 << 26)
    for inputs in runs:
        for number, value in enumerate(inputs):
            machine.set_input(value, number)
        machine.invoke()
        yield [
            machine.get_output(n).copy() for n in range(tflite.Model.GetRootAs(model, 0).Subgraphs(0).OutputsLength())
        ]


if __name__ == "__main__":
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # the engines print to standard output
    while sys.stdin.buffer.peek(1):
        engine, model, runs = pickle.load(sys.stdin.buffer)
        try:
            answer = list({"litert": litert, "micro": micro}[engine](model, runs))
        except (RuntimeError, ValueError) as error:
            answer = str(error)
        pickle.dump(answer, answers)
        answers.flush()

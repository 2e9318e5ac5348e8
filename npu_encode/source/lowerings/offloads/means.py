"""Gives a MEAN a shape in which Vela takes it: the channels of one row, or the columns of each."""

import math

import numpy as np

from npu_encode.containers.tflite.builder import builtin_options
from npu_encode.errors import InputError
from npu_encode.sim.cpu.quantised import is_quantised
from npu_encode.source.lowerings.lowering import Work
from npu_encode.source.lowerings.offloads.offload import Layers, of_kinds, offload
from npu_encode.source.routines.moving import add_movement


def _in_one_row(layers: Layers, work: Work) -> None:
    [layer] = layers
    graph, x, [y] = layer.graph, layer.inputs[0], layer.outputs
    shape, given = graph.info(x).shape, graph.values(layer.inputs[-1])
    if given is None or not given.size or not shape or not is_quantised(graph.tensors[x]):
        raise InputError("it is not quantised, or its axes are not constant")
    axes = sorted({int(axis) % len(shape) for axis in given.ravel()})
    before = [axis for axis in range(axes[-1]) if axis not in axes]
    after = list(range(axes[-1] + 1, len(shape)))
    outer, count, inner = (math.prod(shape[axis] for axis in each) for each in (before, axes, after))
    new_shape, axis = ((1, 1, outer, count), 3) if inner == 1 else ((1, outer, count, inner), 2)
    positions = np.arange(math.prod(shape)).reshape(shape).transpose(*before, *axes, *after)
    add_movement(layer, x, gathered := graph.add_tensor(x, new_shape), positions, work)
    means = graph.add_tensor(y, [1 if number == axis else size for number, size in enumerate(new_shape)])
    graph.insert(
        layer, "MEAN", [gathered, graph.add_integers([axis])], [means], builtin_options("ReducerOptions", keepDims=True)
    )
    graph.add_reshape(layer, means, y)


MEANS = offload("is reshaped for the NPU", of_kinds("MEAN"), _in_one_row)

"""Any movement of elements is described by strided copies that give it back."""

import itertools

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from npu_encode.layers.strided import box_count, boxes_of, independent_axes, kernel_boxes


@st.composite
def movements(draw):
    shape = draw(st.lists(st.integers(1, 7), min_size=1, max_size=4))
    positions = np.arange(np.prod(shape)).reshape(shape).transpose(draw(st.permutations(range(len(shape)))))
    for axis, size in enumerate(positions.shape):
        picks = st.lists(st.integers(0, size - 1), min_size=1, max_size=6)
        positions = positions.take(draw(st.one_of(picks, st.just(range(size)), st.just(range(0, size, 2)))), axis)
    return positions.ravel()


@settings(max_examples=200, deadline=None, derandomize=True)
@given(movements())
def test_the_boxes_write_each_element_once_from_its_position(positions):
    pairs = []
    for whole in boxes_of(independent_axes(positions), int(positions[0])):
        for box in kernel_boxes(whole):
            assert len(box.steps) == 3 and box.steps[2][1:] == (1, 1) and all(min(step) > 0 for step in box.steps)
            for index in itertools.product(*(range(step.times) for step in box.steps)):
                pairs.append(np.array(box[:2]) + np.array(index) @ np.array(box.steps)[:, 1:])
    assert sorted((target, source) for source, target in pairs) == list(enumerate(positions))


def test_a_resize_takes_a_box_for_each_phase():
    assert box_count(independent_axes(np.arange(57) * 3 // 7)) <= 7

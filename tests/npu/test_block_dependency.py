from dataclasses import replace
from itertools import pairwise

import pytest

from npu_encode.containers.detect import open_model
from npu_encode.npu.accelerators import ACCELERATORS
from npu_encode.npu.block_dependency import block_dependency, is_covered, safe_block_dependency
from npu_encode.npu.operations import Block, Kernel, Padding, Window
from npu_encode.npu.waits import KERNELS_DONE
from tests.support.paths import shared, shared_files
from tests.support.programs import U55_AND_U65, dense_map, pooling
from tests.support.vela import example


def most_overlap(previous, kernel):
    return safe_block_dependency(previous, kernel, ACCELERATORS["ethos-u55-128"], 3)


def rows(source, destination, height):
    """One row is one block."""
    ifm, ofm = (dense_map(offset, (height, 2, 8)) for offset in (source, destination))
    return pooling(0, 0, ifm=ifm, ofm=ofm, block=Block(1, 2, 8))


@pytest.mark.parametrize(("height", "expected"), [(1, 0), (2, 1), (3, 2), (4, 3), (9, 3)])
def test_the_first_row_is_ready_once_the_others_are_all_that_is_unfinished(height, expected):
    assert most_overlap(rows(0, 1024, height), rows(1024, 2048, height)) == expected


def test_a_window_reaches_rows_that_are_written_later():
    tall = replace(rows(1024, 2048, 4), window=Window(1, 3), padding=Padding(bottom=2))
    assert most_overlap(rows(0, 1024, 4), tall) == 1


def test_unrelated_kernels_overlap_freely():
    assert most_overlap(rows(0, 1024, 1), rows(512, 2048, 1)) == 3


@pytest.mark.parametrize("accelerator", U55_AND_U65)
def test_velas_own_values_are_safe_by_our_rule(accelerator):
    stream = example("striped", accelerator, "--optimise=Size").calls[0].stream
    kernels = [step for step in stream.steps if isinstance(step, Kernel)]
    assert all(is_covered(*pair, stream.accelerator) for pair in pairwise(kernels))
    hasty = [(first, replace(second, block_dependency=3)) for first, second in pairwise(kernels)]
    assert not all(is_covered(*pair, stream.accelerator) for pair in hasty)


def test_a_first_job_counts_as_reading_a_whole_window_although_part_of_it_is_padding():
    """Vela's new core gives 1 for this pair, where 3 would be safe."""
    shape, accelerator = (8, 8, 128), ACCELERATORS["ethos-u55-128"]
    first, middle, last = (dense_map(8192 * number, shape) for number in range(3))
    previous = pooling(0, 0, ifm=first, ofm=middle, block=Block(4, 8, 64))
    padded = pooling(0, 0, ifm=middle, ofm=last, block=Block(3, 8, 16), window=Window(3, 3))
    padded = replace(padded, padding=Padding(1, 1, 1, 1))
    assert (most_overlap(previous, padded), block_dependency(previous, padded, accelerator, 3)) == (3, 1)


def ours_and_velas(model):
    most = 7 if model.accelerator.product == "U85" else 3
    return [
        (block_dependency(previous, kernel, model.accelerator, most), kernel.block_dependency)
        for call in model.calls
        for previous, kernel in pairwise(step for step in call.stream.steps if isinstance(step, Kernel))
    ]


@pytest.mark.parametrize(
    "flags", [["ethos-u55-128", "--optimise=Size"], ["ethos-u65-512"], ["ethos-u85-256", "--optimise=Size"]], ids=str
)
def test_our_choice_is_never_looser_than_velas_in_its_own_builds(flags):
    pairs = ours_and_velas(example("striped", *flags))
    assert all(ours <= velas for ours, velas in pairs)
    assert sum(ours == velas for ours, velas in pairs) >= 0.75 * len(pairs) > 0


@pytest.mark.parametrize("name", shared_files("fvp/builds/*_u[56]5-[35]*.tflite"))
def test_our_choice_is_never_looser_than_velas_in_the_published_builds(name):
    pairs = ours_and_velas(open_model(shared(name).read_bytes()))
    assert all(ours <= velas for ours, velas in pairs)
    assert sum(ours == velas for ours, velas in pairs) >= 0.9 * len(pairs) > 0


def uncovered(data):
    model, found = open_model(data), []
    for call in model.calls:
        steps = [step for step in call.stream.steps if isinstance(step, Kernel) or step == KERNELS_DONE]
        pairs = [pair for pair in pairwise(steps) if KERNELS_DONE not in pair]
        found += [second for first, second in pairs if not is_covered(first, second, model.accelerator)]
    return found


@pytest.mark.parametrize(
    "name",
    [
        name
        for pattern in ("models/compiled/*.*e", "fvp/builds/*.tflite", "golden/*/*.tflite")
        for name in shared_files(pattern)
        if "u85" not in name
    ],
)
def test_the_rule_holds_for_velas_streams_in_the_shared_files(name):
    """Vela's old core overlooks the edge rows that it pads with tiles. The proof lets such a pair stay as it is."""
    assert all(any(kernel.ifm.tiles[1:]) and "fdfm" in name for kernel in uncovered(shared(name).read_bytes()))


@pytest.mark.parametrize("name", shared_files("golden/u85/*-256*/model.tflite"))
def test_on_ethos_u85_the_rule_is_a_little_stricter_than_velas(name):
    data = shared(name).read_bytes()
    kernels = [each for each in open_model(data).calls[0].stream.steps if isinstance(each, Kernel)]
    assert len(uncovered(data)) <= len(kernels) // 9

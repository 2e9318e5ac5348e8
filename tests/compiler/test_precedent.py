"""By default, a file has only forms that Vela or TVM 0.18 emits."""

import pytest

import npu_encode
from npu_encode.containers.detect import open_model
from npu_encode.npu.addressing import parts
from npu_encode.npu.operations import Kernel, Layout
from npu_encode.npu.program import input_maps
from tests.support.builds import BUILDS
from tests.support.tangles import Tangle


def padded_classifier():
    """It has a large fill, and a softmax whose maps leave many registers idle."""
    net = Tangle(0)
    x = net.input(1, 20, 20, 5)
    x = net.apply("PAD", [x, net.integers([(0, 0), (9, 9), (9, 9), (0, 0)])], net.like(x, (1, 38, 38, 5)))
    x = net.pool("MAX", net.conv(net.pool("MAX", x, (2, 2), (2, 2)), 16), (19, 19))
    return net.serialise(net.unit_interval("SOFTMAX", net.dense(net.reshape(x, 1, 16), 12)))


def unprecedented(data):
    found = set()
    for kernel in (step for call in open_model(data).calls for step in call.stream.steps if isinstance(step, Kernel)):
        for fm in (*input_maps(kernel).values(), kernel.ofm):
            if fm.layout is Layout.NHWC and len({part.tile for part in parts(fm)}) == 4:
                found.add("NHWC in four tiles")
            if fm.tile_height_1 < min(fm.tile_height_0, fm.height):
                found.add("a low HEIGHT1")
            if fm.layout is Layout.NHWC and fm.stride_c_bytes != fm.element_bytes:
                found.add("a brick stride in NHWC")
            if fm.layout is Layout.NHWC and abs(fm.stride_x_bytes) < fm.depth * fm.element_bytes:
                found.add("a stride below its axis")
    return found


@pytest.mark.parametrize("build", BUILDS)
def test_the_default_has_none_and_the_search_has_them(build):
    assert unprecedented(npu_encode.compile(padded_classifier(), **BUILDS[build]).data) == set()
    assert "NHWC in four tiles" in unprecedented(
        npu_encode.compile(padded_classifier(), encoder="search", **BUILDS[build]).data
    )


def test_a_flash_budget_does_not_turn_them_on_but_offers_the_search():
    plain = npu_encode.compile(padded_classifier(), placement=False, **BUILDS["standard"])
    with pytest.raises(npu_encode.CheckError, match="--encoder search"):
        npu_encode.compile(plain.data, placement=False, flash_budget=len(plain.data) - 16)

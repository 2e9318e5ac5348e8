"""The lowerings of a TFLite model: ways around Vela's faults, which the manual lists, and the offloads."""

from npu_encode.source.lowerings.arenas import SEPARATE_ARENAS
from npu_encode.source.lowerings.barriers import COPY_INPUTS
from npu_encode.source.lowerings.convolutions import MIRRORED_KERNEL, PLAIN_CONVOLUTION
from npu_encode.source.lowerings.cpu import ON_THE_CPU, VARIABLES_ON_THE_CPU
from npu_encode.source.lowerings.dilation import PAD_AND_DILATE
from npu_encode.source.lowerings.offloads import OFFLOADS
from npu_encode.source.lowerings.offloads.shapes import FIXED_SHAPES
from npu_encode.source.lowerings.shared_weights import SEPARATE_WEIGHTS
from npu_encode.source.lowerings.signed import ON_INT8
from npu_encode.source.lowerings.sums import SUM_BY_CONVOLUTION
from npu_encode.source.lowerings.tables import RIGHT_TABLE

__all__ = ["LOWERINGS", "ON_THE_CPU"]

# They are tried in this order, the cheapest first. They are applied in the opposite one, so that a layer on the CPU
# gets no other, and the weights that any of them adds are still separated.
LOWERINGS = (
    SEPARATE_ARENAS,
    SEPARATE_WEIGHTS,
    RIGHT_TABLE,
    PAD_AND_DILATE,
    SUM_BY_CONVOLUTION,
    ON_INT8,
    PLAIN_CONVOLUTION,
    MIRRORED_KERNEL,
    COPY_INPUTS,
    *(each.lowering for each in OFFLOADS if each.lowering.is_optional),
    FIXED_SHAPES,
    VARIABLES_ON_THE_CPU,
    ON_THE_CPU,
)

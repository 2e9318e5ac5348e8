"""Lowerings that take layers off the CPU, or out of a slow form. docs/internals/lowerings.md lists them."""

from npu_encode.source.lowerings.offloads.arg_max import ARG_MAX
from npu_encode.source.lowerings.offloads.bilinear import BILINEAR
from npu_encode.source.lowerings.offloads.means import MEANS
from npu_encode.source.lowerings.offloads.movement import MOVEMENT
from npu_encode.source.lowerings.offloads.products import PRODUCTS
from npu_encode.source.lowerings.offloads.softmax import SOFTMAX
from npu_encode.source.lowerings.offloads.strides import FOLDED_STRIDES, THINNED_STRIDES
from npu_encode.source.lowerings.offloads.tables import GATES, TABLES
from npu_encode.source.lowerings.offloads.transposed import TRANSPOSED

OFFLOADS = (
    MOVEMENT,
    TABLES,
    GATES,
    BILINEAR,
    FOLDED_STRIDES,
    THINNED_STRIDES,
    TRANSPOSED,
    MEANS,
    ARG_MAX,
    SOFTMAX,
    PRODUCTS,
)

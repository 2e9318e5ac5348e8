"""What the NPU does, as frozen data.

An enum's names are the dialect's words, and its values mostly the hardware's codes.
"""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from npu_encode.npu.accelerators import TABLE_SLOT_BYTES
from npu_encode.npu.memory import TABLES, Address, Buffer, Span

ELEMENT_BYTES = {"uint8": 1, "int8": 1, "uint16": 2, "int16": 2, "int32": 4, "uint32": 4, "int64": 8}
# The clamp registers have 16 bits. They do not apply to int32 unless a clip range forces it.
FULL_CLAMP = {
    "uint8": (0, 255),
    "int8": (-128, 127),
    "uint16": (0, 65535),
    "int16": (-32768, 32767),
    "int32": (-32768, 32767),
    "uint32": (0, 65535),
    "int64": (-32768, 32767),
}
BRICK_DEPTH = 16

Layout = IntEnum("Layout", {"NHWC": 0, "NHCWB16": 1})
Rounding = IntEnum("Rounding", {"TFL": 0, "TRUNCATE": 1, "NATURAL": 2, "ASYMMETRIC": 3, "SYMMETRIC": 4, "FLOOR": 5})
Upscale = IntEnum("Upscale", {"NONE": 0, "NEAREST": 1, "ZEROS": 2})
Traversal = IntEnum("Traversal", {"DEPTH_FIRST": 0, "PART_KERNEL_FIRST": 1})
Accumulator = IntEnum("Accumulator", {"INT32": 0, "INT40": 1, "FLOAT16": 2, "INT48": 3})
Function = IntEnum("Function", {"CLIP": 0, "TANH": 3, "SIGMOID": 4, "LUT": 16, "TANH_LUT": 17, "SIGMOID_LUT": 18})
CURVES = (Function.TANH, Function.SIGMOID)  # built into the NPU
ClipRange = IntEnum("ClipRange", {"OFM": 0, "UINT8": 2, "INT8": 3, "INT16": 5})
PoolingMode = IntEnum(
    "PoolingMode", {"MAX": 0, "AVG": 1, "SUM": 2, "WINDOW_SUM": 3, "PASS": 4, "MIN": 5, "ARGMAX_X": 6, "ARGMAX_Y": 7}
)
_COPYING_MODES = (PoolingMode.MAX, PoolingMode.AVG, PoolingMode.WINDOW_SUM)
ScaledOperand = IntEnum("ScaledOperand", {"BOTH": 0, "A": 1, "B": 2})
UnaryMode = IntEnum("UnaryMode", {"LRELU": 5, "ABS": 6, "CLZ": 7, "NOT": 36})


class BinaryMode(IntEnum):
    MUL, ADD, SUB, MIN, MAX = range(5)
    SHR, SHL, LSR, DIV = range(8, 12)
    EQUAL, NOT_EQUAL, GREATER_EQUAL, GREATER = range(16, 20)
    AND, OR, XOR = range(33, 36)
    AND_NOT = 42


ResizeMode = IntEnum("ResizeMode", {"BILINEAR": 0, "REPLICATE": 1, "NEAREST": 2})
Start = IntEnum("Start", {"ZERO": 0, "KEPT": 1, "IFM2": 2})  # of a kernel's sums
WeightFormat = IntEnum("WeightFormat", {"STANDARD": 0, "FAST": 1, "SPARSE": 16, "FAST_SPARSE": 17})
Transpose = IntEnum("Transpose", {"HWC": 0, "WHC": 1, "HCW": 2, "WCH": 3, "CHW": 6, "CWH": 7})  # the axes as stored
Reverse = IntEnum("Reverse", {"NONE": 0, "H": 1, "W": 2, "C": 3})
NO_LINK = -1

# KEPT marks an input that is read at the end only because it must stay whole.
# TRAILING marks an output that may start where its input does, since it is written no faster than that is read.
Role = IntEnum("Role", {"MOVABLE": 0, "PINNED": 1, "KEPT": 2, "TRAILING": 3})


class FeatureMap(NamedTuple):
    dtype: str
    height: int
    width: int
    depth: int
    tile_height_0: int
    tile_height_1: int
    tile_width_0: int
    layout: Layout
    stride_y_bytes: int
    stride_x_bytes: int
    stride_c_bytes: int
    zero_point: int
    scale: float  # the real value of one step; only used to derive integer scales
    tiles: tuple[Address | None, ...]  # top left, top right, bottom left, bottom right

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.depth

    @property
    def element_bytes(self) -> int:
        return ELEMENT_BYTES[self.dtype]


class Window(NamedTuple):
    width: int = 1
    height: int = 1
    stride_x: int = 1
    stride_y: int = 1
    dilation_x: int = 1
    dilation_y: int = 1

    @property
    def dilated_width(self) -> int:
        return (self.width - 1) * self.dilation_x + 1

    @property
    def dilated_height(self) -> int:
        return (self.height - 1) * self.dilation_y + 1


class Padding(NamedTuple):
    top: int = 0
    left: int = 0
    bottom: int = 0
    right: int = 0


_POINT, _UNPADDED = Window(), Padding()


class Block(NamedTuple):
    height: int
    width: int
    depth: int


class Activation(NamedTuple):
    function: Function
    low: int
    high: int


class Scale(NamedTuple):
    multiplier: int  # unsigned 32 bits
    shift: int


_VELAS_ONE = Scale(2**31 + 1, 31)  # its reciprocal of an area of 1, which moves no value of 16 bits


class OperandScales(NamedTuple):
    """How ADD and SUB bring their operands to one scale."""

    operand: ScaledOperand
    a_multiplier: int
    a_shift: int
    b_multiplier: int


class Shram(NamedTuple):
    """How a kernel divides the NPU's own memory, in banks of 1 KiB."""

    ifm_end: int
    accumulator_start: int
    accumulator: Accumulator


class InputScale(NamedTuple):
    """How Ethos-U85 scales one operand of an elementwise kernel."""

    multiplier: int
    shift: int
    headroom_bits: int  # see `scaling.rescale`
    rounding: Rounding


class Engine(NamedTuple):
    """How Ethos-U85 sets its MACs and accumulators up. It stands in the place of `Shram`."""

    accumulator: Accumulator
    start: Start
    has_output: int  # 0 if the sums only stay in the accumulators, for the next kernel
    micro_height: int
    micro_width: int
    weight_format: WeightFormat = WeightFormat.STANDARD


class Routing(NamedTuple):
    """How values reach and leave a kernel of Ethos-U85. A link is a buffer between two members of a chain."""

    ifm_link: int = NO_LINK
    ifm2_link: int = NO_LINK
    ofm_link: int = NO_LINK
    transpose: Transpose = Transpose.HWC
    reverse: Reverse = Reverse.NONE
    is_clamped: int = 1


DIRECT = Routing()


class Sampling(NamedTuple):
    """Output i of a resize lies at (i * step + offset) / parts of its input."""

    parts: int
    step: int
    offset: int


class Repeat(NamedTuple):
    times: int
    stride_bytes: int


class Loop(NamedTuple):
    """Runs a kernel several times, moving each feature map on by so many bytes. See `loops.py`."""

    times: int
    ifm: int = 0
    ofm: int = 0
    ifm2: int = 0


class _WithAccesses:
    __slots__ = ("_accesses",)  # where `addressing.accesses` keeps its answer, which every analysis asks for


@dataclass(frozen=True, slots=True, kw_only=True)
class Copy(_WithAccesses):
    """A DMA. On Ethos-U65 it may scatter consecutive runs of `length` bytes over rows and planes."""

    source: Address
    length: int
    destination: Address
    rows: Repeat | None = None
    planes: Repeat | None = None

    @property
    def total_bytes(self) -> int:
        return self.length * (self.rows.times if self.rows else 1) * (self.planes.times if self.planes else 1)


@dataclass(frozen=True, slots=True, kw_only=True)
class IndexedCopy(Copy):
    """A DMA of Ethos-U85 that finds the row of its source, or of its destination, in a list of 32-bit indices."""

    indices: Address
    most_index: int
    is_scatter: bool = False
    source_row_bytes: int = 0
    source_plane_bytes: int = 0
    index_skip_bytes: int = 0  # after each plane


@dataclass(frozen=True, slots=True, kw_only=True)
class Kernel(_WithAccesses):
    """Fields that default to None are the scheduler's choices, which hand-written TIR may leave open."""

    ifm: FeatureMap
    ofm: FeatureMap
    activation: Activation
    rounding: Rounding = Rounding.TFL
    upscale: Upscale = Upscale.NONE
    ifm_rounding: Rounding = Rounding.TFL
    clip_range: ClipRange = ClipRange.OFM
    table_slot: int = 0
    block: Block | None = None
    shram: Shram | None = None
    block_dependency: int = 0
    awaits_previous: bool = False  # whether it starts only once the kernel before it is done
    loop: Loop | None = None
    engine: Engine | None = None
    routing: Routing = DIRECT
    chain: tuple["Kernel", ...] = ()  # elementwise kernels that run with this one, block by block. See `chains.py`.
    origin: int = field(default=-1, compare=False)  # the number of the input's kernel that it came from; no TIR has it

    @property
    def table(self) -> Span | None:
        if self.activation.function < Function.LUT:
            return None
        # 8-bit indices select one of 256 results; 16-bit ones interpolate over 512 words.
        narrow = self.ofm.element_bytes == 1 or self.clip_range in (ClipRange.INT8, ClipRange.UINT8)
        return Span(TABLES, self.table_slot * TABLE_SLOT_BYTES, 256 * self.ofm.element_bytes if narrow else 2048)


@dataclass(frozen=True, slots=True, kw_only=True)
class WindowKernel(Kernel):
    """Weights and scales are tuples of streams, one for each core that has work."""

    window: Window = _POINT
    padding: Padding = _UNPADDED
    traversal: Traversal | None = None
    scales: tuple[Span, ...] = ()
    ifm2: FeatureMap | None = None  # what the sums start from, or a matrix product's second factor


@dataclass(frozen=True, slots=True, kw_only=True)
class WeightedKernel(WindowKernel):
    weights: tuple[Span, ...]
    weight_zero_point: int = 0  # subtracted when raw weights are encoded


@dataclass(frozen=True, slots=True, kw_only=True)
class Convolution(WeightedKernel):
    pass


@dataclass(frozen=True, slots=True, kw_only=True)
class Depthwise(WeightedKernel):
    pass


@dataclass(frozen=True, slots=True, kw_only=True)
class Pooling(WindowKernel):
    mode: PoolingMode
    ofm_scale: Scale | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Identity(Pooling):
    """An average over one element, which copies or requantises. To the hardware it is pooling."""


@dataclass(frozen=True, slots=True, kw_only=True)
class MatrixProduct(WindowKernel):
    """Each column of `ifm2` holds the weights of one output channel."""

    ofm_scale: Scale


@dataclass(frozen=True, slots=True, kw_only=True)
class Resize(Kernel):
    mode: ResizeMode
    down: Sampling
    across: Sampling
    ofm_scale: Scale
    padding: Padding = _UNPADDED


@dataclass(frozen=True, slots=True, kw_only=True)
class Elementwise(Kernel):
    """On Ethos-U85 the IFM too may be broadcast, or be a scalar."""

    ofm_scale: Scale | None = None
    ifm_scalar: int | None = None
    ifm_scale: InputScale | None = None
    ifm2_scale: InputScale | None = None  # for LRELU, that of negative values


@dataclass(frozen=True, slots=True, kw_only=True)
class Unary(Elementwise):
    mode: UnaryMode

    @property
    def is_scaled(self) -> bool:
        return self.mode is not UnaryMode.CLZ


@dataclass(frozen=True, slots=True, kw_only=True)
class Binary(Elementwise):
    """`ifm2` is broadcast along its axes of length 1. A `scalar` stands in for its memory."""

    mode: BinaryMode
    ifm2: FeatureMap
    reversed_operands: bool = False
    scalar: int | None = None
    operand_scales: OperandScales | None = None
    ifm2_start: int | None = None  # SHRAM bank
    unit_broadcast: int = 0  # broadcast bits that are set although the OFM has length 1 there too

    @property
    def is_scaled(self) -> bool:
        return self.mode in (BinaryMode.MUL, BinaryMode.ADD, BinaryMode.SUB)


class HostTensor(NamedTuple):
    """A tensor of the file's plan, which the CPU or the application reads or writes in the arena."""

    number: int
    offset: int
    size_bytes: int
    role: Role = Role.MOVABLE
    allocation: Buffer | None = None  # in layer form, where it lies instead of the arena


@dataclass(frozen=True, slots=True, kw_only=True)
class HostStep(_WithAccesses):
    """What happens in the arena between command streams. Only a joined program has these; see `joining.py`."""

    reads: tuple[HostTensor, ...] = ()
    writes: tuple[HostTensor, ...] = ()
    arena: Buffer | None = None
    starts: str = ""  # the name of the command stream that follows


Operation = Copy | Kernel | HostStep


def kind_name(operation: Operation) -> str:
    """A word for messages and tables, such as `depthwise` or `pooling AVG`."""
    name = type(operation).__name__.lower().replace("matrix", "matrix ").replace("indexed", "indexed ")
    return f"{name} {operation.mode.name}" if isinstance(operation, Pooling | Unary | Binary | Resize) else name


def sums_channels(kernel: Kernel) -> bool:
    """Whether each output channel depends on all input channels."""
    return isinstance(kernel, (Convolution, MatrixProduct)) or (
        isinstance(kernel, Pooling) and kernel.mode is PoolingMode.SUM
    )


def accumulator_of(kernel: Kernel) -> Accumulator | None:
    setup = kernel.engine or kernel.shram
    return setup.accumulator if setup else None


def is_padded_average(kernel: Kernel) -> bool:
    """Padding changes how an average divides, even for elements far from the edge."""
    return isinstance(kernel, Pooling) and kernel.mode is PoolingMode.AVG and any(kernel.padding)


def only_copies(kernel: Kernel) -> bool:
    """Whether each element of the output is that of the input, bit for bit."""
    if not isinstance(kernel, Pooling) or kernel.mode not in _COPYING_MODES:
        return False
    return (kernel.window, kernel.padding) == (_POINT, _UNPADDED) and _keeps_values(kernel)


def is_plain_maximum(kernel: Kernel) -> bool:
    """Whether each element of the output is the largest under its window, or the larger of two, bit for bit."""
    if isinstance(kernel, Binary) and kernel.mode is BinaryMode.MAX:
        forms = {(each.shape, each.dtype, each.zero_point) for each in (kernel.ifm, kernel.ifm2, kernel.ofm)}
        is_scaled = any(each and each[:3] != (1, 0, 0) for each in (kernel.ifm_scale, kernel.ifm2_scale))
        has_scalar = (kernel.scalar, kernel.ifm_scalar) != (None, None)
        return len(forms) == 1 and not is_scaled and not has_scalar and _keeps_values(kernel)
    return isinstance(kernel, Pooling) and kernel.mode is PoolingMode.MAX and _keeps_values(kernel)


def adds_plainly(kernel: Kernel) -> bool:
    """Whether each element of the output is the plain sum of two of int32, so that adding 0 changes nothing."""
    if not isinstance(kernel, Binary) or kernel.mode is not BinaryMode.ADD or kernel.chain:
        return False
    if (kernel.scalar, kernel.ifm_scalar) != (None, None) or kernel.routing != Routing(
        is_clamped=int(not kernel.engine)
    ):
        return False
    is_scaled = any(each and each[:2] != (1, 0) for each in (kernel.ifm_scale, kernel.ifm2_scale, kernel.ofm_scale))
    return (
        {(each.dtype, each.zero_point) for each in (kernel.ifm, kernel.ifm2, kernel.ofm)} == {("int32", 0)}
        and (kernel.activation.function, kernel.clip_range) == (Function.CLIP, ClipRange.OFM)
        and kernel.operand_scales in (None, (ScaledOperand.BOTH, 1, 0, 1))
        and not is_scaled
    )


def _keeps_values(kernel: Pooling | Binary) -> bool:
    if kernel.upscale or (isinstance(kernel, Pooling) and kernel.scales):
        return False
    if kernel.routing != DIRECT or (kernel.engine and (kernel.engine.start or not kernel.engine.has_output)):
        return False
    (multiplier, shift), (low, high) = kernel.ofm_scale or (1, 0), FULL_CLAMP[kernel.ofm.dtype]
    rounds_to_one = kernel.ofm_scale == _VELAS_ONE and kernel.rounding in (Rounding.TFL, Rounding.NATURAL)
    return (
        (multiplier == 1 << shift or rounds_to_one)
        and kernel.clip_range is ClipRange.OFM
        and (kernel.ifm.dtype, kernel.ifm.zero_point) == (kernel.ofm.dtype, kernel.ofm.zero_point)
        and kernel.ofm.element_bytes < 4
        and kernel.activation.function is Function.CLIP
        and kernel.activation.low <= low
        and high <= kernel.activation.high
    )


def needed_ifm_shape(kernel: Kernel) -> tuple[int, int, int]:
    """No register holds the IFM's height or width: they follow from the OFM's."""
    if not isinstance(kernel, WindowKernel):
        return kernel.ifm.shape if kernel.engine else kernel.ofm.shape
    height, width = window_input_size(kernel.ofm, kernel.window, kernel.padding, kernel.upscale)
    return height, width, kernel.ifm.depth if sums_channels(kernel) else kernel.ofm.depth


def window_input_size(ofm: FeatureMap, window: Window, padding: Padding, upscale: Upscale) -> tuple[int, int]:
    height = (ofm.height - 1) * window.stride_y + window.dilated_height - padding.top - padding.bottom
    width = (ofm.width - 1) * window.stride_x + window.dilated_width - padding.left - padding.right
    return ((height + 1) // 2, (width + 1) // 2) if upscale else (height, width)

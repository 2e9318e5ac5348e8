"""Random valid operations of every kind."""

from hypothesis import strategies as st

from npu_encode.npu import operations as ops
from npu_encode.npu.memory import TABLES, Address, Span
from tests.support.programs import ARENA, POOL

_scales = st.builds(ops.Scale, st.integers(0, 2**32 - 1), st.integers(0, 63))
_offsets = st.integers(0, 40).map(lambda n: 8192 + 256 * n)


# The last code of each kind that Ethos-U55 has.
_LAST = {ops.Function: 16, ops.Rounding: 2, ops.Accumulator: 2, ops.PoolingMode: 2, ops.UnaryMode: 7, ops.BinaryMode: 9}


def _any(codes):
    last = _LAST.get(codes) if isinstance(codes, type) else None
    return st.sampled_from([code for code in codes if last is None or code <= last])


@st.composite
def _feature_map(draw, shape, dtypes=("int8", "uint8", "int16", "int32")):
    dtype, layout = draw(_any(dtypes)), draw(_any(ops.Layout))
    (height, width, depth), size = shape, ops.ELEMENT_BYTES[dtype]
    if layout is ops.Layout.NHWC:
        strides = draw(_any([1, -1])) * width * depth * size, draw(_any([1, -1])) * depth * size, size
    else:
        strides = width * 32 * size, 16 * size, width * 16 * size
    splits = draw(st.integers(1, height)), draw(st.integers(1, height)), draw(st.integers(1, width))
    tiles = tuple(Address(ARENA, draw(_offsets)) for _ in range(4))
    return ops.FeatureMap(dtype, *shape, *splits, layout, *strides, draw(st.integers(0, 127)), 1.0, tiles)


@st.composite
def _kernel(draw, accelerator):
    shape = draw(st.tuples(st.integers(1, 3), st.integers(1, 3), st.integers(1, 20)))
    function = draw(_any(ops.Function))
    fields = {
        "ofm": draw(_feature_map(shape)),
        "activation": ops.Activation(function, *sorted(draw(st.tuples(st.integers(-2, 2), st.integers(-2, 2))))),
        "rounding": draw(_any(ops.Rounding)),
        "ifm_rounding": draw(_any(ops.Rounding)),
        "clip_range": draw(_any(ops.ClipRange)),
        "block": ops.Block(draw(st.integers(1, 32)), draw(st.integers(1, 64)), 8 * draw(st.integers(1, 16))),
        "shram": ops.Shram(draw(st.integers(2, 16)), draw(st.integers(2, 16)), draw(_any(ops.Accumulator))),
        "block_dependency": 0 if accelerator.kernels_destroy_tables else draw(st.integers(0, 3)),
    }
    if function is ops.Function.LUT and fields["ofm"].element_bytes == 1:
        fields["table_slot"] = draw(st.integers(0, 7))
    kind = draw(_any([ops.Convolution, ops.Depthwise, ops.Pooling, ops.Unary, ops.Binary]))
    if kind is ops.Unary:
        return kind(ifm=draw(_feature_map(shape)), mode=draw(_any(ops.UnaryMode)), ofm_scale=draw(_scales), **fields)
    if kind is ops.Binary:
        mode = draw(_any(ops.BinaryMode))
        if mode in (ops.BinaryMode.ADD, ops.BinaryMode.SUB):
            fields["operand_scales"] = ops.OperandScales(
                draw(_any(ops.ScaledOperand)), *draw(_scales), draw(st.integers(0, 65535))
            )
        ifm2 = draw(_feature_map(tuple(draw(_any([1, size])) for size in shape)))
        if draw(st.booleans()):
            fields["scalar"] = draw(st.integers(-128, 127))
            ifm2 = ops.FeatureMap("int8", 1, 1, 1, 1, 1, 1, ops.Layout.NHWC, 0, 0, 0, 3, 1.0, (None,) * 4)
        fields |= {"reversed_operands": draw(st.booleans()), "ofm_scale": draw(_scales), "ifm2_start": 4}
        return kind(ifm=draw(_feature_map(shape)), ifm2=ifm2, mode=mode, **fields)
    window = ops.Window(*(draw(st.integers(1, most)) for most in (2, 2, 3, 3, 2, 2)))
    padding = ops.Padding(top=draw(st.integers(0, window.height - 1)), right=draw(st.integers(0, window.width - 1)))
    upscale = draw(_any(ops.Upscale))
    ifm = draw(
        _feature_map((*ops.window_input_size(fields["ofm"], window, padding, upscale), shape[2]), ("int8", "int16"))
    )
    fields |= {
        "ifm": ifm,
        "window": window,
        "padding": padding,
        "upscale": upscale,
        "traversal": draw(_any(ops.Traversal)),
    }
    if kind is ops.Pooling:
        return kind(mode=draw(_any(ops.PoolingMode)), ofm_scale=draw(_scales), **fields)
    for name, buffer in (("weights", ARENA), ("scales", POOL)):
        fields[name] = tuple(Span(buffer, 16 * draw(st.integers(0, 200)), 64) for _ in range(accelerator.cores))
    return kind(**fields)


@st.composite
def _copy(draw, accelerator):
    source = draw(_any([Address(POOL, 64), Address(ARENA, draw(_offsets))]))
    if draw(st.booleans()):
        return ops.Copy(source=source, length=256, destination=Address(TABLES, 256 * draw(st.integers(0, 7))))
    repeats = {"rows": ops.Repeat(2, 80), "planes": ops.Repeat(3, 400)}.items()
    strided = dict(list(repeats)[: draw(st.integers(0, 2 * accelerator.can_have_cache))])
    return ops.Copy(source=source, length=64, destination=Address(ARENA, draw(_offsets)), **strided)


def operation_lists(accelerator):
    return st.lists(_kernel(accelerator) | _copy(accelerator), max_size=8)

"""Ethos-U55 and Ethos-U65, which share their registers."""

from npu_encode.npu.family import Family
from npu_encode.npu.u55 import blocks, checks, commands, decoding, encoding, idle_registers, weights
from npu_encode.npu.weight_order import RecordLayout

FAMILY = Family(
    registers=commands.COMMANDS.registers,
    address_registers=commands.FIRST_BASES,
    kernels_in_flight=2,
    architecture_word=0x1006_6001,
    read_commands=commands.COMMANDS.read,
    command_words=commands.COMMANDS.words,
    decoder=decoding.Decoder,
    encode_operation=encoding.encode_operation,
    check_operation=checks.check_operation,
    reuse_idle_registers=idle_registers.reuse_idle_registers,
    weight_orders=weights.weight_orders,
    weight_shares=lambda kernel, accelerator: accelerator.stream_channels(kernel.ofm.depth),
    record_layout=lambda _kernel, _accelerator: RecordLayout(),
    input_slice_depth=weights.input_slice_depth,
    micro_block=blocks.micro_block,
    block_range=blocks.block_range,
    blocks_fit=blocks.blocks_fit,
    with_block=blocks.with_block,
    with_defaults=blocks.with_defaults,
    least_block_gain=0.01,
)

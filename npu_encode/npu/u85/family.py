"""Ethos-U85."""

from npu_encode.npu.family import Family
from npu_encode.npu.u85 import blocks, checks, commands, decoding, encoding, faults, weights

FAMILY = Family(
    registers=commands.COMMANDS.registers,
    address_registers={},
    kernels_in_flight=2,
    architecture_word=0x2000_7000,
    read_commands=commands.COMMANDS.read,
    command_words=commands.COMMANDS.words,
    decoder=decoding.Decoder,
    encode_operation=encoding.encode_operation,
    check_operation=checks.check_operation,
    reuse_idle_registers=lambda program: program,  # no other compiler shows what its idle registers may hold
    weight_orders=weights.weight_orders,
    weight_shares=weights.weight_shares,
    record_layout=weights.record_layout,
    input_slice_depth=weights.input_slice_depth,
    micro_block=weights.micro_block,
    block_range=blocks.block_range,
    blocks_fit=blocks.blocks_fit,
    with_block=blocks.with_block,
    with_defaults=blocks.with_defaults,
    least_block_gain=0.05,  # its cycle model is the weakest, most of all for depthwise layers
    input_block_depth=weights.input_block_depth,
    fault_of=faults.fault_of,
    without_fault=faults.without_fault,
    chain_registers=commands.CHAIN_REGISTERS,
)

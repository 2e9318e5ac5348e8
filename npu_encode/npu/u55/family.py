"""Ethos-U55 and Ethos-U65, which share their registers."""

from npu_encode.npu.family import Family
from npu_encode.npu.u55 import block_dependency, checks, commands, decoding, encoding, idle_registers, weights

FAMILY = Family(
    registers=commands.REGISTERS,
    address_registers=commands.FIRST_BASES,
    kernels_in_flight=2,
    read_commands=commands.read_commands,
    command_words=commands.command_words,
    decoder=decoding.Decoder,
    encode_operation=encoding.encode_operation,
    check_operation=checks.check_operation,
    check_alignment=checks.check_alignment,
    is_covered=block_dependency.is_covered,
    block_dependency=block_dependency.block_dependency,
    reuse_idle_registers=idle_registers.reuse_idle_registers,
    weight_orders=weights.weight_orders,
)

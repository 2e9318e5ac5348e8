"""The habits of TVM 0.18's programs. The reader puts each call right as it reads it, and then the whole program."""

from collections.abc import Container
from dataclasses import replace

from npu_encode.npu.program import Program
from npu_encode.tir.tvm018.compiler import MARK, with_its_compilers_choices
from npu_encode.tir.tvm018.tables import with_named_tables
from npu_encode.tir.tvm018.unread import without_unread_operands

__all__ = ["as_it_was_meant", "without_unread_operands"]


def as_it_was_meant(program: Program, attributes: Container[str]) -> Program:
    program = replace(program, operations=tuple(with_named_tables(program.operations)))
    return with_its_compilers_choices(program) if MARK in attributes else program

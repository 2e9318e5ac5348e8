"""Enough of a Corstone board to boot the FVP's firmware: Unicorn is the CPU, and our simulator is the NPU."""

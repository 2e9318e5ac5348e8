"""An encoder that chooses slices, palettes and Rice parameters by their cost in bits.

A weight's *code* is its magnitude with the sign in bit 0. A *section* is the slices that share a palette. A
slice's *mode* is how it writes indices: Rice divisors 0 to 5, the same truncated, or fixed width.
"""

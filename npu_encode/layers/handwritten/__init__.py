"""Fills in what hand-written TIR leaves open."""

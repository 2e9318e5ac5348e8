"""Gives tensors their addresses."""

"""Chooses which layers run as cascades, and in how many stripes."""

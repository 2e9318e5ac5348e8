"""The simulator: the values that a model computes."""

"""Chooses weights that take fewer bytes and change a model's outputs least on real inputs."""

"""A model of the NPU's cycles and bus traffic."""

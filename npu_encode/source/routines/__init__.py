"""Kernels of our own in Vela's build, for layers that TFLite's operators cannot express as well."""

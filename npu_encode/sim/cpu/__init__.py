"""Quantised operators as LiteRT 1.2.0 and TFLite Micro compute them, where today's LiteRT differs.

Vela's lowering follows those, so with a newer LiteRT's kernels `verify` would raise false alarms.
"""

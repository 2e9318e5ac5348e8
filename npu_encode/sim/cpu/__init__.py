"""Quantised operators for which today's LiteRT gives other results than the NPU and TFLite Micro do."""

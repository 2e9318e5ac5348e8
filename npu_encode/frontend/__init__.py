"""Finds the quantised layers of a Relax graph or an ONNX file, and writes them as a TFLite model for Vela."""

"""From an ONNX file to a checked TFLite model."""

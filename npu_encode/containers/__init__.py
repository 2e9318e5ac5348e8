"""The files that hold command streams: `.tflite`, `.npz`, `.pte` and C arrays of them."""

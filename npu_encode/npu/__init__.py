"""The hardware: accelerators, typed operations, and command streams in both directions."""

"""Reads and edits a source model before Vela compiles it."""

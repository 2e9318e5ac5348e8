"""Rewrites of a source model before Vela compiles it."""

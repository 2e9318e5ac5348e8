"""Decides when constants are fetched, and where they wait. Plain functions over `Program`."""

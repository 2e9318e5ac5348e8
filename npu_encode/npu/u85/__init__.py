"""Ethos-U85."""

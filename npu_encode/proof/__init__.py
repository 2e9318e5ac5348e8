"""Proves that two compiled models compute the same, and that their streams have no races."""

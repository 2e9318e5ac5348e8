"""Pairs the parts of two files for `verify`. Each part is compared, or said not to be."""

"""Exact rewrites of layers. `table.py` lists them."""

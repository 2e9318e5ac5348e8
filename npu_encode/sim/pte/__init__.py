"""Runs the methods of ExecuTorch programs."""

"""Runs several layers stripe by stripe together, so that only a few rows of the tensors between them exist."""

"""`--calibration`: changes weights as little as it can, until a model fits its flash budget."""

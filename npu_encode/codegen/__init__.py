"""Generated C, and the Model Library Format archive."""

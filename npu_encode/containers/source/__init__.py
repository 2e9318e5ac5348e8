"""Models inside C and C++ source, as vendors ship them."""

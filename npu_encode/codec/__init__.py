"""Weight order, weight streams and scale records."""

"""Values, hazards and cycles of a command stream, and the equivalence of two."""

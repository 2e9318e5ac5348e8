"""A TOSA graph as a source for the check, with its own ways around faults."""

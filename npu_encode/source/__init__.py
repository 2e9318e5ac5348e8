"""Gets a build from Vela that computes what a source model does: the check, and the ways around faults."""

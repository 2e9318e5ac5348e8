"""Takes the schedule of an input apart, into whole layers."""

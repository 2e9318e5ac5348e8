"""Plans when each constant is copied from flash, and to where."""

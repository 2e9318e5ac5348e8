"""A regular package, since tosa-tools installs one of this name that would hide a mere folder."""

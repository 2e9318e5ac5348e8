"""The command lines: arguments, progress and exit codes."""

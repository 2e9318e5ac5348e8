"""The cycle model: how long a command stream takes, and what it moves over the buses."""

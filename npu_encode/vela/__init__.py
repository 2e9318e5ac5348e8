"""Vela: its compiler, its weight compressor and its block configurations. Nothing else imports `ethosu`."""

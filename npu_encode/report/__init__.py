"""Results, and how they read as text and JSON."""

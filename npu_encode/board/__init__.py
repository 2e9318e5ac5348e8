"""The kit that tests models on a user's own board, and what is read from its log."""

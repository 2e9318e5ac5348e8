"""The hardware family of Ethos-U55 and Ethos-U65."""

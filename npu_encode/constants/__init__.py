"""Finding, encoding, merging and packing constants: plain functions over `Program`."""

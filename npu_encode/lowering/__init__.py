"""Makes the choices that a program leaves open: scales, blocks and addresses. Plain functions over `Program`."""

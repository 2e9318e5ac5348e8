"""A network as whole layers with raw weights, and one allocation for each tensor. It chooses no address."""

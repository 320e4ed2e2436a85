"""Doublets and triplets that tracks start from."""

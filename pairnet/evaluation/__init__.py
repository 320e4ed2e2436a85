"""Comparing tracks with the truth."""

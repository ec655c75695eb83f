"""Exact inference on a world."""

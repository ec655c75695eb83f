"""A user's own torch module: how to copy it, and how to tell it from any other."""

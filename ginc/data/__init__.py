"""Worlds, their documents and prompts, and the files that hold them."""

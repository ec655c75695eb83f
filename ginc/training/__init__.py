"""The Lightning trainer."""

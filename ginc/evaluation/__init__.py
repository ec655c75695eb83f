"""Predictors, and the one scorer that they all go through."""

"""A world to plant predictors in. The predictors are those of `eval/verdicts`."""

from plants import Rule

import ginc

__all__ = ["Rule", "small_world"]


def small_world(**changes):
    """Every transition is positive, so `bayes` is exact on prompts too."""
    settings = {"vocab_size": 12, "n_entities": 2, "n_properties": 5, "n_concepts": 3, "seed": 3}
    return ginc.load_world({"world": settings | {"transition_floor": 0.3} | changes})

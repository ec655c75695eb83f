"""The rows of the table of planted predictors, each with the faults that it really has."""

from typing import NamedTuple

import numpy as np
from plants import (
    LastTokens,
    Rule,
    Tempered,
    Uniform,
    Unigram,
    Untrained,
    beyond_the_family,
    hedging,
    shrunk,
    smoothed,
)

import ginc
from ginc.reporting.verdicts import TESTS, overall

SPECIFIC = ("evidence", "retention", "prior")


class Case(NamedTuple):
    predictor: ginc.Predictor
    faults: tuple[str, ...] | None = ()
    """The specific tests that it should fail, or None if it should pass no test at all."""


def cases(world):
    wrong = shrunk(world, 0.13)
    beyond = beyond_the_family(wrong, world, 0.25, np.random.default_rng(0))
    skewed = np.r_[3.0, np.ones(world.n_concepts - 1)] / (world.n_concepts + 2)
    return {
        "exact Bayes": Case(Rule(world)),
        "chains smoothed 19%": Case(Rule(world, hmms=smoothed(world, 0.19))),
        "chains shrunk 20%": Case(Rule(world, hmms=shrunk(world, 0.2))),
        "chains shrunk 5%": Case(Rule(world, hmms=shrunk(world, 0.05))),
        "chains shrunk 60%": Case(Rule(world, hmms=shrunk(world, 0.6))),
        "one concept too many": Case(hedging(world, 0.25)),
        "world beyond the family": Case(Rule(world, hmms=beyond)),
        "noise on the logits": Case(Rule(world, noise=0.2)),
        "output to the power 0.8": Case(Tempered(world, [0.8])),
        "over- and underconfident in turn": Case(Tempered(world, [0.6, 1.6])),
        "slope 0.7": Case(Rule(world, slope=0.7), ("evidence",)),
        "slope 1.4": Case(Rule(world, slope=1.4), ("evidence",)),
        "slope 0": Case(Rule(world, slope=0), ("evidence",)),
        "retention 0.9 a token": Case(Rule(world, retention=0.9), ("retention",)),
        "last 3 tokens alone": Case(LastTokens(world, 3), ("retention",)),
        "last 8 tokens alone": Case(LastTokens(world, 8), ("retention",)),
        "first concept 3 times as likely": Case(Rule(world, prior=skewed), ("prior",)),
        "shrunk 13%, slope 0.7": Case(Rule(world, hmms=wrong, slope=0.7), ("evidence",)),
        "beyond, slope 0.7": Case(Rule(world, hmms=beyond, slope=0.7), ("evidence",)),
        "beyond, retention 0.9": Case(Rule(world, hmms=beyond, retention=0.9), ("retention",)),
        "beyond, that prior": Case(Rule(world, hmms=beyond, prior=skewed), ("prior",)),
        "shrunk 13%, slope and retention": Case(
            Rule(world, hmms=wrong, slope=0.7, retention=0.9), ("evidence", "retention")
        ),
        "beyond, all three": Case(Rule(world, skewed, 0.7, 0.9, hmms=beyond), SPECIFIC),
        "uniform": Case(Uniform(world), None),
        "unigram": Case(Unigram(world), None),
        "untrained network": Case(Untrained(world), None),
    }


def study(predictor, n_prompts, seed=0):
    """The predictor's own rows of the `bayes` study."""
    table = ginc.study("bayes", predictor, {"prompts.n_prompts": n_prompts, "prompts.seed": seed})
    return table[table["predictor"] == predictor.name]


def is_judged_rightly(case, rows):
    """Each fault fires its own specific test and no other, and a trivial predictor passes none."""
    if case.faults is None:
        return "within" not in set(rows["verdict"])
    return {test for test in SPECIFIC if overall(rows, test) == "outside"} == set(case.faults)


def verdicts(rows):
    return {test: overall(rows, test) for test in TESTS}

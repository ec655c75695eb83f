"""From values in blocks to rows of results, with an equivalence test for each stated margin."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from ginc.evaluation import metrics
from ginc.evaluation.predictor import Predictor

N_BLOCKS = 20
LEVEL = 0.05
"""The greatest chance that sampling error makes any verdict of a study wrong."""
MARGINS = {
    "evidence_slope": 0.1,
    "retention": 0.1,
    "prior_mass": 0.05,
    "kl_to_bayes": 0.02,
    "kl_after_switch": 0.02,
    "calibration_error": 0.02,
    "belief_drift": 0.05,
    "order_error": 0.02,
    "order_sensitivity": 0.02,
    "curve_error": 0.2,
    "bayesian_law_error": 0.02,
}
"""How far from the value of `bayes` a measure may lie, and still count as the same."""
SPECIFIC_TESTS = ("evidence_slope", "retention", "prior_mass")
"""Each of these names one fault. The others are omnibus tests, which any fault may fail."""
_STRICTER = {"order_sensitivity": "order_error", "bayesian_law_error": "curve_error"}
"""A predictor can match these two by coincidence, so each is `within` only if its twin is."""


class Key(NamedTuple):
    metric: str
    level: float | None = None
    variant: str | None = None


Values = dict[Key, float]


class Block(NamedTuple):
    """What was measured on one block of sequences."""

    model: Values
    """For the predictor."""
    exact: Values
    """For `bayes`."""


@dataclass
class Measured:
    """What was measured on all the blocks, and what limits the verdicts on it."""

    model: dict[Key, np.ndarray]
    """(block,), for the predictor"""
    exact: dict[Key, np.ndarray]
    """(block,), for `bayes`"""
    columns: dict[str, Any] = field(default_factory=dict)
    """To add to each of its rows."""
    withheld: dict[Key, str] = field(default_factory=dict)
    """What stands in place of a verdict: `not tested` or `not identifiable`."""
    margins: dict[Key, float] = field(default_factory=dict)
    """Where they are not those of `MARGINS`."""
    slack: dict[Key, float] = field(default_factory=dict)
    """An error of the method, which widens the interval beyond the sampling error."""
    excused: set[Key] = field(default_factory=set)
    """Tests that cannot be `outside`, because something else may account for their value."""

    @classmethod
    def collect(cls, blocks: Iterable[Block]) -> "Measured":
        listed = list(blocks)
        return cls(
            _by_key(block.model for block in listed), _by_key(block.exact for block in listed)
        )

    def add(self, metric: str, value: float, of_bayes: float | None = None) -> None:
        """A measure with one value for all the blocks, and so no interval."""
        self.model[Key(metric)] = np.array([value], dtype=float)
        if of_bayes is not None:
            self.exact[Key(metric)] = np.array([of_bayes], dtype=float)

    def take(self, other: "Measured", metrics: tuple[str, ...]) -> None:
        """Replace the predictor's values of some metrics, and their limits, by those of `other`."""

        def merged(own: dict[Key, Any], taken: dict[Key, Any]) -> dict[Key, Any]:
            kept = {key: value for key, value in own.items() if key.metric not in metrics}
            return kept | {key: value for key, value in taken.items() if key.metric in metrics}

        self.model = merged(self.model, other.model)
        self.withheld = merged(self.withheld, other.withheld)
        self.slack = merged(self.slack, other.slack)
        self.excused = set(merged(dict.fromkeys(self.excused), dict.fromkeys(other.excused)))

    def margin(self, key: Key) -> float:
        return self.margins.get(key, MARGINS[key.metric])

    @property
    def tests(self) -> list[Key]:
        return [key for key in self.model if key.metric in MARGINS]

    def obstacle(self, key: Key) -> str | None:
        """What stands in place of a test's verdict, if anything does."""
        return self.withheld.get(key, "not tested" if len(self.model[key]) < 2 else None)


def _by_key(blocks: Iterable[Values]) -> dict[Key, np.ndarray]:
    """Each measure's values, in the blocks that have it."""
    listed: dict[Key, list[float]] = defaultdict(list)
    for block in blocks:
        for key, value in block.items():
            listed[key].append(value)
    return {key: np.array(values) for key, values in listed.items()}


def judge(
    predictor: Predictor, parts: list[Measured], infers_concept: bool = True
) -> Iterator[dict[str, Any]]:
    """The rows of the study, for the predictor and for `bayes`.

    Args:
        predictor: the one that was measured.
        parts: the measures. Their tests hold all together.
        infers_concept: whether its outputs follow a belief about the concept at all. If they do
            not, it may fail a test and passes none: saying nothing is no way to be Bayesian.
    """
    n_tests = sum(part.obstacle(key) is None for part in parts for key in part.tests)
    for part in parts:
        for key, values in part.model.items():
            row = _row(predictor.name, key, values) | dict(predictor.details) | part.columns
            if key in part.exact:
                row["reference"] = part.exact[key].mean()
            if key.metric in MARGINS:
                row |= _test(part, key, n_tests) | {"margin": part.margin(key)}
                if row["verdict"] in ("within", "undecided") and not infers_concept:
                    row["verdict"] = "not identifiable"
            yield row
        if predictor.name != "bayes":
            yield from (_row("bayes", key, part.exact[key]) | part.columns for key in part.exact)


def _row(name: str, key: Key, values: np.ndarray) -> dict[str, Any]:
    return {"predictor": name, **key._asdict(), **metrics.estimates(values[:, None])[0]}


def _test(part: Measured, key: Key, n_tests: int) -> dict[str, Any]:
    """A verdict, with a t interval that holds together with the other tests' (Bonferroni)."""
    if obstacle := part.obstacle(key):
        if key.metric in SPECIFIC_TESTS:  # the blocks alone would give it a false precision
            return {"verdict": obstacle, "ci_low": np.nan, "ci_high": np.nan}
        return {"verdict": obstacle}

    differences, margin = part.model[key] - part.exact[key], part.margin(key)
    count, mean = len(differences), differences.mean()
    if np.isinf(mean):  # the predictor ruled out something that happens
        return {"verdict": "outside", "ci_low": mean, "ci_high": mean}
    standard_error = differences.std(ddof=1) / count**0.5
    half = stdtrit(count - 1, 1 - LEVEL / (2 * n_tests)) * standard_error + part.slack.get(key, 0)

    twin = _STRICTER.get(key.metric)
    is_confirmed = twin is None or _test(part, Key(twin), n_tests)["verdict"] == "within"
    if abs(mean) + half <= margin and is_confirmed:
        verdict = "within"
    elif abs(mean) - half > margin and key not in part.excused:
        verdict = "outside"
    else:
        verdict = "undecided"
    centre = part.exact[key].mean() + mean
    return {"verdict": verdict, "ci_low": centre - half, "ci_high": centre + half}

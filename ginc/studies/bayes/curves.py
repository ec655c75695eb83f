"""Laws for the probability of the right output against the number of examples.

They follow Arora, Jurafsky, Potts and Goodman, "Bayesian scaling laws for in-context learning"
(arXiv 2410.16531). Each has four parameters.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares
from scipy.special import expit

from ginc.evaluation import metrics

N_FITTED = 6
"""Laws are fitted up to this number of examples, and judged beyond it."""


class Law(NamedTuple):
    curve: Callable[..., np.ndarray]
    """From the numbers of examples and the parameters."""
    start: tuple[float, ...]
    bounds: tuple[tuple[float, ...], tuple[float, ...]]


def _bayesian(
    n: np.ndarray, wrong: float, right: float, log_odds: float, gain: float
) -> np.ndarray:
    """The output's probability under the true concept and under any other, by the posterior."""
    return wrong + (right - wrong) * expit(log_odds + gain * n)


def _power(n: np.ndarray, excess: float, limit: float, scale: float, power: float) -> np.ndarray:
    """The bounded form, which is finite with no examples."""
    return np.exp(-limit - excess * (1 + n / scale) ** -power)


def _logistic(n: np.ndarray, excess: float, limit: float, scale: float, power: float) -> np.ndarray:
    return np.exp(-limit - excess / (1 + (n / scale) ** power))


_DECAYING = ((0.2, 1, 1, 1), ((-10, 0, 0.01, 0.1), (10, 20, 100, 10)))
LAWS = {
    "bayesian": Law(_bayesian, (0.1, 0.5, 0, 1), ((0, 0, -10, 0), (1, 1, 10, 10))),
    "power": Law(_power, *_DECAYING),
    "logistic": Law(_logistic, *_DECAYING),
}


def held_out_errors(law: Law, curves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fit the mean of `curves` (block, number of examples) up to `N_FITTED`.

    Returns the fitted curve, and (block,) values whose mean is its root-mean-square error on the
    other numbers and whose spread is the jackknife's. One block alone is too noisy to fit.
    """
    counts = np.arange(curves.shape[1], dtype=float)
    seen = counts <= N_FITTED

    def fit(curve: np.ndarray, start: np.ndarray) -> tuple[np.ndarray, float]:
        found = least_squares(
            lambda each: law.curve(counts[seen], *each) - curve[seen],
            start,
            bounds=law.bounds,
            max_nfev=60,
        ).x
        return found, np.sqrt(np.square(law.curve(counts, *found) - curve)[~seen].mean())

    parameters, error = fit(curves.mean(axis=0), np.array(law.start, dtype=float))
    errors = np.array([fit(curve, parameters)[1] for curve in _leaving_one_out(curves)])
    return law.curve(counts, *parameters), _jackknife(error, errors)


def rises(curves: np.ndarray) -> bool:
    """Whether the mean of `curves` (block, number of examples) rises by more than its error."""
    _, least_rise, _ = metrics.summarise(_rise(curves))
    return bool(least_rise > 0)


def _rise(curves: np.ndarray) -> np.ndarray:
    """(..., number of examples) to (...): from no examples to the mean from `N_FITTED` on."""
    return curves[..., N_FITTED:].mean(axis=-1) - curves[..., 0]


def relative_errors(curves: np.ndarray, exact: np.ndarray) -> np.ndarray:
    """The mean absolute gap between two mean curves, as a share of the rise of the `exact` one.

    Both are (block, number of examples). Returns (block,) values, as `held_out_errors` does.
    """

    def error(curve: np.ndarray, exact_curve: np.ndarray) -> np.ndarray:
        gap = np.abs(curve - exact_curve).mean(axis=-1)
        return gap / np.maximum(np.abs(_rise(exact_curve)), 1e-12)

    without_one = error(_leaving_one_out(curves), _leaving_one_out(exact))
    return _jackknife(error(curves.mean(axis=0), exact.mean(axis=0)), without_one)


def _leaving_one_out(curves: np.ndarray) -> np.ndarray:
    return (curves.sum(axis=0) - curves) / (len(curves) - 1)


def _jackknife(estimate: np.ndarray | float, without_one: np.ndarray) -> np.ndarray:
    """Values (block,) with the mean `estimate`, whose standard error is the jackknife's."""
    return estimate + (len(without_one) - 1) * (without_one.mean() - without_one)

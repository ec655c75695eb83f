"""Scores of single predictions, and their means over prompts with 95% intervals."""

import numpy as np
from scipy.special import entr, ndtri, stdtrit

_UPPER_QUANTILE = 0.975


def cross_entropy(log_truth: np.ndarray, log_guess: np.ndarray) -> np.ndarray:
    """(..., token) to (...), in nats. The guess may have special tokens after the truth's."""
    truth = np.exp(log_truth)
    return -(truth * np.where(truth > 0, log_guess[..., : truth.shape[-1]], 0)).sum(axis=-1)


def divergence(log_truth: np.ndarray, log_guess: np.ndarray) -> np.ndarray:
    """KL(truth || guess), as `cross_entropy`."""
    truth = np.exp(log_truth)
    with np.errstate(invalid="ignore"):
        gaps = np.where(truth > 0, log_truth - log_guess[..., : truth.shape[-1]], 0)
    return np.maximum((truth * gaps).sum(axis=-1), 0)


def regret(log_truth: np.ndarray, labels: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """p(label) - p(answer), of a truth (..., token) and ids (...). A special token has p = 0."""
    tokens, truth = np.arange(log_truth.shape[-1]), np.exp(log_truth)
    of_label, of_answer = (
        truth.sum(axis=-1, where=tokens == ids[..., None]) for ids in (labels, answers)
    )
    return np.maximum(of_label - of_answer, 0)  # tied probabilities may differ by their rounding


def concentration(posterior: np.ndarray, concepts: np.ndarray | None) -> dict[str, np.ndarray]:
    """Metrics (sequence, position) of (sequence, position, concept), given any true concepts."""
    entropy = {"posterior_entropy": entr(posterior).sum(axis=-1)}
    if concepts is None:
        return entropy
    return {"true_concept_mass": posterior[np.arange(len(concepts)), :, concepts]} | entropy


def summarise(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean over axis 0 and its interval: Wilson's for booleans, Student's for numbers.

    The interval is NaN where there is none: for one number, or for an infinite mean.
    """
    count, mean = len(values), values.mean(axis=0)
    if values.dtype == bool:
        pseudo = ndtri(_UPPER_QUANTILE) ** 2 / count
        centre = (mean + pseudo / 2) / (1 + pseudo)
        half = np.sqrt(pseudo * (mean * (1 - mean) + pseudo / 4)) / (1 + pseudo)
        return mean, np.clip(centre - half, 0, mean), np.clip(centre + half, mean, 1)
    with np.errstate(invalid="ignore"):
        variance = np.square(values - mean).sum(axis=0) / (count - 1)
        half = stdtrit(count - 1, _UPPER_QUANTILE) * np.sqrt(variance / count)
        return mean, mean - half, mean + half


def estimates(values: np.ndarray) -> list[dict[str, float]]:
    """For each column of (sample, column), what `summarise` gives, as cells of a row of results."""
    return [
        {"value": mean, "ci_low": low, "ci_high": high, "n": len(values)}
        for mean, low, high in zip(*summarise(values), strict=True)
    ]

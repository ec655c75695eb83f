"""What a filter reports, and Bayes' rule over several such reports."""

from functools import reduce
from typing import NamedTuple

import numpy as np


class Beliefs(NamedTuple):
    """What is known after reading the token at each position asked for.

    Where the tokens so far have probability 0, `possible` is False and the distributions are NaN.
    The same holds at a position that a shorter sequence does not have.
    """

    log_likelihood: np.ndarray
    """(sequence,): log p(all its tokens), or -inf"""
    possible: np.ndarray
    """(sequence, position): whether p(tokens so far) > 0"""
    concept_posterior: np.ndarray | None
    """(sequence, position, concept): p(concept | tokens so far)"""
    next_token: np.ndarray | None
    """(sequence, position, token): p(next token | tokens so far)"""
    log_evidence: np.ndarray | None = None
    """(sequence, position): log p(tokens so far)"""

    def log_next_token(self) -> np.ndarray:
        assert self.next_token is not None, "next_token was not asked for"
        with np.errstate(divide="ignore"):
            return np.log(self.next_token)

    def grouped(self, n_concepts: int) -> "Beliefs":
        """With the posterior summed over each concept's components, which lie side by side."""
        if self.concept_posterior is None:
            return self
        *shape, size = self.concept_posterior.shape
        by_concept = self.concept_posterior.reshape(*shape, n_concepts, size // n_concepts)
        return self._replace(concept_posterior=by_concept.sum(axis=-1))


def blend(parts: list[Beliefs]) -> Beliefs:
    """Of a mixture of these, whose `log_evidence` includes their weights in it.

    The likelihood is that up to the last position reported.
    """
    evidences = np.array([part.log_evidence for part in parts])
    total = np.logaddexp.reduce(evidences)
    with np.errstate(invalid="ignore"):
        weights = np.exp(evidences - total)[..., None]  # NaN where all are impossible

    def mean(name: str) -> np.ndarray | None:
        if getattr(parts[0], name) is None:
            return None
        laws = (np.nan_to_num(getattr(part, name)) for part in parts)
        return reduce(np.add, map(np.multiply, weights, laws))

    return Beliefs(
        total[:, -1], total > -np.inf, mean("concept_posterior"), mean("next_token"), total
    )

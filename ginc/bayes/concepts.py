"""What each concept alone would predict, and what the mixture believes of the hidden state."""

import math
from dataclasses import replace

import numpy as np

from ginc import checks
from ginc.hmm.filter import Filter
from ginc.hmm.mixture import Mixture

RULED_OUT = 1e-8
"""The emission noise with which a concept reads on after tokens that it rules out."""


class ConceptFilters:
    def __init__(self, mixture: Mixture, emission_noise: float = 0.0) -> None:
        self.mixture = mixture
        parts = map(mixture.component, range(len(mixture.prior)))
        self._filters = [(Filter(part, emission_noise), Filter(part, RULED_OUT)) for part in parts]

    def next_token(self, tokens: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """(sequence, position wanted, concept, token): p(next token | tokens so far, concept)."""
        shape = (len(tokens), len(positions), len(self._filters), self.mixture.vocab_size)
        checks.fits_in_memory(
            "each concept's predictions", 24 * math.prod(shape), "lower n_prompts"
        )
        result = np.empty(shape)
        for concept, (exact, noisy) in enumerate(self._filters):
            own = result[:, :, concept]
            _, possible, _, own[:], _ = exact(tokens, positions, next_token=True)
            rows = ~possible.all(axis=1)
            if rows.any():
                rescued = noisy(tokens[rows], positions, next_token=True).next_token
                assert rescued is not None
                own[rows] = np.where(possible[rows, :, None], own[rows], rescued)
        return result


def state_beliefs(
    mixture: Mixture, tokens: np.ndarray, positions: np.ndarray, emission_noise: float = 0.0
) -> np.ndarray:
    """(sequence, position wanted, state): p(next state | tokens so far), over all concepts."""
    tagged = Filter(replace(mixture, tags=np.arange(mixture.start.shape[1])), emission_noise)
    beliefs = tagged(tokens, positions, concept_posterior=True).concept_posterior
    assert beliefs is not None
    return beliefs

"""Learners that hold their own copy of the world, and update their belief by their own rule.

    log weight(concept) = log prior(concept) + slope * sum over tokens of retention^age * evidence

Bayes' rule has slope 1 and retention 1. The evidence of a token is its log-probability under the
learner's own version of the concept. This is the filter of `ginc.hmm` in a form that torch can
differentiate. Windows are the last axis of every tensor, so that each operation runs along them.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

_BELIEFS_AT_ONCE = 2**17
_LEAST_LOG_WEIGHT = -30.0  # smaller weights lead to denormal numbers, which are slow


class Learner(NamedTuple):
    prior: Tensor
    """(concept,)"""
    start: Tensor
    """(concept, state), where a state is an (outer, inner) pair as in `Mixture`"""
    outer_transitions: Tensor
    """(outer, next outer)"""
    inner_transitions: Tensor
    """(concept, inner, next inner)"""
    emissions: Tensor
    """(concept, state, token), or (1, state, token) if all concepts share them"""
    noise: Tensor
    """The share of tokens that it takes to be uniform, whatever the state."""
    slope: Tensor
    """The power to which it raises a likelihood."""
    retention: Tensor
    """The weight of a token's evidence, relative to that of the token after it."""
    sharpness: Tensor
    """The power to which it raises the probabilities that it gives out."""
    background: Tensor
    """The share of what it gives out that is uniform. Either blur could pass for a low slope."""

    @property
    def windows_at_once(self) -> int:
        """So many that a step of the filter stays in the cache."""
        return max(16, _BELIEFS_AT_ONCE // self.start.numel())

    def filter(self, tokens: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Run the forward algorithm of each concept on tokens (position, window).

        Yields:
            For each position, p(its token | those before, concept) as (concept, 1, window), and
            p(next state | tokens so far, concept) as (concept, state, window).
        """
        n_concepts, n_states = self.start.shape
        n_outer, n_windows = len(self.outer_transitions), tokens.shape[1]
        inner_step, outer_step = self.inner_transitions.mT[:, None], self.outer_transitions.T
        belief = self.start[..., None]
        for token in tokens:
            joint = belief * self._blend(self.emissions.index_select(2, token), self.noise)
            likelihood = joint.sum(dim=1, keepdim=True)
            # Each chain moves along its own axis of (concept, outer, inner, window).
            belief = inner_step @ (joint / likelihood).view(n_concepts, n_outer, -1, n_windows)
            belief = outer_step @ belief.view(n_concepts, n_outer, -1)
            belief = belief.view(n_concepts, n_states, n_windows)
            yield likelihood, belief

    def read(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """Weigh the concepts by its rule, and mix their predictions.

        Args:
            tokens: (position, window)

        Returns:
            After each token, the log-probabilities of the next one (position, token, window), and
            the weights on the concepts (position, concept, window).
        """
        evidence, log_prior = torch.zeros(()), self.prior.log()[:, None, None]
        next_states, all_weights = [], []
        for likelihood, belief in self.filter(tokens):
            evidence = self.retention * evidence + likelihood.log()
            log_weights = (log_prior + self.slope * evidence).log_softmax(dim=0)
            weights = log_weights.clamp(min=_LEAST_LOG_WEIGHT).exp()
            # Concepts that share their emissions are summed first, which saves most of the work.
            next_state = (weights * belief).sum_to_size(len(self.emissions), *belief.shape[1:])
            next_states.append(next_state.flatten(0, 1))
            all_weights.append(weights[:, 0])
        next_token = self.emissions.flatten(0, 1).T @ torch.stack(next_states)
        blurred = self._blend(self._blend(next_token, self.noise), self.background)
        return (self.sharpness * blurred.log()).log_softmax(dim=1), torch.stack(all_weights)

    def _blend(self, probabilities: Tensor, uniform_share: Tensor) -> Tensor:
        return (1 - uniform_share) * probabilities + uniform_share / self.emissions.shape[-1]

    def with_bayes_rule(self) -> "Learner":
        return self._replace(slope=torch.ones(()), retention=torch.ones(()))

    def without_evidence(self) -> "Learner":
        """Its weights stay at the prior."""
        return self._replace(slope=torch.zeros(()))

    def unblur(self, outputs: np.ndarray) -> np.ndarray:
        """Undo the sharpness and the background of probabilities (..., token)."""
        flattened = outputs ** (1 / self.sharpness.item())
        background = self.background.item() * flattened.mean(axis=-1, keepdims=True)
        clear = np.maximum(flattened - background, 0)
        total = outputs.sum(axis=-1, keepdims=True)  # below 1 if there are special tokens
        return total * clear / np.maximum(clear.sum(axis=-1, keepdims=True), 1e-300)

    def weights(self, tokens: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """(sequence, position wanted, concept), for tokens (sequence, position)."""
        weights = torch.cat([self.read(each)[1] for each in self._pieces(tokens, positions)], dim=2)
        return weights.permute(2, 0, 1).double().numpy()[:, positions]

    def next_token(self, tokens: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """(sequence, position wanted, concept, token): p(next token | tokens so far, concept)."""
        wanted, pieces = set(positions.tolist()), []
        for piece in self._pieces(tokens, positions):
            emitted = {
                position: self.emissions.mT @ belief
                for position, (_, belief) in enumerate(self.filter(piece))
                if position in wanted
            }
            pieces.append(torch.stack([emitted[position] for position in positions]))
        return (
            self._blend(torch.cat(pieces, dim=3), self.noise).permute(3, 0, 1, 2).double().numpy()
        )

    def _pieces(self, tokens: np.ndarray, positions: np.ndarray) -> tuple[Tensor, ...]:
        """Tokens (sequence, position) as several (position, window), up to the last one wanted."""
        windows = torch.tensor(tokens.T[: positions.max() + 1], dtype=torch.int64).contiguous()
        return windows.split(self.windows_at_once, dim=1)

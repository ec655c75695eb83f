"""Predictors whose world and rule are known. They share no code with ginc's filters."""

from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax, softmax

import ginc


class Hmms(NamedTuple):
    """A dense HMM for each concept."""

    start: np.ndarray
    """(concept, state)"""
    transitions: np.ndarray
    """(concept, state, next state)"""
    emissions: np.ndarray
    """(concept, state, token)"""


def hmms_of(world, change=lambda laws: laws):
    """A world's HMMs, after `change` to each of its stacks of chains and its free emissions."""
    if not hasattr(world, "memory"):
        start, transitions, emissions = map(np.stack, zip(*world.concepts, strict=True))
        return Hmms(start, change(transitions), change(emissions))
    (entities,) = change(world.entity_transitions[None])
    chains = change(world.concepts.property_transitions)
    emissions = np.eye(world.vocab_size)[world.memory.ravel()]
    return Hmms(
        world.concepts.start.reshape(len(chains), -1),
        np.stack([np.kron(entities, chain) for chain in chains]),
        np.stack([emissions] * len(chains)),
    )


def smoothed(world, share):
    """Each chain is mixed with the uniform one."""
    return hmms_of(world, lambda laws: (1 - share) * laws + share / laws.shape[-1])


def shrunk(world, share):
    """Each concept's chain is mixed with the mean over concepts."""
    return hmms_of(world, lambda laws: (1 - share) * laws + share * laws.mean(axis=0))


def jitter(laws, size, random):
    """Multiply each probability by its own log-normal error."""
    laws = laws * np.exp(random.normal(0, size, laws.shape))
    return laws / laws.sum(axis=-1, keepdims=True)


def coupled(hmms, world, size, random):
    """Errors that only a learner with coupled chains can express.

    In a GINC world the entity and the property stop moving independently. In a mixture of HMMs each
    step also depends on the token just emitted.
    """
    if not hasattr(world, "memory"):
        hmms = _remembering_last_token(hmms)
    return hmms._replace(transitions=jitter(hmms.transitions, size, random))


def beyond_the_family(hmms, world, size, random):
    """Errors that no learner can express: a step also depends on the token before the last."""
    if not hasattr(world, "memory"):
        hmms = _remembering_last_token(hmms)
    hmms = _remembering_a_parity(hmms)
    return hmms._replace(transitions=jitter(hmms.transitions, size, random))


def _remembering_a_parity(hmms):
    """The same laws, from states that also hold whether the token before their own was odd."""
    n_concepts, n_states, _ = hmms.emissions.shape
    parities = np.eye(2)[hmms.emissions.argmax(axis=2) % 2]  # each state emits one token
    steps = parities[..., None] * hmms.transitions[:, :, None]
    return Hmms(
        np.tile(hmms.start, 2) / 2,
        np.tile(steps.reshape(n_concepts, n_states, -1), (2, 1)),
        np.tile(hmms.emissions, (2, 1)),
    )


def _remembering_last_token(hmms):
    """The same laws of sequences, from HMMs whose states are (state, token) pairs."""
    n_concepts, n_states, n_tokens = hmms.emissions.shape
    start = hmms.start[..., None] * hmms.emissions
    transitions = hmms.transitions[..., None] * hmms.emissions[:, None]
    return Hmms(
        start.reshape(n_concepts, -1),
        transitions.reshape(n_concepts, n_states, -1).repeat(n_tokens, axis=1),
        np.tile(np.eye(n_tokens), (n_concepts, n_states, 1)),
    )


def hedging(world, share):
    """A Bayesian that gives `share` of its prior to one more concept, the mean of the true ones."""
    both = zip(hmms_of(world), shrunk(world, 1.0), strict=True)
    hmms = Hmms(*(np.concatenate([true, mean[:1]]) for true, mean in both))
    return Rule(world, np.r_[(1 - share) * world.prior, share], hmms=hmms)


def randomly_wrong(world, random, further=None):
    """Chains that are shrunk, smoothed and jittered by random amounts, then changed `further`."""
    shrinking, smoothing, size = random.uniform(0, [0.5, 0.2, 0.4])

    def change(laws):
        laws = (1 - shrinking) * laws + shrinking * laws.mean(axis=0)
        return jitter((1 - smoothing) * laws + smoothing / laws.shape[-1], size, random)

    hmms = hmms_of(world, change)
    hmms = hmms._replace(start=jitter(hmms.start, size, random))
    return further(hmms, world, random.uniform(0.1, 0.3), random) if further else hmms


class Rule(ginc.Predictor):
    """Inference in `hmms`, perhaps with another prior, a tempered likelihood or forgetting.

    `noise` is the size of errors in its logits, which depend on the last token.
    """

    name = "planted"

    def __init__(self, world, prior=None, slope=1.0, retention=1.0, noise=0.0, seed=0, hmms=None):
        self.world, self.hmms = world, hmms or hmms_of(world)
        self.prior = world.prior if prior is None else np.array(prior)
        self.slope, self.retention = slope, retention
        self.errors = np.random.default_rng(seed).normal(0, noise, (world.vocab_size,) * 2)

    def states(self, tokens, positions):
        """Posteriors (sequence, position, concept), and each concept's law of the next state."""
        belief, evidence = self.hmms.start[:, None], 0.0  # (concept, sequence, state)
        emitters = np.ascontiguousarray(self.hmms.emissions.mT) + 1e-100
        weights, beliefs = [], []
        for position, column in enumerate(tokens.T[: positions[-1] + 1]):
            belief = belief * emitters[:, column]
            chance = belief.sum(axis=2, keepdims=True)
            belief = belief / chance @ self.hmms.transitions
            evidence = self.retention * evidence + np.log(chance[..., 0].T)
            if position in positions:
                weights.append(softmax(np.log(self.prior) + self.slope * evidence, axis=1))
                beliefs.append(belief.transpose(1, 0, 2))
        return np.stack(weights, axis=1), np.stack(beliefs, axis=1)

    def predict(self, batch, positions):
        weights, beliefs = self.states(batch.tokens, positions)
        mixed = np.tensordot(weights[..., None] * beliefs, self.hmms.emissions)
        with np.errstate(divide="ignore"):
            return log_softmax(np.log(mixed) + self.errors[batch.tokens[:, positions]], axis=-1)


class LastTokens(Rule):
    """A Bayesian that reads only the last `memory` tokens."""

    def __init__(self, world, memory, **planted):
        super().__init__(world, **planted)
        self.memory = memory

    def states(self, tokens, positions):
        read = super().states
        recent = (tokens[:, max(0, at + 1 - self.memory) : at + 1] for at in positions)
        pieces = [read(each, [each.shape[1] - 1]) for each in recent]
        return tuple(np.concatenate(each, axis=1) for each in zip(*pieces, strict=True))


class Tempered(Rule):
    """Its outputs are raised to a power, which goes through `powers` from position to position."""

    def __init__(self, world, powers, **planted):
        super().__init__(world, **planted)
        self.powers = np.array(powers)

    def predict(self, batch, positions):
        powers = self.powers[positions % len(self.powers), None]
        return log_softmax(powers * super().predict(batch, positions), axis=-1)


class Uniform(ginc.Predictor):
    name = "planted"

    def __init__(self, world):
        self.world = world

    def predict(self, batch, positions):
        size = self.world.vocab_size
        return np.full((len(batch.tokens), len(positions), size), -np.log(size))


class Unigram(Uniform):
    """The frequency of each token so far."""

    def predict(self, batch, positions):
        size = self.world.vocab_size
        counts = np.eye(size)[batch.tokens].cumsum(axis=1)[:, positions] + 1 / size
        return np.log(counts / counts.sum(axis=-1, keepdims=True))


class Untrained(Uniform):
    """A recurrent network with random weights."""

    def predict(self, batch, positions):
        random, size, width = np.random.default_rng(0), self.world.vocab_size, 32
        embedding, head = random.normal(size=(2, size, width))
        recurrence = random.normal(0, 0.9 / width**0.5, (width, width))
        hidden = [np.zeros((len(batch.tokens), width))]
        for column in batch.tokens.T[: positions[-1] + 1]:
            hidden.append(np.tanh(embedding[column] + hidden[-1] @ recurrence))
        return log_softmax(np.stack(hidden[1:], axis=1)[:, positions] @ head.T / 10, axis=-1)

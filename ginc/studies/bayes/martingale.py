"""Does a predictor's belief drift as it reads its own samples? A Bayesian's does not, on average.

Beliefs may drift up in one situation and down in another. So sequences are grouped by the concept
that leads after a short prefix, and by whether it leads clearly. A pilot sample finds the direction
of each group's drift, and the blocks measure the drift in that direction. It is still 0 on average
for a Bayesian, which a mean of absolute values would not be.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from ginc.evaluation.nearest.learner import Learner
from ginc.evaluation.predictor import Batch
from ginc.hmm import keys
from ginc.studies.bayes.verdicts import N_BLOCKS, Block, Key, Measured
from ginc.studies.windows import Windows

_PREFIX, _CONTINUED = 2, 8
_PILOT_BLOCKS = 5


class Paths(NamedTuple):
    """How the belief in the leading concept went on, in sequences that the predictor continued."""

    leaders: np.ndarray
    """(sequence,)"""
    first_masses: np.ndarray
    """(sequence,): the leader's, after the prefix"""
    changes: np.ndarray
    """(sequence, position): in the leader's mass since the prefix"""
    identifiable_share: float


def measure(windows: Windows, basis: Learner, block_size: int, infers_concept: bool) -> Measured:
    """`belief_drift`, and the drift so far. It has no verdict if there is no belief to read."""
    n_steps = min(_CONTINUED, windows.length - _PREFIX)
    if n_steps < 1:
        return Measured({}, {})
    added = np.array([*range(0, n_steps, 2), n_steps])  # it is read out after so many own tokens
    pilot = _follow(windows, basis, added, _PILOT_BLOCKS * block_size, "pilot")
    clear_lead = np.median(pilot.first_masses)

    def groups(paths: Paths) -> tuple[np.ndarray, np.ndarray]:
        """Each sequence's index into an array (leading concept, whether it leads clearly)."""
        return paths.leaders, (paths.first_masses > clear_lead).astype(int)

    totals = np.zeros((windows.pretraining.n_concepts, 2))
    np.add.at(totals, groups(pilot), pilot.changes[:, -1])
    directions = np.where(totals < 0, -1, 1)

    def block(index: int) -> Block:
        paths = _follow(windows, basis, added, block_size, index)
        drifts = (directions[groups(paths)][:, None] * paths.changes).mean(axis=0)
        values = {Key("drift_so_far", n): drift for n, drift in zip(added, drifts, strict=True)}
        values[Key("belief_drift")] = drifts[-1]
        return Block(values, dict.fromkeys(values, 0.0))

    measured = Measured.collect(map(block, range(N_BLOCKS)))
    if pilot.identifiable_share < 0.5 or not infers_concept:
        measured.withheld[Key("belief_drift")] = "not identifiable"
    return measured


def _follow(
    windows: Windows, basis: Learner, added: np.ndarray, count: int, name: str | int
) -> Paths:
    model, n_tokens = windows.subject, windows.pretraining.vocab_size
    tokens = windows.draw(count, "drift", name).tokens[:, :_PREFIX]
    draws = keys.split(keys.stream("drift", windows.seed, name), count * added[-1])[0]
    for uniform in keys.uniform(draws).reshape(-1, count, 1):
        answer = windows.ask(model, tokens, np.array([tokens.shape[1] - 1]))[:, 0]
        cumulative = softmax(answer[:, :n_tokens], axis=1).cumsum(axis=1)
        tokens = np.c_[tokens, (cumulative <= uniform * cumulative[:, -1:]).sum(axis=1)]

    positions, sequences = _PREFIX - 1 + added, np.arange(count)
    answer = windows.ask(model, tokens, positions)
    reading = windows.read_out(model, Batch(tokens), positions, answer, basis)
    # The learner names the leader. If the read-out did, its errors would choose it and then fade,
    # which looks like drift.
    first = basis.weights(tokens, positions[:1])[:, 0]
    leaders = first.argmax(axis=1)
    masses = reading.unbiased_weights[sequences, :, leaders]
    return Paths(leaders, first.max(axis=1), masses - masses[:, :1], reading.is_identifiable.mean())

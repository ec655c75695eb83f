"""A predictor's posterior over concepts, read from its outputs alone.

The weights are those of the mixture of the concepts' predictions that is nearest to the predictor's
own, in KL. The concepts are its own where `fit_basis` can find them, and else the true ones. Where
one next token cannot tell them apart, the likeliest next tokens are each continued by one more.
Fitting the pairs jointly reweights each concept by its likelihood of the first token, as Bayes'
rule asks, and keeps the fit convex.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numba
import numpy as np

from ginc.bayes.concepts import ConceptFilters
from ginc.data.world import World
from ginc.evaluation import metrics
from ginc.evaluation.predictor import Batch, Predictor, ask
from ginc.hmm.threads import over_rows

if TYPE_CHECKING:
    from ginc.evaluation.nearest.learner import Learner

_MOST_CONCEPTS, _MOST_NUMBERS, _MOST_OPERATIONS = 50, 20_000, 5_000_000
LIMITS = (
    f"at most {_MOST_CONCEPTS} concepts, with concepts times tokens at most {_MOST_NUMBERS:,} "
    f"and concepts times states times (tokens plus states) at most {_MOST_OPERATIONS:,}"
)
_CONTINUATIONS = (0, 2, 4, 8, 16)
_LEAST_INFORMATION = 0.01  # so that moving the weights by 0.1 costs at least 5e-5 nats
_DAMPING, _LEAST_CHANCE = 0.003, 1e-4  # they bound the noise that the last step can add
_TOLERANCE, _MOST_ROUNDS = 1e-5, 2000  # nats from the best fit
_NUMBERS_AT_ONCE = 2**22


def can_read_out(world: World) -> bool:
    """Whether documents keep one listed concept, and the world is small enough to fit."""
    n_operations = world.n_concepts * world.n_states * (world.vocab_size + world.n_states)
    return (
        world.is_plain
        and world.n_concepts <= _MOST_CONCEPTS
        and world.n_concepts * world.vocab_size <= _MOST_NUMBERS
        and n_operations <= _MOST_OPERATIONS
    )


class Reading(NamedTuple):
    weights: np.ndarray
    """(sequence, position, concept): a distribution, for use one position at a time"""
    unbiased_weights: np.ndarray
    """(sequence, position, concept): for means. They sum to 1, and may be below 0 or above 1."""
    residual: np.ndarray
    """(sequence, position): the total variation between the predictor and the mixture"""
    is_identifiable: np.ndarray
    """(sequence, position): whether other weights would give other predictions"""

    def scores(self, concepts: np.ndarray) -> dict[str, np.ndarray]:
        """Metrics (sequence, position), given the (sequence,) true concepts."""
        return {
            "true_concept_mass": self.unbiased_weights[np.arange(len(concepts)), :, concepts],
            **metrics.concentration(self.weights, None),
            "read_out_residual": self.residual,
            "identifiable_share": self.is_identifiable,
        }


class ReadOut:
    """Takes the fewest continuations that identify the true `concepts` on `sample`."""

    def __init__(self, concepts: ConceptFilters, sample: np.ndarray, positions: np.ndarray) -> None:
        self._concepts, self._vocab_size = concepts, concepts.mixture.vocab_size
        spaced = np.unique(positions[np.linspace(0, len(positions) - 1, 4).astype(int)])

        def even_mixture(tokens: np.ndarray, at: np.ndarray) -> np.ndarray:
            return concepts.next_token(tokens, at).mean(axis=2)

        shares: dict[int, float] = {}
        for count in (count for count in _CONTINUATIONS if count <= self._vocab_size):
            tokens = sample[:24].astype(np.int64)
            first = even_mixture(tokens, spaced)
            exact, _ = self._outcomes(concepts, tokens, spaced, first, even_mixture, count)
            shares[count] = _is_identifiable(exact).mean()
            if shares[count] >= 0.9:
                break
        enough = min(0.9, max(shares.values()) - 0.05)
        self.n_continuations = min(count for count in shares if shares[count] >= enough)
        self.identifiable_share = shares[self.n_continuations]

    def __call__(
        self,
        predictor: Predictor,
        batch: Batch,
        positions: np.ndarray,
        answer: np.ndarray,
        basis: "Learner | None" = None,
    ) -> Reading:
        """Read a predictor's weights on the concepts.

        Args:
            predictor: is asked again only for continuations.
            batch: the sequences that it has read.
            positions: (position wanted,)
            answer: its log-probabilities there, (sequence, position wanted, token).
            basis: the learner whose concepts to weigh, or None for the true ones.
        """
        concepts = self._concepts if basis is None else basis
        n_concepts, n_tokens = len(self._concepts.mixture.prior), self._vocab_size

        def unblurred(log_probabilities: np.ndarray) -> np.ndarray:
            outputs = np.exp(log_probabilities[..., :n_tokens])
            return outputs if basis is None else basis.unblur(outputs)

        def predict(tokens: np.ndarray, at: np.ndarray) -> np.ndarray:
            return unblurred(ask(predictor, Batch(tokens, batch.example_length), at, n_tokens))

        has_room = positions[-1] + 2 <= (predictor.max_length or np.inf)
        count = self.n_continuations if has_room else 0
        size = len(positions) * n_concepts * (1 + count) * n_tokens
        at_once, pieces = max(1, _NUMBERS_AT_ONCE // size), []
        for first in range(0, len(answer), at_once):
            rows = slice(first, first + at_once)
            tokens = batch.tokens[rows]
            exact, said = self._outcomes(
                concepts, tokens, positions, unblurred(answer[rows]), predict, count
            )
            # The learner was fitted on documents, so there it may settle what one output leaves
            # open. On prompts it would flatter a predictor that only works on documents.
            start = None
            if basis is not None and batch.example_length is None:
                start = basis.weights(tokens, positions)
            pieces.append(_read(exact, said, start))
        return Reading(*map(np.concatenate, zip(*pieces, strict=True)))

    def _outcomes(
        self,
        concepts: "ConceptFilters | Learner",
        tokens: np.ndarray,
        positions: np.ndarray,
        first: np.ndarray,
        predict: Callable[[np.ndarray, np.ndarray], np.ndarray],
        count: int,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The chance of each outcome: (sequence, position, concept, outcome), and the predictor's.

        An outcome is a next token that is not continued, or a continued one and the token after it.
        """
        n_tokens, sequences = self._vocab_size, np.arange(len(tokens))
        exact_first = concepts.next_token(tokens, positions)
        exact = np.zeros((*exact_first.shape[:3], 1 + count, n_tokens))
        own = np.zeros((*first.shape[:2], 1 + count, n_tokens))
        exact[:, :, :, 0], own[:, :, 0] = exact_first, first
        for query, position in enumerate(positions if count else ()):
            ranked = np.argsort(-first[:, query], axis=1, kind="stable")
            for branch, token in enumerate(ranked.T[:count], start=1):
                chance = first[sequences, query, token]
                # An exact predictor cannot read a token that it rules out, so that one ends there.
                rows = sequences[chance > 0]
                if len(rows):
                    longer = np.c_[tokens[rows, : position + 1], token[rows]]
                    at = np.array([position + 1])
                    likelihood = exact_first[rows, query, :, token[rows], None]
                    exact[rows, query, :, branch] = (
                        likelihood * concepts.next_token(longer, at)[:, 0]
                    )
                    own[rows, query, branch] = chance[rows, None] * predict(longer, at)[:, 0]
                    exact[rows, query, :, 0, token[rows]] = own[rows, query, 0, token[rows]] = 0
        return exact.reshape(*exact.shape[:3], -1), own.reshape(*own.shape[:2], -1)


def _read(exact: np.ndarray, said: np.ndarray, start: np.ndarray | None) -> Reading:
    """Of the concepts' chances (..., concept, outcome), and the predictor's (..., outcome)."""
    weights, is_solved = best_weights(exact, said, start)
    mixed = (weights[..., None, :] @ exact)[..., 0, :]
    # What the mixture lacks is the total variation, special tokens included.
    residual = np.maximum(1 - np.minimum(mixed, said).sum(axis=-1), 0)

    # An error in the output can lower a weight of 1 and cannot raise it, so means of `weights` are
    # biased towards doubt. One step of least squares, which may leave the simplex, removes that:
    # step = (D D' + damping)^-1 D r, where D (concept, outcome) is each concept's chances less the
    # mean concept's, and r (outcome,) is what the mixture missed. Both are in Fisher's metric.
    scale = np.sqrt(exact.mean(axis=-2) + _LEAST_CHANCE)
    directions = (exact - exact.mean(axis=-2, keepdims=True)) / scale[..., None, :]
    information = directions @ directions.mT + _DAMPING * np.eye(weights.shape[-1])
    missed = (said - mixed * said.sum(axis=-1, keepdims=True)) / scale
    step = np.linalg.solve(information, directions @ missed[..., None])[..., 0]
    return Reading(weights, weights + step, residual, is_solved & _is_identifiable(exact))


def _is_identifiable(exact: np.ndarray) -> np.ndarray:
    """(..., concept, outcome) to (...): is the Fisher information at equal weights enough?"""
    mean = exact.mean(axis=-2, keepdims=True)
    scores = (exact - mean) / np.sqrt(np.maximum(mean, 1e-300))
    # Weights sum to 1, so the smallest eigenvalue, that of raising all alike, is 0 and no fault.
    others = np.linalg.eigvalsh(scores @ scores.mT)[..., 1:]
    return others.min(axis=-1, initial=np.inf) >= _LEAST_INFORMATION


def best_weights(
    exact: np.ndarray, own: np.ndarray, start: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Weights (..., concept) on `exact` (..., concept, outcome), to fit `own` (..., outcome).

    Also (...): whether the fit converged. It is slow just where the weights matter little.
    Where many weights fit equally well, it ends near `start`, or else near equal weights.
    """
    parts = np.ascontiguousarray(exact).reshape(-1, *exact.shape[-2:])
    # Mass on outcomes that no concept allows favours none, and is left to the residual.
    targets = own.reshape(len(parts), -1) * parts.any(axis=1)
    targets /= np.maximum(targets.sum(axis=1, keepdims=True), 1e-300)
    weights, is_solved = np.full(parts.shape[:2], 1 / parts.shape[1]), np.zeros(len(parts), bool)
    if start is not None:  # a weight near 0 would take too long to grow
        weights = 1e-6 * weights + (1 - 1e-6) * start.reshape(weights.shape)

    def work(rows: slice) -> None:
        _maximise(parts[rows], targets[rows], weights[rows], is_solved[rows])

    over_rows(work, len(parts), 10 * parts[0].size)
    return weights.reshape(exact.shape[:-1]), is_solved.reshape(exact.shape[:-2])


@numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
def _maximise(
    parts: np.ndarray, targets: np.ndarray, weights: np.ndarray, is_solved: np.ndarray
) -> None:
    """Expectation-maximisation, with momentum on the log weights until it overshoots.

    No other weights fit better by over `gains.max() - 1` nats.
    """
    n_concepts, n_outcomes = parts.shape[1:]
    ratios, gains, pace = np.empty(n_outcomes), np.empty(n_concepts), np.empty(n_concepts)
    for row in range(len(parts)):
        own, pace[:] = weights[row], 0.0
        for _ in range(_MOST_ROUNDS):
            ratios[:] = 1e-100  # this floor and the next keep out denormal numbers, which are slow
            for concept in range(n_concepts):
                weight = own[concept]
                for outcome in range(n_outcomes):
                    ratios[outcome] += weight * parts[row, concept, outcome]
            for outcome in range(n_outcomes):
                ratios[outcome] = targets[row, outcome] / ratios[outcome]
            uphill = 0.0
            for concept in range(n_concepts):
                gain = 0.0
                for outcome in range(n_outcomes):
                    gain += ratios[outcome] * parts[row, concept, outcome]
                gains[concept] = gain
                uphill += own[concept] * (gain - 1) * pace[concept]
            if gains.max() < 1 + _TOLERANCE:
                is_solved[row] = True
                break
            for concept in range(n_concepts):
                kept = 0.95 * pace[concept] if uphill > 0 else 0.0
                pace[concept] = min(max(kept + np.log(gains[concept]), -2.0), 2.0)
                own[concept] = max(own[concept] * np.exp(pace[concept]), 1e-30)
            own /= own.sum()

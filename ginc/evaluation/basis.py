"""The concepts against which a predictor's posterior is read: its own, as far as they can be found.

A predictor that has learned slightly wrong chains, and is sure of the concept, gives outputs that
look like a mixture of the true concepts. Read against those, it would seem to be in doubt.
"""

import hashlib
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from ginc.data.documents import DocumentSource
from ginc.data.hmm_world import HmmWorld
from ginc.data.world import World
from ginc.evaluation.predictor import Batch, Predictor, ask
from ginc.hmm import keys

if TYPE_CHECKING:  # scoring the exact predictors loads no torch
    from ginc.evaluation.nearest.family import Family
    from ginc.evaluation.nearest.learner import Learner

WINDOWS_PER_CONCEPT = 50
_FEWEST_WINDOWS, _USUAL_WINDOWS, _USUAL_LENGTH = 50, 250, 12
_N_ITERATIONS = 20


def family_around(world: World, n_offsets: int) -> "Family":
    """A GINC learner keeps the memory matrix. In any other world its emissions are free too."""
    from ginc.evaluation.nearest.family import Family

    return Family(world.document_law(n_offsets), has_free_emissions=isinstance(world, HmmWorld))


def shape_of_windows(
    predictor: Predictor, world: World, n_read: int, length: int = _USUAL_LENGTH
) -> tuple[int, int]:
    """(window, position) of what `fit_basis` shows. A rough read-out needs only a rough fit."""
    enough = max(_USUAL_WINDOWS, WINDOWS_PER_CONCEPT * world.n_concepts)
    longest = min(length, predictor.max_length or length, predictor.trained_length or length)
    return min(max(n_read, _FEWEST_WINDOWS), enough), longest


def fit_basis(
    predictor: Predictor, world: World, n_read: int, length: int = _USUAL_LENGTH
) -> "Learner | None":
    """Fit the nearest learner to what a predictor says on windows of documents.

    Args:
        predictor: whose concepts to find.
        world: the world as its corpus shows it.
        n_read: how many sequences will be read out.
        length: the tokens in a window, if the predictor can read so many.

    Returns:
        The learner, or None if the predictor cannot read documents or has no concepts of its own.
    """
    n_windows, length = shape_of_windows(predictor, world, n_read, length)
    source = DocumentSource(world, predictor.n_window_offsets)
    windows = source.draw(keys.split(keys.stream("basis"), n_windows)[0], length)
    tokens = windows.tokens.astype(np.int64)
    try:
        answers = ask(predictor, Batch(tokens), np.arange(length), world.vocab_size)
    except MemoryError:
        raise
    except Exception:  # one that is written for prompts alone may fail in any way
        return None
    law = (world.fingerprint(whole=True), world.noise, predictor.n_window_offsets)
    digest = hashlib.sha256(tokens.tobytes() + answers.tobytes()).digest()
    return _fit(_Problem((*law, digest), world, predictor.n_window_offsets, tokens, answers))


@dataclass(frozen=True)
class _Problem:
    """Equal for equal outputs, so that the sets of prompts of one evaluation share one fit."""

    content: tuple
    world: World = field(compare=False)
    n_offsets: int = field(compare=False)
    tokens: np.ndarray = field(compare=False)
    answers: np.ndarray = field(compare=False)


@lru_cache(maxsize=4)
def _fit(problem: _Problem) -> "Learner | None":
    from ginc.evaluation.nearest import fitting

    with fitting.torch_for_fitting():
        family = family_around(problem.world, problem.n_offsets)
        outputs = fitting.Outputs.of(problem.tokens, problem.answers, problem.world.vocab_size)
        learner = family.learner(fitting.fit(family, outputs, _N_ITERATIONS))
        unexplained = fitting.divergence(learner, outputs)
        belief_gain = fitting.divergence(learner.without_evidence(), outputs) - unexplained
    # Without a belief to explain, the fitted concepts are arbitrary, and even rounding moves them.
    return learner if belief_gain > max(unexplained, fitting.NEGLIGIBLE) else None

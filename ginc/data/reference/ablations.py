"""Tell from its documents whether a dataset is one of the reference's ablations.

Its files do not say so, and `bayes` would be wrong if such a corpus were taken for the usual one.
"""

from typing import Any

import numpy as np
from scipy.special import chdtrc

from ginc.data.documents import Documents
from ginc.data.world import World
from ginc.errors import GincError
from ginc.hmm.filter import Filter

BEYOND_CHANCE = 1e-6


def corpus_settings(world: World, splits: list[Documents], given: dict[str, Any]) -> dict[str, Any]:
    """`corpus.prior` and `corpus.noise`, as far as `given` leaves them open."""
    recognised: dict[str, Any] = {}
    concepts = np.concatenate([documents.concepts for documents in splits])
    counts = np.bincount(concepts, minlength=world.n_concepts)
    if "corpus.prior" not in given and not _is_uniform(counts):
        if counts[1:].any():
            raise GincError(
                f"the documents' concepts are far from uniform (from {counts.min()} to "
                f"{counts.max()} each); give their weights as corpus.prior=..."
            )
        recognised["corpus.prior"] = (counts > 0).astype(float).tolist()
    if "corpus.noise" not in given and _is_likelier_random(world, splits):
        rows = [row for documents in splits for row in documents.tokens]
        tokens = np.asarray(sum(np.bincount(row, minlength=world.vocab_size) for row in rows))
        if tokens.sum() >= 20 * world.vocab_size and _is_uniform(tokens):
            recognised["corpus.noise"] = 1.0
        elif all(first_impossible(world, documents) is None for documents in splits):
            # An impossible document is the better clue, and the caller names it.
            raise GincError(
                "random tokens explain the documents better than their concepts do; if they are "
                "noisy, give the share of random tokens as corpus.noise=..."
            )
    return recognised | given


def _is_likelier_random(world: World, splits: list[Documents]) -> bool:
    """Whether uniform tokens explain the documents far better than their own concepts do.

    Random tokens need not be impossible, nor favour another concept: the chains may have no zeros,
    and the concepts may be nearly alike. So the likelihoods are compared. By Markov's inequality,
    real documents are taken for random with a chance of at most `BEYOND_CHANCE`.
    """
    mixture, log_ratio = world.document_mixture(), 0.0
    for documents in splits:
        log_ratio -= documents.tokens.size * np.log(world.vocab_size)
        for concept in np.unique(documents.concepts):
            tokens = documents.tokens[documents.concepts == concept]
            beliefs = Filter(mixture.component(concept))(tokens, np.arange(0))
            log_ratio -= beliefs.log_likelihood.sum()
    return bool(log_ratio > -np.log(BEYOND_CHANCE))


def _is_uniform(counts: np.ndarray) -> bool:
    """Whether Pearson's test leaves it possible."""
    if np.ptp(counts) == 0:
        return True
    if np.count_nonzero(counts) == 1:  # few counts, for which the test is loose: be exact
        return float(len(counts)) ** (1 - int(counts.sum())) > BEYOND_CHANCE
    statistic = np.square(counts - counts.mean()).sum() / counts.mean()
    # Squared, since small counts make the far tail of the chi-squared law too thin.
    return bool(chdtrc(len(counts) - 1, statistic) > BEYOND_CHANCE**2)


def first_impossible(world: World, documents: Documents) -> int | None:
    """The first document that its own concept rules out, or all but."""
    last = np.array([documents.tokens.shape[1] - 1])
    beliefs = Filter(world.document_mixture())(documents.tokens, last, concept_posterior=True)
    assert beliefs.concept_posterior is not None
    own = beliefs.concept_posterior[np.arange(len(documents)), 0, documents.concepts]
    return next(iter(np.flatnonzero(~(own > 0)).tolist()), None)

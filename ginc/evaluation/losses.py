"""Loss on held-out documents, beside the Bayes loss on the same windows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ginc import checks
from ginc.data.documents import Documents
from ginc.data.world import World
from ginc.errors import GincError
from ginc.evaluation import metrics
from ginc.evaluation.exact import DocumentBayes
from ginc.evaluation.predictor import (
    Batch,
    Predictor,
    as_predictor,
    ask,
    check_distinct,
    check_length,
)
from ginc.evaluation.results import DOCUMENTS

_NUMBERS_AT_ONCE = 2**20
_MOST_KEPT = 8
_LOOK_AHEAD_TESTS = 8
_SAMPLE_DOCUMENTS = 8  # on which a function is tried


class HeldOut:
    """Documents cut into windows in which a model reads `context_length` tokens.

    `bayes` sees each window alone, knowing only that it comes from one of these offsets.
    """

    def __init__(self, world: World, documents: np.ndarray, context_length: int) -> None:
        context = min(context_length, documents.shape[1] - 1)
        windows = np.lib.stride_tricks.sliding_window_view(documents, context + 1, axis=1)
        self._windows = windows[:, ::context]  # (document, window, position)
        self._bayes = DocumentBayes(world, self._windows.shape[1], context)
        self._known: dict[int, np.ndarray] = {}  # with many concepts, `bayes` is the dear part
        self._vocab_size = world.vocab_size

    def is_possible(self) -> bool:
        """Whether the world gives every window a probability above 0."""
        windows = self._windows.reshape(-1, self._windows.shape[2])
        return bool(np.isfinite(self._bayes.filter(windows, np.arange(0)).log_likelihood).all())

    def resolve(self, candidate: Any) -> Predictor:
        """A predictor for these windows, from a `Predictor`, a function or the name `bayes`."""
        if isinstance(candidate, str):
            if candidate != "bayes":
                raise GincError(f"the only exact predictor of documents is bayes, not {candidate}")
            return self._bayes
        sample = Batch(self._windows[:_SAMPLE_DOCUMENTS, 0, :-1].astype(np.int64))
        length = sample.tokens.shape[1]
        if isinstance(candidate, Predictor):
            check_length(candidate, length, "context_length")
        positions = np.unique(np.geomspace(1, length, _LOOK_AHEAD_TESTS).round().astype(int)) - 1
        return as_predictor(candidate, sample, positions, self._vocab_size)

    def score(self, predictor: Predictor) -> list[dict[str, Any]]:
        """Rows of its loss, the loss of `bayes`, and its KL to `bayes`, in nats a token."""
        n_documents, n_windows, length = self._windows.shape
        if n_documents == 0:
            return []
        positions = np.arange(length - 1)
        means = np.empty((n_documents * n_windows, 3))
        at_once = max(1, _NUMBERS_AT_ONCE // (length * self._vocab_size))
        for first in range(0, len(means), at_once):
            rows = np.arange(first, min(first + at_once, len(means)))
            tokens = self._windows[np.divmod(rows, n_windows)].astype(np.int64)
            inputs, targets = tokens[:, :-1], tokens[:, 1:, None]
            guess = ask(predictor, Batch(inputs), positions, self._vocab_size)
            if (bayes := self._known.get(first)) is None:
                bayes = self._bayes.predict(Batch(inputs), positions)
                if len(self._known) < _MOST_KEPT:
                    self._known[first] = bayes
            per_token = (
                -np.take_along_axis(guess, targets, axis=2)[..., 0],
                -np.take_along_axis(bayes, targets, axis=2)[..., 0],
                metrics.divergence(bayes, guess),
            )
            means[rows] = np.stack([values.mean(axis=1) for values in per_token], axis=1)
        # Windows of one document share its concept, so intervals count documents.
        found = metrics.estimates(means.reshape(n_documents, n_windows, 3).mean(axis=1))
        model = {"predictor": predictor.name, "beyond_context": False, **predictor.details}
        assumed = {"approximation": self._bayes.details["approximation"]}
        labels = (
            {**model, "metric": "loss"},
            {"predictor": "bayes", "metric": "loss", **assumed},
            {**model, "metric": "kl_to_bayes", **assumed},
        )
        return [
            {**label, "condition": DOCUMENTS, **estimate}
            for label, estimate in zip(labels, found, strict=True)
        ]


def score_documents(
    candidates: Sequence[Any], documents: Documents, world: World, context_length: int | None
) -> list[dict[str, Any]]:
    """Rows of each predictor's loss and KL to `bayes`, and one row of the loss of `bayes`.

    Args:
        candidates: predictors, plain functions, or the name `bayes`.
        documents: with tokens (document, position).
        world: the world that they were drawn from.
        context_length: the tokens that a predictor reads in a window. By default that is what
            the models were trained on, or else a whole document.

    Raises:
        GincError: if the documents are empty, or cannot come from `world`.
    """
    tokens = checks.token_array(documents.tokens, world.vocab_size)
    if len(tokens) == 0 or tokens.shape[1] < 2:
        raise GincError(f"a loss needs a document of 2 tokens or more, not shape {tokens.shape}")
    if context_length is None:
        context_length = _trained_length(candidates) or tokens.shape[1]
    context = min(checks.whole_number("context_length", context_length, 1), tokens.shape[1] - 1)
    held_out = HeldOut(world, tokens, context)
    if not held_out.is_possible():
        raise GincError(
            "some of these documents have probability 0 in this world; "
            "pass the one that they were drawn from as world="
        )
    predictors = [held_out.resolve(candidate) for candidate in candidates]
    check_distinct(predictors)
    bayes = held_out.resolve("bayes")
    models = [predictor for predictor in predictors if predictor is not bayes]
    if not models:
        _, bayes_loss, _ = held_out.score(bayes)
        return [bayes_loss]
    check_distinct([*models, bayes])
    rows = []
    for model in models:
        loss, bayes_loss, distance = held_out.score(model)
        mark = {"beyond_context": context > (model.trained_length or context)}
        rows += [loss | mark, distance | mark]
    return [*rows, bayes_loss]


def _trained_length(candidates: Sequence[Any]) -> int | None:
    """The length of the windows that the models among `candidates` were trained on, if any."""
    models = [candidate for candidate in candidates if isinstance(candidate, Predictor)]
    lengths = {model.trained_length or model.max_length for model in models} - {None}
    if len(lengths) > 1:
        raise GincError(
            "these models trained on windows of different lengths; pass context_length="
        )
    return lengths.pop() if lengths else None

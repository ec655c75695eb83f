"""How do the loss and the posterior over concepts change along a document?"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from ginc.config.schema import Config
from ginc.data.world import World
from ginc.evaluation import metrics
from ginc.evaluation.basis import fit_basis
from ginc.evaluation.methods import READ_OUT_METRICS
from ginc.evaluation.predictor import Batch, Predictor
from ginc.evaluation.read_out import can_read_out
from ginc.evaluation.scorer import Scored
from ginc.studies.windows import Windows

_LONGEST, _MOST_WINDOWS, _AT_ONCE = 256, 1000, 100
_FITTED_LENGTH = 32


def study(subject: Scored, world: World, config: Config) -> Iterator[dict[str, Any]]:
    windows = Windows(subject, world, config, _LONGEST)
    model, positions = windows.subject, windows.spaced
    count = min(config.prompts.n_prompts, _MOST_WINDOWS)
    basis = None
    is_read_out = model is not windows.bayes and can_read_out(windows.pretraining)
    if is_read_out:
        # Where one output leaves the weights open the fit settles them, so it must see as far.
        is_open = windows.read_out.identifiable_share < 0.9
        length = windows.length if is_open else min(windows.length, _FITTED_LENGTH)
        basis = fit_basis(model, windows.pretraining, count, length)
    values: dict[tuple[Predictor, str], list[np.ndarray]] = defaultdict(list)
    for first in range(0, count, _AT_ONCE):
        documents = windows.draw(min(_AT_ONCE, count - first), "positions", first)
        batch = Batch(documents.tokens)
        exact, posterior = windows.bayes.infer(batch, positions)
        found: dict[Predictor, dict[str, np.ndarray]] = {
            windows.bayes: metrics.concentration(posterior, windows.lasting(documents))
            | {"loss": metrics.cross_entropy(exact, exact)}
        }
        if model is not windows.bayes:
            guess = windows.ask(model, documents.tokens, positions)
            found[model] = {
                "loss": metrics.cross_entropy(exact, guess),
                "kl_to_bayes": metrics.divergence(exact, guess),
            }
            if is_read_out:
                reading = windows.read_out(model, batch, positions, guess, basis)
                found[model] |= reading.scores(documents.concepts)
        for predictor, scores in found.items():
            for metric, chunk in scores.items():
                values[predictor, metric].append(chunk)
    for (predictor, metric), chunks in values.items():
        assumed = windows.bayes.details["approximation"]  # every measure here rests on `bayes`
        labels = {
            "predictor": predictor.name,
            "metric": metric,
            "approximation": assumed,
            **predictor.details,
        }
        if predictor is model and metric in READ_OUT_METRICS:
            labels["basis"] = "true" if basis is None else "fitted"
        for position, estimate in zip(
            positions, metrics.estimates(np.concatenate(chunks)), strict=True
        ):
            yield labels | {"level": position + 1, **estimate}

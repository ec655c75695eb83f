"""A predictor's place between two exact ones, at each kept step of its training."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ginc import checks
from ginc.config.schema import Config
from ginc.data.prompts import Prompts, most_probable, query_positions, sample_prompts
from ginc.data.world import World
from ginc.errors import GincError
from ginc.evaluation.predictor import Batch, Predictor, as_predictor, ask
from ginc.evaluation.scorer import Scored
from ginc.studies.resampling import Bootstrap
from ginc.studies.trials import Rows

MAX_DETOUR = 2.0
"""Above this a predictor is not between the ends. It is above 2 if its distance to each end exceeds
that between the ends."""


def detour(to_first: np.ndarray, to_second: np.ndarray, span: float) -> np.ndarray:
    """Measure how much longer the way between two ends is if it leads through a predictor.

    Args:
        to_first: (...), the predictor's mean total variation from the first end.
        to_second: (...), the same from the second.
        span: That between the ends.

    Returns:
        (...): the ratio of the two ways, which is 1 for any blend of the ends and never less.
    """
    return (to_first + to_second) / span


def along_training(
    subject: Scored,
    world: World,
    config: Config,
    count: int,
    condition: str,
    references: Callable[[Prompts], Mapping[str, Predictor]],
    ends: tuple[str, str] | None,
) -> Rows:
    """Accuracy and distances, over the queries of the later half of each prompt.

    Any predictor gets a place between the `ends`, even one that resembles neither. The `reference`
    of a place is therefore that of a uniform predictor, and `detour` of its distances says when to
    trust it.
    """
    if isinstance(subject, str):
        raise GincError("this study places a model between exact predictors, so it takes no name")
    length, most = config.study.example_length, max(config.study.n_examples)
    counts = np.arange((most + 1) // 2, most + 1)
    checks.fits_in_memory(
        "this study", 64 * count * len(counts) * world.vocab_size, "lower study.n_prompts"
    )
    prompts = sample_prompts(world, count, most, length, config.prompts.seed, condition=condition)
    batch, positions = (
        Batch(prompts.tokens.astype(np.int64), length),
        query_positions(counts, length),
    )
    bootstrap, subject = (
        Bootstrap(count, config.prompts.seed),
        as_predictor(subject, batch, positions, world.vocab_size),
    )
    where = {"variant": condition, "example_length": length, "n_examples": most}

    def row(columns: Mapping[str, Any], metric: str, statistic: np.ndarray) -> dict[str, Any]:
        return where | {**columns, "metric": metric} | bootstrap.cells(statistic)

    def answer(predictor: Predictor) -> tuple[np.ndarray, np.ndarray]:
        scores = ask(predictor, batch, positions, world.vocab_size)
        is_right = most_probable(scores) == prompts.labels[:, counts]
        return np.exp(scores[..., : world.vocab_size]), bootstrap.mean(is_right)

    def distance(exact: np.ndarray, guess: np.ndarray) -> np.ndarray:
        return bootstrap.mean(np.maximum(exact - guess, 0).sum(axis=2))

    predictors = references(prompts)
    known = {name: answer(predictor) for name, predictor in predictors.items()}
    span = distance(*(known[name][0] for name in ends)) if ends else np.zeros(1)
    uniform = np.full(world.vocab_size, 1 / world.vocab_size)

    def assumed(*names: str) -> dict[str, Any]:
        details = (predictors[name].details for name in names)
        return {key: value for each in details for key, value in each.items() if value}

    def place(guess: np.ndarray) -> np.ndarray:
        assert ends
        to_first, to_second = (distance(known[name][0], guess) for name in ends)
        return (1 + (to_first - to_second) / span) / 2

    def rows(columns: Mapping[str, Any], guess: np.ndarray, accuracy: np.ndarray) -> Rows:
        yield row(columns, "accuracy", accuracy)
        distances = {name: distance(known[name][0], guess) for name in known}
        for name in sorted(known.keys() - {columns["predictor"]}):
            yield row({**assumed(name), **columns}, f"distance_to_{name}", distances[name])
        if ends and span.min() > 1e-9:
            cells = {**assumed(*ends), **columns, "reference": place(uniform)[0]}
            yield row(cells, f"{ends[1]}_share", place(guess))

    for name in known:
        yield from rows({"predictor": name, **assumed(name)}, *known[name])
    columns = {"predictor": subject.name, **subject.details}
    columns["beyond_context"] = positions[-1] >= (subject.trained_length or np.inf)
    for step, then in [*subject.history(), (columns.get("step"), subject)]:
        yield from rows(columns | {"step": step}, *answer(then))

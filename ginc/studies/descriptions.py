"""How many examples is a token that names the concept worth?"""

from dataclasses import replace

import numpy as np

from ginc.config.schema import Config
from ginc.data.ginc_world import with_entities
from ginc.data.world import World
from ginc.errors import GincError
from ginc.evaluation.scorer import Scored
from ginc.prompting import Demonstrations, Lab, chain
from ginc.studies.trials import Methods, Rows, Trials


def check_world(pretraining: World) -> None:
    if len(with_entities(pretraining, "this study").descriptions) < 2:
        raise GincError(
            "the descriptions study needs world.description_share, and 2 concepts or more"
        )


def study(subject: Scored, world: World, config: Config) -> Rows:
    check_world(world)
    counts = [0, *config.study.n_examples]
    trials = Trials(subject, world, config, counts[-1])
    names, concepts = trials.world.descriptions, trials.concepts[:, None]

    def wrong(shown: Demonstrations, lab: Lab) -> Demonstrations:
        shift = lab.random.integers(1, len(names), concepts.shape)
        return replace(shown, opening=names[(concepts + shift) % len(names)])

    methods: Methods = {
        "none": chain(),
        "right": lambda shown, _: replace(shown, opening=names[concepts]),
        "wrong": wrong,
    }
    for reader in trials.readers:
        curves: dict[str, list[np.ndarray]] = {}
        for name, method in methods.items():
            for index, count in enumerate(counts):
                if outcome := trials.run(reader, method, count):
                    found = trials.accuracy(outcome)
                    baseline = None if name == "none" else {"accuracy": curves["none"][index]}
                    columns = outcome.columns | {"variant": name}
                    yield from trials.rows(columns, {"accuracy": found}, baseline)
                    curves.setdefault(name, []).append(found)
                    if (name, count) == ("right", 0):
                        worth = _worth_cells(trials, counts, np.array(curves["none"]), found)
                        yield columns | {"metric": "examples_worth"} | worth


def _worth_cells(
    trials: Trials, counts: list[int], curves: np.ndarray, targets: np.ndarray
) -> dict[str, float]:
    """Give the worth of a name with its interval, or NaN unless examples are shown to help.

    Against a flat curve, the smallest gain from a name would be worth endless examples.

    Args:
        trials: The prompts that the accuracies were measured on.
        counts: The numbers of examples, from 0.
        curves: (count, resample), accuracy with no description.
        targets: (resample,), accuracy with the right description and no examples.
    """
    examples_gain = trials.bootstrap.cells(curves[1:].mean(axis=0) - curves[0])
    if not examples_gain["ci_low"] > 0:
        return {"value": np.nan, "n": examples_gain["n"]}
    worth = examples_worth(counts, curves, targets)
    low, high = np.quantile(worth[1:], [0.025, 0.975], method="nearest")
    return {"value": worth[0], "ci_low": low, "ci_high": high, "n": examples_gain["n"]}


def examples_worth(counts: list[int], curves: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Where each of `curves` (count, resample) first reaches its target; inf if never."""
    worth = np.full(len(targets), np.inf)
    for index, (curve, target) in enumerate(zip(curves.T, targets, strict=True)):
        for first in np.flatnonzero(curve >= target)[:1]:
            near = slice(max(first - 1, 0), first + 1)
            worth[index] = np.interp(target, curve[near], counts[near])
    return worth

"""Does it learn from the examples, or recall what it knows? After Nafar et al. (2409.04318)."""

import itertools

import numpy as np

from ginc.config.schema import Config
from ginc.data.world import World
from ginc.evaluation.scorer import Scored
from ginc.prompting import chain, learners, orderers, transforms
from ginc.studies.trials import Methods, Outcome, Rows, Trials, with_own

METHODS = {
    "named": chain(),
    "anonymised": transforms.anonymise_inputs,
    "random outputs": transforms.random_outputs,
    "direct question": transforms.no_examples,
    "sorted by output": orderers.by_output,
    "inputs reordered": transforms.reorder_inputs,
    "anonymised, shuffled": chain(transforms.anonymise_inputs, transforms.shuffle_outputs),
}
LEARNERS = {
    each.__name__: each
    for each in (learners.majority, learners.ridge, learners.random_forest, learners.uniform)
}
_MOST_WIDTHS, _FOREST_ONE_IN = 4, 4
_NO_ERROR = 1e-12


def study(subject: Scored, world: World, config: Config, methods: Methods | None = None) -> Rows:
    counts, tried = config.study.n_examples, with_own(METHODS, methods)
    trials = Trials(subject, world, config, max(counts))
    fewer = Trials(subject, world, config, max(counts), one_in=_FOREST_ONE_IN)
    widths = np.unique(np.linspace(1, trials.length - 1, _MOST_WIDTHS).round().astype(int))
    for count, width in itertools.product(counts, widths):
        where = {"example_length": trials.length, "n_examples": count, "level": width}
        shorten = transforms.last_inputs(width)
        for reader in trials.readers:
            named, errors = None, {}
            for name, method in tried.items():
                if outcome := trials.run(reader, chain(shorten, method), count):
                    errors[name], found = _measure(trials, outcome)
                    if name == "anonymised":
                        ratios = knowledge_effect(errors["named"], errors[name])
                        found["knowledge_effect_ratio"] = 100 * trials.bootstrap.median(ratios)
                    if name == "anonymised, shuffled":
                        # The ratio is 0 for a pure learner, and also for one that does nothing.
                        # Shuffling keeps every token, so only the pairing can make a difference.
                        removed = errors[name] - errors["anonymised"]
                        found["learning_gain"] = trials.bootstrap.mean(removed)
                    yield from trials.rows(
                        outcome.columns | where | {"variant": name}, found, named
                    )
                    named = named or found
        for name, learner in LEARNERS.items():
            is_dear = learner is learners.random_forest
            if is_dear and count < counts[-1] and width < widths[-1]:
                continue
            own = fewer if is_dear else trials
            shown = shorten(own.shown.first(count), own.lab(own.readers[0]))
            with np.errstate(divide="ignore"):
                outcome = Outcome(shown, np.log(learner(shown, world.vocab_size)), where)
            columns = where | {"predictor": name, "variant": "named"}
            yield from own.rows(columns, _measure(own, outcome)[1])


def _measure(trials: Trials, outcome: Outcome) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Each query's error: the total variation from the true concept's distribution."""
    guess = np.exp(outcome.scores[..., : trials.world.vocab_size])
    errors = np.maximum(trials.truth - guess, 0).sum(axis=2)
    return errors, {"accuracy": trials.accuracy(outcome), "error": trials.bootstrap.mean(errors)}


def knowledge_effect(named: np.ndarray, anonymised: np.ndarray) -> np.ndarray:
    """The share of the error that names remove. Of no error: 0, or -inf if names add some."""
    shares = (anonymised - named) / np.maximum(anonymised, _NO_ERROR)
    return np.where(anonymised > _NO_ERROR, shares, np.where(named > _NO_ERROR, -np.inf, 0))

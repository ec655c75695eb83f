"""Does it recognise a task that it knows, or learn one? After Pan et al. (arXiv 2305.09731)."""

from typing import Any

import numpy as np

from ginc.config.schema import Config
from ginc.data.world import World
from ginc.evaluation.scorer import Scored
from ginc.prompting import chain, transforms
from ginc.studies.trials import Methods, Outcome, Rows, Trials, with_own

METHODS = {
    "gold": chain(),
    "random": transforms.random_outputs,
    "abstract, other outputs": transforms.relabel,
    "abstract, unused tokens": transforms.relabel_as_unused,
}
_PRIOR_WEIGHTS = (0, 1, 10, 10_000)  # from the prompt's counts alone to the usual answers alone


def study(subject: Scored, world: World, config: Config, methods: Methods | None = None) -> Rows:
    counts, tried = config.study.n_examples, with_own(METHODS, methods)
    trials = Trials(subject, world, config, max(counts))
    if len(trials.world.unused_tokens) < 2:  # one name would give the answer away
        del tried["abstract, unused tokens"]
    for reader in trials.readers:
        # The query alone can give the task away, and then no output of an example matters.
        unaided = trials.run(reader, transforms.no_examples)
        assert unaided
        unaided_accuracy = trials.accuracy(unaided)
        for count in counts:
            gold = None
            for name, method in tried.items():
                outcome = trials.run(reader, method, count)
                if outcome is None:
                    continue
                columns = outcome.columns | {"variant": name}
                accuracy = trials.accuracy(outcome)
                yield from trials.rows(columns, {"accuracy": accuracy}, gold)
                if outcome.shown.names is None:  # with no examples, new names mean nothing
                    cells = columns | {"reference": unaided_accuracy[0]}
                    yield from trials.rows(cells, {"examples_gain": accuracy - unaided_accuracy})
                yield from _coverage(trials, outcome, columns)
                gold = gold or {"accuracy": accuracy}


def _coverage(trials: Trials, outcome: Outcome, columns: dict[str, Any]) -> Rows:
    """Rows on the covered queries: those whose answer is the output of some example."""
    shown, mean = outcome.shown, trials.bootstrap.mean
    names = shown.named(trials.labels)
    names_by_prompt = names.reshape(len(shown), -1)
    is_shown = names_by_prompt[..., None] == shown.outputs[:, None]
    is_covered = is_shown.any(axis=2).reshape(names.shape)
    shares = {"covered_share": mean(is_covered), "named_share": mean(names >= 0)}
    yield from trials.rows(columns, shares)

    copiers = [
        copying_accuracy(shown.outputs, names_by_prompt, weight).reshape(names.shape)
        for weight in _PRIOR_WEIGHTS
    ]
    # Choosing the best on these very queries can only make the baseline a little too hard.
    chance = mean(max(copiers, key=np.sum), is_covered)
    accuracy = mean(outcome.answers == trials.labels, is_covered)
    yield from trials.rows(columns, {"covered_chance": chance}, among=is_covered)
    yield from trials.rows(
        columns, {"covered_accuracy": accuracy}, {"covered_accuracy": chance}, "excess", is_covered
    )


def copying_accuracy(outputs: np.ndarray, answers: np.ndarray, prior_weight: float) -> np.ndarray:
    """Score a predictor that ignores the query and copies one of the prompt's outputs.

    A covered answer is one of the few outputs shown, so copying scores far above guessing among
    all tokens, without learning any mapping. The output copied is the one with the highest
    count in the prompt plus `prior_weight` times its share of the other prompts' answers.

    Args:
        outputs: (prompt, example), the tokens that the examples show as outputs.
        answers: (prompt, query), the right token for each query, or -1 if it has none.
        prior_weight: At 0 the prompt's commonest output is copied.

    Returns:
        (prompt, query): its chance of being right, if it breaks ties at random.
    """
    is_answer = answers[..., None] == outputs[:, None]  # (prompt, query, example)
    totals = np.bincount(answers[answers >= 0], minlength=outputs.max(initial=0) + 1)
    shares_elsewhere = (totals[outputs] - is_answer.sum(axis=1)) / answers.size
    counts = (outputs[:, :, None] == outputs[:, None]).sum(axis=2)
    votes = counts + prior_weight * shares_elsewhere
    is_chosen = votes == votes.max(axis=1, keepdims=True, initial=0)
    n_chosen = np.maximum(is_chosen.sum(axis=1, keepdims=True), 1)
    return (is_answer & is_chosen[:, None]).sum(axis=2) / n_chosen

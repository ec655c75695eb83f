"""Baselines that are fitted to the examples of each prompt, and know nothing else.

Each gives probabilities (prompt, query, answer), from the number of possible answers.
"""

import numpy as np
from sklearn import config_context
from sklearn.ensemble import RandomForestClassifier

from ginc.prompting.demonstrations import Demonstrations

_PENALTY, _TREES = 1.0, 20


def uniform(shown: Demonstrations, n_tokens: int) -> np.ndarray:
    """Ignore the examples too. Total variation rewards hedging, so this can beat the others."""
    return np.full((*shown.queries.shape[:2], n_tokens), 1 / n_tokens)


def majority(shown: Demonstrations, n_tokens: int) -> np.ndarray:
    return _vote(shown, np.ones((*shown.queries.shape[:2], shown.n_examples)), n_tokens)


def ridge(shown: Demonstrations, n_tokens: int) -> np.ndarray:
    """From one-hot inputs to one-hot outputs, with a free intercept, in its dual form."""
    gram, across = (
        (each[:, :, None] == shown.inputs[:, None]).sum(axis=3)
        for each in (shown.inputs, shown.queries)
    )
    bordered = np.pad(
        gram + _PENALTY * np.eye(shown.n_examples), ((0, 0), (0, 1), (0, 1)), constant_values=1
    )
    bordered[:, -1, -1] = 0
    asked = np.pad(across, ((0, 0), (0, 0), (0, 1)), constant_values=1)
    return _vote(shown, np.linalg.solve(bordered, asked.mT).mT[..., :-1], n_tokens)


def random_forest(shown: Demonstrations, n_tokens: int) -> np.ndarray:
    chances = majority(shown, n_tokens)
    for prompt, (inputs, outputs) in enumerate(zip(shown.inputs, shown.outputs, strict=True)):
        if len(set(outputs)) > 1:
            pairs = {pair: None for example in inputs for pair in enumerate(example)}
            places, tokens = np.array(list(pairs)).T
            with config_context(assume_finite=True, skip_parameter_validation=True):
                forest = RandomForestClassifier(_TREES, random_state=prompt)
                forest.fit(inputs[:, places] == tokens, outputs)
                asked = shown.queries[prompt][:, places] == tokens
                chances[prompt][:, forest.classes_] = forest.predict_proba(asked)
    return chances


def _vote(shown: Demonstrations, weights: np.ndarray, n_tokens: int) -> np.ndarray:
    """Each example's output gets its weight (prompt, query, example)."""
    outputs = np.unique(shown.outputs)  # one-hot vectors of the whole vocabulary could be huge
    totals = np.zeros((*weights.shape[:2], n_tokens))
    totals[..., outputs] = np.maximum(weights @ (shown.outputs[..., None] == outputs), 0)
    totals /= totals.sum(axis=2, keepdims=True)
    return totals

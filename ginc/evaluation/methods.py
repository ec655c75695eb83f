"""The version of the method behind each row of results, and which stored rows are out of date.

When a measure changes its meaning or its values, raise its version here. Stored rows then stay,
are kept out of every figure and pool, and are computed again by `ginc eval` or `ginc study`.
"""

import numpy as np
import pandas as pd

FIRST = 1
READ_OUT = 2
"""Of a posterior that is read from a model's outputs, on prompts or in the `positions` study."""
READ_OUT_METRICS = (
    "true_concept_mass",
    "posterior_entropy",
    "read_out_residual",
    "identifiable_share",
)
STUDIES = {"bayes": 2, "convergence": 2}
"""Of all the rows of a study, if it is past the first."""
METRICS = {"covered_chance": 2, "examples_worth": 2}
"""Of one metric, in a study whose other rows still hold."""
_ADDED_BESIDE = {
    ("bias", "recency_bias"): "last_place_bias",
    ("frequency", "accuracy"): "noisy_bayes_accuracy",
    ("probes", "concept_r_squared"): "pair counts",
    ("retrieval", "knowledge_effect_ratio"): "learning_gain",
}
"""The metric or variant that is a control for a metric of a study. A stored table may lack it."""


def current(results: pd.DataFrame) -> np.ndarray:
    """(row,): the version that would make each row today."""
    is_model = ~results["predictor"].isin(["bayes", "prompt_bayes"])
    is_read = results["condition"].isin(["gold", "positions"])
    is_read_out = is_model & is_read & results["metric"].isin(READ_OUT_METRICS)
    of_study = results["condition"].map(STUDIES).fillna(FIRST)
    of_metric = results["metric"].map(METRICS).fillna(of_study)
    return np.where(is_read_out, READ_OUT, of_metric).astype(int)


def is_out_of_date(results: pd.DataFrame) -> np.ndarray:
    """(row,): whether another version of its method made each row."""
    return results["method_version"].to_numpy(int) != current(results)


def evaluation_needs_renewing(stored: pd.DataFrame) -> bool:
    """Whether a stored evaluation has rows that are out of date, or lacks `regret`."""
    names = set(stored["metric"])
    lacks_regret = "cross_entropy" in names and "regret" not in names
    return lacks_regret or bool(is_out_of_date(stored).any())


def study_needs_renewing(name: str, stored: pd.DataFrame) -> bool:
    """Whether the stored table of the study `name` has rows out of date, or lacks a control."""
    names = {*stored["metric"], *stored["variant"]}
    lacks_a_control = any(
        study == name and metric in names and control not in names
        for (study, metric), control in _ADDED_BESIDE.items()
    )
    return lacks_a_control or bool(is_out_of_date(stored).any())

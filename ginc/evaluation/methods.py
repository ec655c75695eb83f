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


def current(results: pd.DataFrame) -> np.ndarray:
    """(row,): the version that would make each row today."""
    is_model = ~results["predictor"].isin(["bayes", "prompt_bayes"])
    is_read = results["condition"].isin(["gold", "positions"])
    is_read_out = is_model & is_read & results["metric"].isin(READ_OUT_METRICS)
    of_study = results["condition"].map(STUDIES).fillna(FIRST)
    return np.where(is_read_out, READ_OUT, of_study).astype(int)


def is_out_of_date(results: pd.DataFrame) -> np.ndarray:
    """(row,): whether another version of its method made each row."""
    return results["method_version"].to_numpy(int) != current(results)


def lacks_a_metric(evaluation: pd.DataFrame) -> bool:
    """Whether today's evaluation would have more rows. Each `cross_entropy` has a `regret`."""
    names = set(evaluation["metric"])
    return "cross_entropy" in names and "regret" not in names

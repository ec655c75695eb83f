"""The tidy table of results: one row for each measured mean."""

from collections.abc import Iterable
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ginc import files
from ginc.errors import GincError
from ginc.evaluation import methods

_OPTIONAL = {
    "variant": "object",
    "level": "float64",
    "reference": "float64",
    "margin": "float64",
    "verdict": "object",
    "approximation": "object",
    "basis": "object",
    "method_version": "Int64",
}
COLUMNS = {
    "run": "object",
    "predictor": "object",
    "step": "Int64",
    "condition": "object",
    "example_length": "Int64",
    "n_examples": "Int64",
    "metric": "object",
    "value": "float64",
    "ci_low": "float64",
    "ci_high": "float64",
    "n": "Int64",
    "targets": "object",
    "beyond_context": "boolean",
    "floor": "float64",
    "emission_noise": "float64",
    **_OPTIONAL,
}
LOG = "log.csv"
"""A run's table of what was measured while it trained."""
DOCUMENTS = "documents"
"""The `condition` of losses, which are measured on documents and not on prompts."""
PARTS_OF_GAP = ("wrong_world", "wrong_rule", "unexplained")
"""The metrics into which the `bayes` study splits a gap. Their shares can be below 0 or above 1."""
_SIGNED = (
    "_gain|wrong_|evidence_slope|r_squared|overconfidence|drift|rate|_ratio|_bias|_gap|_excess"
)


def table(rows: Iterable[dict[str, Any]]) -> pd.DataFrame:
    """Rows that do not name the version of their method were made by the current one."""
    found = pd.DataFrame(list(rows))
    extra = [name for name in found if name not in COLUMNS]
    found = found.reindex(columns=[*COLUMNS, *extra]).astype(COLUMNS)
    return clip_intervals(found.fillna({"method_version": pd.Series(methods.current(found))}))


def clip_intervals(results: pd.DataFrame) -> pd.DataFrame:
    """Cut intervals to what their metric can be: few are below 0, and no share above 1.

    An unbiased estimate of a mass or a retention can stray past its bounds, so it is cut as well.
    """
    metric = results["metric"]
    is_signed = metric.str.contains(_SIGNED)
    is_share = metric.str.contains("accuracy|_mass|_share") & ~metric.str.startswith(PARTS_OF_GAP)
    clipped = results.assign(
        ci_low=np.where(is_signed, results["ci_low"], results["ci_low"].clip(lower=0)),
        ci_high=np.where(is_share, results["ci_high"].clip(upper=1), results["ci_high"]),
    )
    for suffix, most in (("_mass", 1), ("retention", None)):
        cells = (metric.str.endswith(suffix), ["value", "ci_low", "ci_high"])
        clipped.loc[cells] = clipped.loc[cells].clip(0, most)
    return clipped


def write_results(results: pd.DataFrame, path: Path) -> None:
    files.write_text(path, results.to_csv(index=False, lineterminator="\n"))


def read_results(path: Path) -> pd.DataFrame:
    with files.reading(path):
        if not (content := path.read_bytes()).endswith(b"\n"):
            raise GincError("it is cut short")
        found = pd.read_csv(BytesIO(content), dtype=COLUMNS, keep_default_na=False, na_values=[""])
        missing = [name for name in COLUMNS if name not in (*found, *_OPTIONAL)]
        if missing:  # optional ones are empty in the files that lack them
            raise GincError(f"it has no column {missing[0]}")
        found = found.reindex(columns=list(COLUMNS)).astype(COLUMNS)
        return found.fillna({"method_version": methods.FIRST})

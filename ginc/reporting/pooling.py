"""Group runs for display: sections share their prompts, and a series pools its training seeds."""

import reprlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ginc.config.schema import SCORING_KEYS
from ginc.evaluation import metrics
from ginc.evaluation.results import DOCUMENTS, clip_intervals

KEYS = ["step", "condition", "example_length", "n_examples", "metric"]
"""What tells apart the rows of one predictor in one run."""
_SHARED = ("world.", "corpus.prior", *SCORING_KEYS)


@dataclass(frozen=True, eq=False)
class Record:
    """One evaluated run."""

    name: str
    settings: dict[str, Any]
    world: str
    """The world's fingerprint."""
    vocab_size: int
    environment: dict[str, Any]
    results: pd.DataFrame


@dataclass(frozen=True, eq=False)
class Series:
    """One line in a figure: an exact predictor, or runs that differ in `train.seed` alone."""

    label: str
    predictor: str
    results: pd.DataFrame
    records: list[Record]

    def select(self, **wanted: Any) -> pd.DataFrame:
        rows = self.results
        for column, value in wanted.items():
            rows = rows[rows[column] == value]
        return rows

    def final(self, **wanted: Any) -> pd.DataFrame:
        """Rows of the last evaluation, by `n_examples`."""
        settings = self.records[0].settings
        rows = self.select(step=settings["train.steps"], **wanted)
        return rows[rows["n_examples"].isin(settings["prompts.n_examples"])].sort_values(
            "n_examples"
        )


@dataclass(frozen=True, eq=False)
class Section:
    """Runs with one world, one prior and one set of prompts, and so the same exact answers."""

    title: str
    records: list[Record]
    models: list[Series]
    exact: list[Series]

    @property
    def settings(self) -> dict[str, Any]:
        return self.records[0].settings


def sections(records: list[Record]) -> list[Section]:
    def shared(record: Record) -> dict[str, Any]:
        return {key: value for key, value in record.settings.items() if key.startswith(_SHARED)}

    groups: dict[str, list[Record]] = {}
    for record in records:
        setup = {key: value for key, value in shared(record).items() if "world." not in key}
        groups.setdefault(repr((record.world, setup)), []).append(record)
    titles = _differences([shared(group[0]) for group in groups.values()])
    return [
        Section(
            title or (f"The world of {group[0].name}" if len(groups) > 1 else ""),
            group,
            _models(group),
            [_exact(group[0], "bayes")]
            + (
                [_exact(group[0], "prompt_bayes")] if group[0].settings["eval.prompt_bayes"] else []
            ),
        )
        for title, group in zip(titles, groups.values(), strict=True)
    ]


def _differences(settings: list[dict[str, Any]]) -> list[str]:
    """For each, the settings in which they are not all alike."""
    return [
        ", ".join(
            f"{key}={_brief(value)}"
            for key, value in each.items()
            if any(other.get(key, value) != value for other in settings)
        )
        for each in settings
    ]


def _brief(value: Any) -> str:
    return value if isinstance(value, str) else reprlib.repr(value)


def _models(records: list[Record]) -> list[Series]:
    def recipe(record: Record) -> dict[str, Any]:
        hidden = (*_SHARED, "train.seed")
        return {key: value for key, value in record.settings.items() if not key.startswith(hidden)}

    groups: list[list[Record]] = []
    for record in records:
        for group in groups:
            # A repeat of one seed is no new draw, and pooling it would narrow the interval.
            seeds = [member.settings["train.seed"] for member in group]
            if recipe(group[0]) == recipe(record) and record.settings["train.seed"] not in seeds:
                group.append(record)
                break
        else:
            groups.append([record])

    series = []
    for kind in dict.fromkeys(group[0].settings["model.kind"] for group in groups):
        alike = [group for group in groups if group[0].settings["model.kind"] == kind]
        notes = _differences([recipe(group[0]) for group in alike])
        for group, note in zip(alike, notes, strict=True):
            if notes.count(note) > 1:
                note = group[0].name
            if group[0].settings["train.targets"] == "exact" and "train.targets" not in note:
                note = f"{note}, exact targets".lstrip(", ")
            label = f"{kind} ({note})" if note else kind
            series.append(Series(label, kind, _pool(group, kind), group))
    return series


def _pool(records: list[Record], predictor: str) -> pd.DataFrame:
    """One run keeps its intervals over prompts; several get a t interval over their seeds."""
    tables = [record.results[record.results["predictor"] == predictor] for record in records]
    if len(tables) == 1:
        return tables[0]
    # Seeds may have logged different things while training; only what all have is pooled.
    on = [*KEYS, "n", "floor", "emission_noise"]
    shared = tables[0]
    for table in tables[1:]:
        shared = shared.merge(table[on])
    values = np.stack([shared[on].merge(table, how="left")["value"] for table in tables])
    mean, low, high = metrics.summarise(values)
    return clip_intervals(shared.assign(value=mean, ci_low=low, ci_high=high))


def _exact(record: Record, name: str) -> Series:
    rows = record.results
    rows = rows[(rows["predictor"] == name) & (rows["condition"] != DOCUMENTS)]
    floor = rows.loc[rows["metric"] == "accuracy", "floor"].max()
    return Series(f"{name} (floor {floor:g})" if floor > 0 else name, name, rows, [record])


def pooled_table(found: list[Section]) -> pd.DataFrame:
    """Every model series, as the figures draw it."""
    tables = [
        series.results.drop(columns="run").assign(
            section=section.title, series=series.label, n_seeds=len(series.records)
        )
        for section in found
        for series in section.models
    ]
    first = ["section", "series", "n_seeds"]
    table = pd.concat(tables)
    return table[first + [column for column in table if column not in first]]

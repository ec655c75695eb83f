"""Group runs for display: sections share their prompts, and a series pools its training seeds."""

import re
import reprlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ginc.config.keys import LAW_KEYS, SCORING_KEYS
from ginc.evaluation import metrics
from ginc.evaluation.results import clip_intervals

KEYS = ["step", "condition", "example_length", "n_examples", "metric", "variant", "level"]
"""What tells apart the rows of one predictor in one run."""
_SHARED = ("world.", "eval.n_pool_concepts", *LAW_KEYS, *SCORING_KEYS)
_LONGEST_LABEL = 48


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
    out_of_date: pd.DataFrame
    """Its other rows, whose method has since changed. Nothing draws or pools them."""
    paper_corpus: str | None
    """The paper's name for its world and corpus, if it has one."""
    against: list[str]
    """Its `report.against`."""

    @cached_property
    def setup(self) -> str:
        """Equal for runs with the same prompts and exact answers."""
        shared = {key: value for key, value in _shared(self).items() if "world." not in key}
        return repr((self.world, shared))


@dataclass(frozen=True, eq=False)
class Series:
    """One line in a figure: an exact predictor, runs that differ in `train.seed` alone, or one of
    the paper's models."""

    label: str
    predictor: str
    results: pd.DataFrame
    records: list[Record]
    parameters: int | None = None
    published_layers: int | None = None

    def select(self, **wanted: Any) -> pd.DataFrame:
        rows = self.results
        for column, value in wanted.items():
            rows = rows[rows[column] == value]
        return rows

    def first_to_study(self, name: str) -> Record | None:
        """The first of its runs that has done a study. The study's figures show that run."""
        for record in self.records:
            if (record.results["condition"] == name).any():
                return record
        return None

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
    published: list[Series] = field(default_factory=list)

    @property
    def settings(self) -> dict[str, Any]:
        return self.records[0].settings

    @property
    def shared(self) -> dict[str, Any]:
        return _shared(self.records[0])

    @property
    def has_one_concept(self) -> bool:
        """Whether there is no concept to infer, so that every posterior is 1."""
        return self.settings["world.n_concepts"] == 1 and not self.settings["corpus.fresh_concepts"]

    def studied(self, name: str) -> dict[Series, list[pd.DataFrame]]:
        """For each series, its rows of a study in each of the runs that have done it."""
        found = {}
        for series in self.models + self.exact:
            own = f"condition == '{name}' and predictor == '{series.predictor}'"
            records = self.records if series in self.exact else series.records
            if tables := [rows for each in records if len(rows := each.results.query(own))]:
                found[series] = tables
        return found

    def curves(self, name: str) -> list[tuple[Series, pd.DataFrame]]:
        """The rows of a study to draw: each model's, and those of the exact predictors beside it.

        On documents an exact predictor reads the same windows as the model, so models with
        different contexts each bring their own exact rows. Equal ones are given once.
        """
        models: list[tuple[Series, pd.DataFrame]] = []
        exact: list[tuple[Series, pd.DataFrame]] = []
        for model in self.models:
            if (record := model.first_to_study(name)) is None:
                continue
            studied = record.results[record.results["condition"] == name]
            models.append((model, studied[studied["predictor"] == model.predictor]))
            for series in self.exact:
                rows = studied[studied["predictor"] == series.predictor]
                is_repeat = any(
                    earlier is series
                    and np.array_equal(earlier_rows["value"], rows["value"], equal_nan=True)
                    for earlier, earlier_rows in exact
                )
                if len(rows) and not is_repeat:
                    exact.append((series, rows))
        return models + exact

    def counterpart(self, model: Series, condition: str) -> Series | None:
        """The published model of its architecture, or else the deepest of its kind."""
        settings = model.records[0].settings
        is_full_size = settings["model.width"] == 768
        alike = [
            each
            for each in self.published
            if each.predictor == model.predictor and len(each.final(condition=condition))
        ]
        twins = [each for each in alike if each.published_layers == settings["model.n_layers"]]
        return (twins * is_full_size or alike or [None])[-1]

    def counterparts(self, condition: str) -> list[Series]:
        found = [self.counterpart(model, condition) for model in self.models]
        return [each for each in self.published if each in found]


def _shared(record: Record) -> dict[str, Any]:
    """The settings that decide the prompts and the exact answers."""
    keys = (*_SHARED, *["corpus.dataset"] * record.settings["prompts.imported"])
    return {key: value for key, value in record.settings.items() if key.startswith(keys)}


def sections(records: list[Record]) -> list[Section]:
    groups: dict[str, list[Record]] = {}
    for record in records:
        groups.setdefault(record.setup, []).append(record)
    titles = describe([_shared(group[0]) for group in groups.values()], list(groups.values()))
    return [
        Section(
            title or (f"The world of {group[0].name}" if len(groups) > 1 else ""),
            group,
            _models(group),
            _exact_series(group),
        )
        for title, group in zip(titles, groups.values(), strict=True)
    ]


def _exact_series(records: list[Record]) -> list[Series]:
    """Every run has the same exact rows, but one that an earlier ginc scored may have fewer."""
    record = max(records, key=lambda run: "regret" in set(run.results["metric"]))
    names = ["bayes", "prompt_bayes"] if record.settings["eval.prompt_bayes"] else ["bayes"]
    return [_exact(record, name) for name in names]


def describe(settings: list[dict[str, Any]], groups: list[list[Record]]) -> list[str]:
    """Tell groups apart by their settings or, where that is long, by their names in the grid."""
    spelled = _differences(settings)
    parts = [[re.split("[,/]", record.name) for record in group] for group in groups]
    own = [[part for part in names[0] if all(part in name for name in names)] for names in parts]
    named = [
        ", ".join(part for part in each if not all(part in other for other in own)) for each in own
    ]
    are_distinct = all(named) and len(set(named)) == len(named)
    return named if are_distinct and max(map(len, spelled)) > _LONGEST_LABEL else spelled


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


def _recipe(record: Record) -> dict[str, Any]:
    """The settings that tell apart the series of one section."""
    hidden = (*_SHARED, "train.seed")
    return {key: value for key, value in record.settings.items() if not key.startswith(hidden)}


def _models(records: list[Record]) -> list[Series]:
    groups: list[list[Record]] = []
    for record in records:
        for group in groups:
            # A repeat of one seed is no new draw, and pooling it would narrow the interval.
            seeds = [member.settings["train.seed"] for member in group]
            if _recipe(group[0]) == _recipe(record) and record.settings["train.seed"] not in seeds:
                group.append(record)
                break
        else:
            groups.append([record])

    series = []
    for kind in dict.fromkeys(group[0].settings["model.kind"] for group in groups):
        alike = [group for group in groups if group[0].settings["model.kind"] == kind]
        notes = describe([_recipe(group[0]) for group in alike], alike)
        for group, note in zip(alike, notes, strict=True):
            if notes.count(note) > 1:
                note = group[0].name
            if group[0].settings["train.targets"] == "exact" and "train.targets" not in note:
                note = f"{note}, exact targets".lstrip(", ")
            label = note if note.startswith(kind) else f"{kind} ({note})" if note else kind
            parameters = group[0].environment["parameters"]
            series.append(Series(label, kind, _pool(group, kind), group, parameters))
    return series


def _pool(records: list[Record], predictor: str) -> pd.DataFrame:
    """One run keeps its intervals over prompts; several get a t interval over their seeds.

    No cell of a pooled row is that of one seed alone. `value` and `reference` are means over the
    seeds, and any other cell is empty unless all the seeds agree on it.
    """
    tables = [record.results[record.results["predictor"] == predictor] for record in records]
    if len(tables) == 1:
        return tables[0]
    # Seeds may have logged different things while training; only what all have is pooled.
    matched_on = [*KEYS, "n", "floor", "emission_noise"]
    is_scatter_point = tables[0]["metric"].str.endswith(("_x", "_y"))  # of one trained model
    common = tables[0].loc[~is_scatter_point, matched_on]
    for table in tables[1:]:
        common = common.merge(table[matched_on])
    seeds = [common.merge(table, how="left")[list(table)] for table in tables]

    def by_seed(column: str) -> pd.DataFrame:
        return pd.concat([rows[column] for rows in seeds], axis="columns")

    pooled = seeds[0].copy()
    for column in pooled.columns.difference(matched_on):
        pooled[column] = pooled[column].where(_seeds_agree(by_seed(column)))
    mean, low, high = metrics.summarise(by_seed("value").to_numpy().T)
    # The seeds' posteriors may have been read against different concepts.
    has_both_bases = pooled["basis"].isna() & by_seed("basis").notna().all(axis="columns")
    return clip_intervals(
        pooled.assign(
            value=mean,
            ci_low=low,
            ci_high=high,
            reference=pooled["reference"].fillna(by_seed("reference").mean(axis=1, skipna=False)),
            basis=pooled["basis"].mask(has_both_bases, "both"),
            verdict=None,  # a verdict is on one trained model, even if all the seeds got the same
            margin=np.nan,
        )
    )


def _seeds_agree(cells: pd.DataFrame) -> np.ndarray:
    """For each row of (row, seed), whether its cells are all equal, or all empty."""
    codes = pd.factorize(cells.to_numpy().ravel())[0].reshape(cells.shape)
    return (codes == codes[:, :1]).all(axis=1)


def _exact(record: Record, name: str) -> Series:
    """An exact predictor's rows on the section's prompts, which are the same in every run.

    Its other rows are left out, because they can depend on the run: those on documents and in
    studies on the training context, and those of earlier steps on earlier settings.
    """
    rows = record.results
    is_final = rows["step"].isin([record.settings["train.steps"]])
    is_on_prompts = rows["condition"].isin(record.settings["prompts.conditions"])
    rows = rows[(rows["predictor"] == name) & is_final & is_on_prompts].assign(run=None)
    floor = rows.loc[rows["metric"] == "accuracy", "floor"].max()
    label = f"{name} (floor {floor:g})" if floor > 0 else name
    if name == "bayes" and record.settings["corpus.noise"] == 1:
        label = "bayes (uniform; a tie gives token 0)"
    if rows.loc[rows["metric"] == "accuracy", "approximation"].notna().any():
        label += " (approximate)"
    return Series(label, name, rows, [record])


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

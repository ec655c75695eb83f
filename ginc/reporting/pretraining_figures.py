"""Figures across runs whose pretraining differs, with a line or a column for each."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes

from ginc.reporting import style, wording
from ginc.reporting.pooling import Section, Series
from ginc.reporting.saving import Drawn
from ginc.reporting.style import curve, key, panels
from ginc.studies.between import MAX_DETOUR, detour

_MARKERS = "os^vD<>Ph*"
_LAST_ROW = 2**40  # a step after any real one
_DISTANCES = (
    "A place is 0 at the first and 1 at the second, by total variation at the queries. A pale dot "
    "is a place that says little, because the model is far from both: its distances to them add "
    f"up to over {MAX_DETOUR:g} times the distance between them."
)
_FAR: dict[str, Any] = {"alpha": 0.35, "marker": ".", "linestyle": "none"}
_GENERALISATION_ENDS = ("memorising", "generalising")
_FORMAT_ENDS = ("document_bayes", "prompt_bayes")
_EXACT_MARKS = {"memorising": "x", "generalising": "+", "bigram": "_"}
_ONE_SEED = "Bands are 95% intervals over prompts, for one training seed."


class Case(NamedTuple):
    label: str
    look: dict[str, Any]
    section: Section
    series: Series

    def study(self, name: str) -> pd.DataFrame:
        """Every predictor's rows, in the first of its runs that has done the study."""
        rows = (self.series.first_to_study(name) or self.series.records[0]).results
        return rows[rows["condition"] == name]

    def own(self, name: str) -> pd.DataFrame:
        rows = self.study(name)
        return rows[rows["predictor"] == self.series.predictor].sort_values("step", kind="stable")


def _cases(found: list[Section], study: str | None = None) -> list[Case]:
    pairs = [(section, series) for section in found for series in section.models]
    has_labels = len({series.label for _, series in pairs}) > 1
    is_grid = len({series.records[0].name for _, series in pairs}) == len(pairs) > 1
    cases = []
    for index, (section, series) in enumerate(pairs):
        label = ", ".join(filter(None, (section.title, series.label * has_labels))) or series.label
        if is_grid and len(series.records) == 1:
            label = series.records[0].name
        look = {"color": colormaps["tab10"](index % 10), "marker": _MARKERS[index % len(_MARKERS)]}
        cases.append(Case(label, look, section, series))
    return [case for case in cases if study is None or len(case.study(study))]


def _keys(cases: list[Case]) -> Iterator[Any]:
    return (key(case.label, **case.look) for case in cases)


def by_runs(found: list[Section]) -> Drawn:
    cases = _cases(found)
    columns = sorted(
        {
            (condition, length)
            for each in found
            for condition in each.settings["prompts.conditions"]
            for length in each.settings["prompts.example_lengths"]
        }
    )
    if not columns:
        return None
    figure, grid = panels(2, len(columns), sharex=True, sharey=True)
    for (condition, length), column in zip(columns, grid.T, strict=True):
        for case in cases:
            for series, axes in zip((case.series, case.section.exact[0]), column, strict=True):
                rows = series.final(condition=condition, example_length=length, metric="accuracy")
                curve(axes, rows, "n_examples", 100, **case.look)
        column[0].set_title(f"Example length {length}, {wording.CONCEPTS[condition]}")
        column[1].set_xlabel("Examples")
    grid[0, 0].set(ylabel="Accuracy of the model (%)", ylim=(-2, 103))
    grid[1, 0].set(ylabel="Of bayes for its corpus (%)")
    style.examples_axis(
        grid[0, 0], sorted({n for each in found for n in each.settings["prompts.n_examples"]})
    )
    style.add_legend(figure, *_keys(cases))
    inexact = [case.label for case in cases if "approximate" in case.section.exact[0].label]
    return figure, (
        "Accuracy against the number of examples, run by run. Bands are 95% intervals over "
        "prompts, or over seeds where there are several. "
        + "The sections below say what bayes assumes. "
        + f"It is approximate for {'; '.join(inexact)}. " * bool(inexact)
        + wording.context_note([case.series.results for case in cases])
    )


def _by_step(axes: Axes, cases: list[Case], study: str, query: str, scale: float = 1) -> None:
    for case in cases:
        curve(axes, case.own(study).query(query), "step", scale, **case.look)
    axes.set(xlabel="Training step", ylim=(-0.02 * scale, 1.03 * scale))
    style.log_axis(axes, "x")


def places(rows: pd.DataFrame, predictor: str, ends: tuple[str, str]) -> pd.DataFrame:
    """Pick a predictor's places between two ends, and mark those that lie far from both.

    Args:
        rows: Every predictor's rows of one `variant` of the generalisation or format study.
        predictor: Whose places to pick.
        ends: The names of the predictors at 0 and at 1.

    Returns:
        Its rows of places in order of step, with a column `is_far`.
    """
    by_step = rows[rows["predictor"] == predictor].sort_values("step", kind="stable")
    shares = by_step[by_step["metric"] == f"{ends[1]}_share"]
    if shares.empty:
        return shares.assign(is_far=False)
    to_first, to_second = (
        by_step.loc[by_step["metric"] == f"distance_to_{end}", "value"].to_numpy() for end in ends
    )
    span = rows.query(f"predictor == '{ends[0]}' and metric == 'distance_to_{ends[1]}'")["value"]
    return shares.assign(is_far=detour(to_first, to_second, span.item()) > MAX_DETOUR)


def _places_by_step(
    axes: Axes, cases: list[Case], study: str, variant: str, ends: tuple[str, str]
) -> None:
    for case in cases:
        rows = places(
            case.study(study).query(f"variant == '{variant}'"), case.series.predictor, ends
        )
        near, far = rows.copy(), rows[rows["is_far"]]
        near.loc[rows["is_far"], ["value", "ci_low", "ci_high"]] = np.nan
        axes.plot(far["step"].to_numpy(float), far["value"], color=case.look["color"], **_FAR)
        curve(axes, near, "step", **case.look)
    axes.set(xlabel="Training step", ylim=(-0.02, 1.03))
    style.log_axis(axes, "x")


def _has_places(cases: list[Case], study: str, ends: tuple[str, str]) -> bool:
    """A study gives no places if one of its ends is missing, or if the two agree."""
    return any((case.own(study)["metric"] == f"{ends[1]}_share").any() for case in cases)


def _generalisation_places(axes: Axes, cases: list[Case], variant: str) -> None:
    """Each model's place along training, and at the right edge that of a second pool."""
    _places_by_step(axes, cases, "generalisation", variant, _GENERALISATION_ENDS)
    axes.set_ylabel("Place; 1 is generalising")
    at_edge: dict[str, Any] = {"transform": axes.get_yaxis_transform(), "clip_on": False}
    for case in cases:
        pool = case.study("generalisation").query(
            f"predictor == 'second_pool' and variant == '{variant}' "
            "and metric == 'generalising_share'"
        )
        for place in pool["value"]:
            axes.plot(1, place, "<", color=case.look["color"], **at_edge)


def generalisation(found: list[Section]) -> Drawn:
    if not (cases := _cases(found, "generalisation")):
        return None
    has_places = _has_places(cases, "generalisation", _GENERALISATION_ENDS)
    widths = (3, 3, 2) if has_places else (3, 1)
    figure, grid = panels(2, len(widths), width_ratios=widths)
    figure.set_figheight(4.6)
    predictors = {name for case in cases for name in case.study("generalisation")["predictor"]}
    marks = {name: mark for name, mark in _EXACT_MARKS.items() if name in predictors}
    for variant, row in zip(("gold", "unseen"), grid, strict=True):
        accuracy, last = row[0], row[-1]
        where = f"variant == '{variant}' and metric =="
        _by_step(accuracy, cases, "generalisation", f"{where} 'accuracy'", 100)
        accuracy.set_ylabel(f"Accuracy (%), {wording.CONCEPTS[variant]}")
        if has_places:
            _generalisation_places(row[1], cases, variant)
        for index, case in enumerate(cases):
            rows = case.study("generalisation").query(f"{where} 'accuracy'").sort_values("step")
            values = 100 * rows.groupby("predictor")["value"].last()
            last.plot(index, values[case.series.predictor], **case.look)
            for name in marks.keys() & set(values.index):
                last.plot(index, values[name], marker=marks[name], color="black", markersize=5)
        last.set(
            ylabel="Final accuracy (%)",
            xlabel="Run",
            xticks=[],
            ylim=(-2, 103),
            xlim=(-1, len(cases)),
        )
    keys = list(_keys(cases))
    keys += [
        key(name, marker=mark, color="black", linestyle="none") for name, mark in marks.items()
    ]
    if has_places:
        keys.append(key("far from both", **_FAR))
        place_note = (
            f"{_DISTANCES} A finite pool partly memorises too, so a generaliser falls short of 1: "
            "a triangle on the right marks the place of a second, independent pool."
        )
    else:
        place_note = (
            "The model has no place between the two, because they agree or because the corpus "
            "repeats no concept to memorise."
        )
    style.add_legend(figure, *keys)
    return figure, (
        "The memorising predictor is bayes over the training concepts. The generalising one is "
        "bayes over a pool of fresh concepts, or over all pairs of the factors seen. "
        f"{place_note} {_ONE_SEED}"
    )


def phases(found: list[Section]) -> Drawn:
    def count(case: Case) -> float:
        settings = case.section.settings
        return np.inf if settings["corpus.fresh_concepts"] else settings["world.n_concepts"]

    cases = sorted(_cases(found, "generalisation"), key=count)
    if not 3 <= len(set(map(count, cases))) == len(cases):
        return None
    rows = pd.concat([case.own("generalisation").assign(x=count(case)) for case in cases])
    pools = pd.concat([case.study("generalisation").assign(x=count(case)) for case in cases])
    rows = pd.concat([rows, pools.query("predictor == 'second_pool'").assign(step=_LAST_ROW)])
    names = ["fresh" if count(case) == np.inf else f"{count(case):,}" for case in cases]
    steps, counts = sorted(set(rows["step"])), list(map(count, cases))
    shown = {
        "Accuracy, seen concepts": ("gold", "accuracy", "viridis"),
        "Accuracy, unseen concepts": ("unseen", "accuracy", "viridis"),
        "Memorising 0, generalising 1": ("unseen", "generalising_share", "RdBu"),
    }
    figure, (row,) = panels(1, len(shown), sharey=True)
    figure.set_figheight(3.1)
    for (title, (variant, metric, colours)), axes in zip(shown.items(), row, strict=True):
        own = rows[(rows["variant"] == variant) & (rows["metric"] == metric)]
        cells = own.pivot(index="step", columns="x", values="value").reindex(
            index=steps, columns=counts
        )
        image = axes.imshow(
            cells.to_numpy(float), colours, vmin=0, vmax=1, origin="lower", aspect="auto"
        )
        axes.set(title=title, xlabel="Concepts in training", facecolor="0.6")
        axes.set_xticks(range(len(cases)), names, rotation=90)
        axes.grid(visible=False)
        figure.colorbar(image, ax=axes)
    labels = ["second pool" if step == _LAST_ROW else step for step in steps]
    for column, case in enumerate(cases):
        unseen = case.study("generalisation").query("variant == 'unseen'")
        far = places(unseen, case.series.predictor, _GENERALISATION_ENDS).query("is_far")
        heights = [steps.index(step) for step in far["step"]]
        row[-1].plot([column] * len(heights), heights, "x", color="black")
    row[0].set(ylabel="Training step", yticks=range(len(steps)), yticklabels=labels)
    return figure, (
        "Accuracy, and the model's place on prompts from unseen concepts. The top row is bayes "
        "over a second, independent pool: where a generaliser lands. With fresh concepts there is "
        "nothing to memorise, and the world's own concepts are unseen too. A cross marks a place "
        "that says little, because the model is far from both predictors. Each column is of one "
        "training seed."
    )


def formats(found: list[Section]) -> Drawn:
    if not (cases := _cases(found, "format")):
        return None
    has_places = _has_places(cases, "format", _FORMAT_ENDS)
    figure, (row,) = panels(1, 2 if has_places else 1)
    accuracy = row[0]
    _by_step(accuracy, cases, "format", "metric == 'accuracy'", 100)
    accuracy.set_ylabel("Accuracy (%)")
    every = pd.concat([case.study("format") for case in cases]).query("metric == 'accuracy'")
    lines = {"document_bayes": "--", "prompt_bayes": ":"}
    for name, line in lines.items():
        for value in set(every.loc[every["predictor"] == name, "value"]):
            accuracy.axhline(100 * value, color="black", linestyle=line, linewidth=0.8)
    keys = list(_keys(cases))
    keys += [
        key(name, color="black", linestyle=line, linewidth=0.8) for name, line in lines.items()
    ]
    place_note = "The two agree, so the model has no place between them."
    if has_places:
        _places_by_step(row[1], cases, "format", "gold", _FORMAT_ENDS)
        row[1].set_ylabel("Place: documents to prompts")
        keys.append(key("far from both", **_FAR))
        place_note = _DISTANCES
    style.add_legend(figure, *keys)
    return figure, (
        "Between bayes over documents alone and prompt_bayes, at example length "
        f"{every['example_length'].max()}. {place_note} {_ONE_SEED}"
    )


def frequency(found: list[Section]) -> Drawn:
    if not (cases := _cases(found, "frequency")):
        return None
    things = {"concept": "the concept", "query tokens": "the query's tokens", "label": "the label"}
    if all(case.section.has_one_concept for case in cases):
        del things["concept"]
    figure, grid = panels(2, len(things), sharex="col", sharey=True)
    for (variant, thing), column in zip(things.items(), grid.T, strict=True):
        for case in cases:
            rows = case.study("frequency").query(f"variant == '{variant}' and metric == 'accuracy'")
            count = rows["n_examples"].max()
            for name, axes in zip((case.series.predictor, "bayes"), column, strict=True):
                own = rows[(rows["predictor"] == name) & (rows["n_examples"] == count)]
                curve(axes, own[own["level"] > 0], "level", 100, **case.look)
            noisy = case.own("frequency").query(
                f"variant == '{variant}' and metric == 'noisy_bayes_accuracy' "
                f"and n_examples == {count} and level > 0"
            )
            column[0].plot(noisy["level"], 100 * noisy["value"], ":", color=case.look["color"])
        column[1].set_xlabel(f"Share in pretraining\nof {thing}")
        style.log_axis(column[1], "x")
    grid[0, 0].set(ylabel="Accuracy of the model (%)", ylim=(-2, 103))
    grid[1, 0].set(ylabel="Of bayes for its corpus (%)")
    keys, noise_note = list(_keys(cases)), ""
    if any((case.own("frequency")["metric"] == "noisy_bayes_accuracy").any() for case in cases):
        keys.append(key("noisy bayes", linestyle=":"))
        noise_note = (
            "Noisy bayes has noise on its logits, blind to frequency, that brings it as near to "
            "the model's accuracy as noise can. Its slope shows which groups hold more near ties. "
        )
    style.add_legend(figure, *keys)
    return figure, (
        f"Accuracy with {count} examples, in up to ten equal groups of queries. For a query's "
        "tokens the share is their geometric mean, and a share of 0 is not drawn. "
        f"{noise_note}{_ONE_SEED}"
    )


def descriptions(found: list[Section]) -> Drawn:
    if not (cases := _cases(found, "descriptions")):
        return None
    colours = {"right": style.PALETTE[2], "none": "black", "wrong": style.PALETTE[4]}
    figure, grid = panels(2, len(cases), sharex=True, sharey=True)
    for case, column in zip(cases, grid.T, strict=True):
        for name, axes in zip((case.series.predictor, "bayes"), column, strict=True):
            rows = case.study("descriptions").query(f"predictor == '{name}'")
            for variant, colour in colours.items():
                own = rows.query(f"variant == '{variant}' and metric == 'accuracy'")
                curve(axes, own, "n_examples", 100, color=colour, marker="o")
            note = _worth_note(rows)
            axes.set_title(f"{wording.wrapped(case.label)}\n" * (axes is column[0]) + note)
        column[1].set_xlabel("Examples")
    style.examples_axis(grid[0, 0], sorted(set(rows["n_examples"])))
    grid[0, 0].set(ylabel="Accuracy of the model (%)", ylim=(-2, 103))
    grid[1, 0].set(ylabel="Of bayes for its corpus (%)")
    style.add_legend(figure, *(key(name, color=each, marker="o") for name, each in colours.items()))
    return figure, (
        "Prompts that open with the right description, none, or a wrong one. A description is "
        "worth the number of examples that give as much accuracy as it does alone. There is no "
        f"such number where examples are not shown to help. {_ONE_SEED}"
    )


def _worth_note(rows: pd.DataFrame) -> str:
    worth = rows.loc[rows["metric"] == "examples_worth", "value"]
    if worth.empty:
        return ""
    if np.isnan(worth.item()):
        return "no clear gain from examples"
    if np.isinf(worth.item()):
        return f"worth over {rows['n_examples'].max()}"
    return f"worth {worth.item():.1f}"


STUDY_FIGURES = {
    each.__name__: each for each in (generalisation, phases, formats, frequency, descriptions)
}

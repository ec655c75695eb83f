"""The figures of one section of a report, each with its caption."""

import itertools
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from ginc.evaluation.exact import FLOOR_RANGE
from ginc.evaluation.results import DOCUMENTS
from ginc.reporting import (
    bayes_figure,
    convergence_figure,
    method_figures,
    study_figures,
    style,
    wording,
)
from ginc.reporting.pooling import Section, Series
from ginc.reporting.saving import Drawn, SavedFigure, save
from ginc.reporting.style import GREY, curve, key, legend, look, panels

_HATCH: dict[str, Any] = {
    "facecolor": "none",
    "edgecolor": "0.6",
    "hatch": "//////",
    "linewidth": 0,
}


def save_figures(
    section: Section, folder: Path, prefix: str, failures: list[str] | None = None
) -> Iterator[SavedFigure]:
    """Draw those figures that the section has results for. The other arguments are `save`'s."""
    drawers = {name: partial(draw, section) for name, draw in FIGURES.items()}
    return save(drawers, folder, prefix, failures)


def _by_examples(
    section: Section, drawn: list[Series], rows: list[tuple[str, str, str]]
) -> tuple[Figure, np.ndarray, list[Any]]:
    """A column for each length, and a row for each (condition, metric, axis label)."""
    lengths = section.settings["prompts.example_lengths"]
    figure, grid = panels(len(rows), len(lengths), sharex=True, sharey="row")
    is_beyond = False
    for (condition, metric, label), row in zip(rows, grid, strict=True):
        row[0].set_ylabel(label)
        for length, axes in zip(lengths, row, strict=True):
            for series in reversed(drawn):
                if series.published_layers and series not in section.counterparts(condition):
                    continue
                found = series.final(condition=condition, metric=metric, example_length=length)
                scale = 100 if metric in ("accuracy", "regret") else 1
                curve(axes, found, "n_examples", scale, **look(section, series))
                is_beyond |= bool(found["beyond_context"].any())
    for length, top, bottom in zip(lengths, grid[0], grid[-1], strict=True):
        top.set_title(f"Example length {length}")
        bottom.set_xlabel("Examples")
    style.examples_axis(grid[0, 0], section.settings["prompts.n_examples"])
    return figure, grid, [style.hollow_key()] * is_beyond


def _accuracy(section: Section) -> Drawn:
    conditions = section.settings["prompts.conditions"]
    if not conditions:
        return None
    published = [series for each in conditions for series in section.counterparts(each)]
    drawn = section.models + list(dict.fromkeys(published)) + section.exact
    rows = [(each, "accuracy", f"Accuracy (%)\n{wording.CONCEPTS[each]}") for each in conditions]
    with_regret = [
        each
        for each in conditions
        if any(len(line.final(condition=each, metric="regret")) for line in drawn)
    ]
    for each in with_regret[:1]:
        rows.append((each, "regret", f"Regret (points)\n{wording.CONCEPTS[each]}"))
    figure, grid, marks = _by_examples(section, drawn, rows)
    bayes, vocab_size = section.exact[0], section.records[0].vocab_size
    floors = ["accuracy", *(f"accuracy_at_floor_{floor:g}" for floor in FLOOR_RANGE)]
    has_floor = not bayes.select(metric=floors[1]).empty
    for condition, row in zip(conditions, grid, strict=False):
        for length, axes in zip(section.settings["prompts.example_lengths"], row, strict=True):
            axes.axhline(100 / vocab_size, color=GREY, linestyle=":")
            axes.set_ylim(-2, 103)
            if has_floor:
                found = [
                    bayes.final(condition=condition, example_length=length, metric=metric)
                    for metric in floors
                ]
                values = 100 * np.stack([each["value"] for each in found])
                along = found[0]["n_examples"].to_numpy(float)
                axes.fill_between(along, values.min(axis=0), values.max(axis=0), zorder=1, **_HATCH)
    if has_floor:
        marks.append(Patch(label="bayes, floors {:g} to {:g}".format(*FLOOR_RANGE), **_HATCH))
    legend(figure, section, drawn, key("chance", linestyle=":"), *marks)
    return figure, (
        "How often the most probable next token is the label, against the number of examples "
        f"before the query. Chance is 1 in {vocab_size}. "
        + (f"{wording.REGRET} " if with_regret else "")
        + f"{wording.prompt_notes(section)} "
        + wording.published_note(drawn)
    )


def _posterior(section: Section) -> Drawn:
    if "gold" not in section.settings["prompts.conditions"] or section.has_one_concept:
        return None

    def measured(series: Series, metric: str) -> bool:
        return not series.final(condition="gold", metric=metric).empty

    read = [series for series in section.models if measured(series, "true_concept_mass")]
    # With fresh concepts, the true one is not among those that bayes weighs.
    has_mass = any(measured(series, "true_concept_mass") for series in read + section.exact)
    rows = [("gold", "posterior_entropy", "Entropy (nats)")]
    if has_mass:
        rows.insert(0, ("gold", "true_concept_mass", "Mass on the true concept"))
    figure, grid, marks = _by_examples(section, read + section.exact, rows)
    if has_mass:
        grid[0, 0].set_ylim(0, 1.03)
    legend(figure, section, read + section.exact, *marks)
    readings = pd.concat([series.final(condition="gold") for series in section.models])
    return figure, (
        "How the posterior over concepts concentrates on prompts from seen concepts, after "
        f"the query's input. {wording.read_out_note(readings)} "
        + wording.prompt_notes(section, ["gold"])
    )


def _distance(section: Section) -> Drawn:
    conditions = [
        each for each in section.settings["prompts.conditions"] if each != "reference-ood"
    ]
    if not conditions:  # many of its queries have no true distribution
        return None
    condition = conditions[0]
    rows = [
        (condition, "cross_entropy", "Cross-entropy (nats)"),
        (condition, "kl_to_bayes", "KL to bayes (nats)"),
    ]
    drawn = [*section.models, section.exact[0]]
    figure, _, marks = _by_examples(section, drawn, rows)
    legend(figure, section, drawn, *marks)
    return figure, (
        f"At the query, on prompts from {wording.CONCEPTS[condition]}: cross-entropy against "
        "the true concept's next-token distribution, and KL(bayes ‖ model). "
        + wording.prompt_notes(section, [condition])
    )


def _emergence(section: Section) -> Drawn:
    def during_training(series: Series) -> pd.DataFrame:
        rows = series.select(condition="gold")
        scored = rows[rows["step"] == 0]  # as many examples as the log has, at every step
        return (
            rows.merge(scored[["example_length", "n_examples", "metric"]])
            .query("step > 0")
            .sort_values("step")
        )

    logs = {series: rows for series in section.models if len(rows := during_training(series))}
    if not logs:
        return None
    every = pd.concat(logs.values())
    lengths, counts = (sorted(set(every[name])) for name in ("example_length", "n_examples"))
    lines = dict(zip(counts[::-1], ["-", "--", "-.", ":"] * len(counts), strict=False))
    measures = [("accuracy", "Accuracy (%)", 100)]
    if not section.has_one_concept:
        measures.append(("true_concept_mass", "Mass on the true concept", 1))
    measures = [each for each in measures if each[0] in set(every["metric"])]
    figure, grid = panels(len(measures), len(lengths), sharex=True, sharey="row")
    bayes = section.exact[0]
    for (metric, label, scale), row in zip(measures, grid, strict=True):
        row[0].set(ylabel=label, ylim=(-0.02 * scale, 1.03 * scale))
        for (length, axes), (count, line) in itertools.product(
            zip(lengths, row, strict=True), lines.items()
        ):
            where = {"metric": metric, "example_length": length, "n_examples": count}
            for value in bayes.final(condition="gold", **where)["value"]:
                axes.axhline(scale * value, color="black", linestyle=line, linewidth=0.8)
            for series, rows in logs.items():
                own = look(section, series) | ({} if line == "-" else {"markersize": 0})
                curve(axes, rows.merge(pd.DataFrame([where])), "step", scale, linestyle=line, **own)
    for length, top, bottom in zip(lengths, grid[0], grid[-1], strict=True):
        top.set_title(f"Example length {length}")
        bottom.set_xlabel("Training step")
        style.log_axis(bottom, "x")
    marks = [
        key(f"{count} examples", linestyle=line, color="0.7", linewidth=2)
        for count, line in lines.items()
    ]
    if bayes.final(condition="gold").merge(every[["example_length", "n_examples"]]).size:
        marks.insert(0, key(bayes.label, color="black", linewidth=0.8))
    legend(figure, section, list(logs), *marks)
    sizes = sorted(set(every["n"]))
    return figure, " ".join(
        (
            "Accuracy on prompts from seen concepts as training goes on.",
            "" if section.has_one_concept else wording.read_out_note(every),
            "The gap between a model's lines is what it gains from examples." * (len(counts) > 1),
            wording.bands(section, " or ".join(f"{size:,}" for size in sizes) + " prompts"),
            wording.context_note([every]),
        )
    )


def _loss(section: Section) -> Drawn:
    n_documents = section.settings["corpus.n_validation_documents"]
    if n_documents == 0:
        return None
    figure, ((left, right),) = panels(1, 2, sharex=True)
    floors = set()
    for series in section.models:
        training, held_out, distance = (
            series.select(condition=DOCUMENTS, metric=metric).query("step > 0").sort_values("step")
            for metric in ("train_loss", "loss", "kl_to_bayes")
        )
        own = look(section, series)
        left.plot(training["step"], training["value"], color=own["color"], linewidth=0.6)
        curve(left, held_out, "step", **own)
        curve(right, distance, "step", **own)
        exact = f"predictor == 'bayes' and condition == '{DOCUMENTS}' and metric == 'loss'"
        floors |= set(series.records[0].results.query(exact)["value"])
    for floor in floors:
        left.axhline(floor, color="black", linewidth=0.8)
    left.set(xlabel="Training step", ylabel="Loss (nats a token)")
    right.set(xlabel="Training step", ylabel="KL to bayes (nats a token)")
    style.log_axis(left, "x")
    style.log_axis(right, "y")
    marks = [key("Bayes loss", color="black", linewidth=0.8), key("training loss", linewidth=0.6)]
    legend(figure, section, section.models, *marks)
    return figure, (
        "Loss on held-out documents, and KL(bayes ‖ model) over all their positions. The Bayes "
        "loss is exact, on the same windows as the model. The training loss is the mean over the "
        "hundredth of the run up to each step. "
        + wording.bands(section, f"{n_documents:,} documents")
    )


FIGURES = {
    "accuracy": _accuracy,
    "posterior": _posterior,
    "distance": _distance,
    "emergence": _emergence,
    "loss": _loss,
    "positions": study_figures.positions,
    "bayes": bayes_figure.draw,
    "convergence": convergence_figure.draw,
    "probes": study_figures.probes,
    "probes-by-step": study_figures.probes_by_step,
    "geometry": study_figures.geometry,
    "demonstrations": method_figures.demonstrations,
    "demonstration-effects": method_figures.demonstration_effects,
    "recognition": method_figures.recognition,
    "recognition-by-size": method_figures.recognition_by_size,
    "retrieval": method_figures.retrieval,
    "ordering": study_figures.ordering,
    "orderers": method_figures.orderers,
    "selection": method_figures.selection,
    "bias": method_figures.bias,
}

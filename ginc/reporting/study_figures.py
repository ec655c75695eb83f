"""The figure of each study."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import hsv_to_rgb
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from ginc.reporting import style, wording
from ginc.reporting.pooling import Section, Series
from ginc.reporting.saving import Drawn
from ginc.reporting.style import GREY, curve, key, legend, look, panels

_CONTROLS = {"untrained": "--", "shuffled targets": ":"}
_COUNTING: dict[str, Any] = {"color": style.PALETTE[5], "linestyle": "-."}
_TARGET_LABELS = {
    "concept": "R² of the posterior\nover concepts",
    "state": "R² of the belief\nabout the state",
}


def positions(section: Section) -> Drawn:
    curves = section.curves("positions")
    if not curves:
        return None
    every = pd.concat([rows for _, rows in curves])
    labels = {
        "true_concept_mass": "Mass on the true concept",
        "loss": "Loss (nats)",
        "kl_to_bayes": "KL to bayes (nats)",
    }
    if section.has_one_concept or not _has_values(every, "true_concept_mass"):
        del labels["true_concept_mass"]
    figure, (row,) = panels(1, len(labels), sharex=True)
    for (metric, label), axes in zip(labels.items(), row, strict=True):
        for series, rows in reversed(curves):
            curve(axes, rows[rows["metric"] == metric], "level", **look(section, series))
        axes.set(xlabel="Tokens read", ylabel=label)
        style.log_axis(axes, "x")
        if metric == "true_concept_mass":
            axes.set_ylim(0, 1.03)
    style.add_legend(figure, *_keys(section, dict(curves)))
    return figure, (
        f"Along a window of a document, where bayes is exact. {wording.read_out_note(every)} "
        f"Bands are 95% intervals over {every['n'].max():,} windows, for one training seed."
    )


def _has_values(rows: pd.DataFrame, metric: str) -> bool:
    return bool(rows.loc[rows["metric"] == metric, "value"].notna().any())


def _keys(section: Section, drawn: Iterable[Series]) -> list[Line2D]:
    """On documents `bayes` takes no floor, so its label has none."""
    names = {each: each.label if each in section.models else each.predictor for each in drawn}
    return [key(name, **look(section, series)) for series, name in names.items()]


def _probed_targets(tables: Iterable[pd.DataFrame]) -> list[str]:
    """A posterior that never varies has no R², as when the corpus has one concept."""
    if any(_has_values(rows, "concept_r_squared") for rows in tables):
        return ["concept", "state"]
    return ["state"]


def _by_layer(axes: Axes, rows: pd.DataFrame, series_look: dict[str, Any]) -> None:
    """One model's R² for one target, with its controls."""
    for variant, scores in rows.groupby("variant"):
        if variant == "last tokens":
            axes.axhline(scores["value"].item(), color=GREY, linestyle="-.")
        elif variant == "pair counts":
            axes.axhline(scores["value"].item(), **_COUNTING)
        elif variant in _CONTROLS:
            control: dict[str, Any] = {"linestyle": _CONTROLS[variant], "markersize": 0}
            curve(axes, scores, "level", **series_look | control)
        else:
            curve(axes, scores, "level", **series_look)
    axes.set(xlabel="Layer", ylim=(-0.1, 1.03))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))


def _decoded_mass(axes: Axes, rows: pd.DataFrame, series_look: dict[str, Any]) -> None:
    """One predictor's mass on the true concept at the queries, with its controls."""
    masses = rows[rows["metric"] == "true_concept_mass"]
    curve(axes, masses, "n_examples", **series_look)
    control_looks = {
        "untrained": {"color": series_look["color"], "linestyle": _CONTROLS["untrained"]},
        "last tokens": {"color": GREY, "linestyle": "-."},
        "pair counts": _COUNTING,
    }
    for variant, points in rows[rows["metric"] == "control_mass"].groupby("variant"):
        curve(axes, points, "n_examples", **control_looks[variant])
    if len(masses):
        style.examples_axis(axes, masses["n_examples"].tolist())
    axes.set(xlabel="Examples", ylim=(0, 1.03))


def probes(section: Section) -> Drawn:
    curves = section.curves("probes")
    if not curves:
        return None
    lengths = section.settings["prompts.example_lengths"]
    if not section.settings["prompts.conditions"]:
        lengths = []
    targets = _probed_targets(rows for _, rows in curves)
    has_mass = bool(lengths) and "concept" in targets
    figure, grid = panels(len(targets) + has_mass, 1 + len(lengths), sharey="row")
    for length, column in zip([None, *lengths], grid.T, strict=True):
        column[0].set_title(f"Example length {length}" if length else "Documents")
        for series, all_lengths in reversed(curves):
            rows = all_lengths[all_lengths["example_length"].fillna(0) == (length or 0)]
            series_look = look(section, series)
            for target, axes in zip(targets, column, strict=False):
                _by_layer(axes, rows[rows["metric"] == f"{target}_r_squared"], series_look)
            if length and has_mass:
                _decoded_mass(column[-1], rows, series_look)
    for target, row in zip(targets, grid, strict=False):
        row[0].set_ylabel(_TARGET_LABELS[target])
    if has_mass:
        grid[-1, 0].remove()
        grid[-1, 1].set_ylabel("Decoded mass on\nthe true concept")
        grid[-1, 1].tick_params(labelleft=True)
    marks = [key(name, linestyle=line) for name, line in _CONTROLS.items()]
    marks.append(key("last 3 tokens alone", linestyle="-."))
    counting_note = ""
    if any("pair counts" in set(rows["variant"]) for _, rows in curves):
        marks.append(key("counts of pairs alone", **_COUNTING))
        counting_note = (
            "A probe on counts of tokens and adjacent pairs does the inference by itself, so a "
            "model shows no more than counting unless it beats that line. "
        )
    drawn = [series for series in dict(curves) if has_mass or series in section.models]
    legend(figure, section, drawn, *marks)
    return figure, (
        "Linear probes from each layer to what bayes believes, scored on held-out sequences, "
        "beside their controls. "
        + counting_note
        + "The last row decodes each model's best layer at the queries. " * has_mass
        + "Bands are 95% intervals over sequences, for one training seed."
    )


def probes_by_step(section: Section) -> Drawn:
    drawn = {
        series: rows
        for series, (rows, *_) in section.studied("probes").items()
        if (rows["metric"] == "decoded_mass").any()
    }
    if not drawn:
        return None
    targets = _probed_targets(drawn.values())
    has_mass = "concept" in targets
    figure, (row,) = panels(1, len(targets) + has_mass, sharex=True, sharey=True)
    every = pd.concat(drawn.values()).query("metric == 'decoded_mass'")
    along = "level" if every["n_examples"].isna().all() else "n_examples"
    lines = {}
    for series, rows in drawn.items():
        series_look = look(section, series)
        by_metric = dict(list(rows.sort_values("step").groupby("metric")))
        for target, axes in zip(targets, row, strict=False):
            curve(axes, by_metric[f"best_{target}_r_squared"], "step", **series_look)
            axes.set_title(_TARGET_LABELS[target].replace("\n", " "))
        if not has_mass:
            continue
        masses = by_metric["decoded_mass"]
        for place, line in {masses[along].min(): "--", masses[along].max(): "-"}.items():
            lines[place] = line
            points = masses[masses[along] == place]
            curve(row[-1], points, "step", linestyle=line, **series_look)
            exact_mass = points["reference"].mean()
            row[-1].axhline(exact_mass, color="black", linestyle=line, linewidth=0.8)
    for axes in row:
        axes.set(xlabel="Training step", ylim=(-0.05, 1.03))
        style.log_axis(axes, "x")
    marks = []
    if has_mass:
        row[-1].set_title("Decoded mass on the true concept")
        unit = "tokens" if along == "level" else "examples"
        marks.append(key("bayes", color="black", linewidth=0.8))
        marks += [key(f"{place:g} {unit}", linestyle=line) for place, line in lines.items()]
    legend(figure, section, list(drawn), *marks)
    length = every["example_length"].max()
    return figure, (
        "Probes of the best layer as training goes on, fitted afresh at each step, on "
        + ("documents. " if along == "level" else f"prompts of example length {length}. ")
        + "Bands are 95% intervals over held-out sequences, for one training seed."
    )


def geometry(section: Section) -> Drawn:
    drawn = {
        key: value for key, value in section.studied("probes").items() if key in section.models
    }
    if not drawn:
        return None
    targets = _probed_targets(tables[0] for tables in drawn.values())
    figure, grid = panels(len(drawn), 2 * len(targets))
    for (series, (rows, *_)), row in zip(drawn.items(), grid, strict=True):
        for name, pair in zip(targets, row.reshape(-1, 2), strict=True):
            exact, decoded = (
                [
                    rows.query(f"metric == '{name}_{axis}' and variant == '{variant}'")[
                        "value"
                    ].to_numpy()
                    for axis in "xy"
                ]
                for variant in ("exact", "decoded")
            )
            place = exact[0] + 1j * exact[1]
            reach = np.abs(place) / (np.abs(place).max() or 1)
            colours = hsv_to_rgb(
                np.c_[np.angle(place) / (2 * np.pi) % 1, reach**0.5, 0.4 + 0.4 * reach]
            )
            pair[1].sharex(pair[0])
            pair[1].sharey(pair[0])
            for axes, points, title in zip(
                pair, (exact, decoded), ("exact", "decoded"), strict=True
            ):
                axes.scatter(*points, s=4, c=colours, linewidths=0)
                axes.set(
                    title=f"{name.capitalize()}, {title}", xticks=[], yticks=[], aspect="equal"
                )
                axes.spines[:].set_visible(False)
        row[0].set_ylabel(wording.wrapped(series.label))
    return figure, (
        "Beliefs on held-out documents, exact and as decoded from the best layer. Each concept is "
        "a corner of a polygon, and beliefs about the state are shown by their first two principal "
        "components. A point's colour is that of its exact place. Each row is of one training seed."
    )


def ordering(section: Section) -> Drawn:
    drawn = section.studied("ordering")
    if not drawn:
        return None
    measured = (tables[0].query("metric == 'accuracy_spread'") for tables in drawn.values())
    lengths = sorted(set.intersection(*(set(rows["example_length"]) for rows in measured)))
    if not lengths:
        return None
    figure, grid = panels(len(drawn), len(lengths), sharex=True, sharey=True)
    for (series, tables), row in zip(drawn.items(), grid, strict=True):
        row[0].set_ylabel(wording.wrapped(f"Accuracy (%)\n{series.label}"))
        # One seed's: a mean over seeds would hide each model's own sensitivity.
        for length, axes in zip(lengths, row, strict=True):
            rows = tables[0].query(f"example_length == {length}")
            dots, values = rows[rows["metric"] == "accuracy"], rows.set_index("metric")["value"]
            across = dots.groupby("level").cumcount() / dots["variant"].nunique() - 0.5
            along, colour = dots["level"] + 1 + 0.6 * across, look(section, series)["color"]
            axes.scatter(along, 100 * dots["value"], s=3, color=colour, linewidths=0)
            spread, gain = 100 * values["accuracy_spread"], 100 * values["held_out_gain"]
            heading = f"Example length {length}\n" * (row[0] is grid[0, 0])
            axes.set(title=f"{heading}spread {spread:.1f}, held out {gain:.1f}", ylim=(-2, 103))
    for axes in grid[-1]:
        axes.set(xlabel="Set of examples", xticks=np.unique(dots["level"]) + 1)
    return figure, (
        f"Each dot is one order of a set of {dots['n_examples'].max()} examples, on the set's "
        f"{dots['n'].max()} queries, for one training seed. Each set has its own concept and start "
        "property. The spread is the best order's accuracy less the worst's, in points, averaged "
        "over sets. Held out, those two orders are chosen on half of the queries and scored on "
        "the rest, which removes the share of the spread that is chance."
    )

"""The figure of each study."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import hsv_to_rgb
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from ginc.reporting import style, wording
from ginc.reporting.pooling import Section, Series
from ginc.reporting.saving import Drawn
from ginc.reporting.style import GREY, curve, key, legend, look, panels

_CONTROLS = {"untrained": "--", "shuffled targets": ":"}
_COUNTING: dict[str, Any] = {"color": style.PALETTE[5], "linestyle": "-."}


def positions(section: Section) -> Drawn:
    drawn = section.studied("positions")
    if not drawn:
        return None
    labels = {
        "true_concept_mass": "Mass on the true concept",
        "loss": "Loss (nats)",
        "kl_to_bayes": "KL to bayes (nats)",
    }
    figure, (row,) = panels(1, len(labels), sharex=True)
    for (metric, label), axes in zip(labels.items(), row, strict=True):
        for series, (rows, *_) in reversed(drawn.items()):
            curve(axes, rows[rows["metric"] == metric], "level", **look(section, series))
        axes.set(xlabel="Tokens read", ylabel=label)
        style.log_axis(axes, "x")
    row[0].set_ylim(0, 1.03)
    style.add_legend(figure, *_keys(section, drawn))
    every = pd.concat([tables[0] for tables in drawn.values()])
    return figure, (
        f"Along a window of a document, where bayes is exact. {wording.read_out_note(every)} "
        f"Bands are 95% intervals over {every['n'].max():,} windows, for one training seed."
    )


def _keys(section: Section, drawn: dict[Series, list[pd.DataFrame]]) -> list[Line2D]:
    """On documents `bayes` takes no floor, so its label has none."""
    names = {each: each.label if each in section.models else each.predictor for each in drawn}
    return [key(name, **look(section, series)) for series, name in names.items()]


def probes(section: Section) -> Drawn:
    drawn = section.studied("probes")
    if not drawn:
        return None
    lengths = section.settings["prompts.example_lengths"] * bool(
        section.settings["prompts.conditions"]
    )
    figure, grid = panels(2 + bool(lengths), 1 + len(lengths), sharey="row")
    for length, column in zip([None, *lengths], grid.T, strict=True):
        column[0].set_title(f"Example length {length}" if length else "Documents")
        for series, (rows, *_) in reversed(drawn.items()):
            rows, own = (
                rows[rows["example_length"].fillna(0) == (length or 0)],
                look(section, series),
            )
            for name, axes in zip(("concept", "state"), column, strict=False):
                for variant, scores in rows[rows["metric"] == f"{name}_r_squared"].groupby(
                    "variant"
                ):
                    if variant == "last tokens":
                        axes.axhline(scores["value"].item(), color=GREY, linestyle="-.")
                    elif variant == "pair counts":
                        axes.axhline(scores["value"].item(), **_COUNTING)
                    else:
                        control: dict = {"linestyle": _CONTROLS.get(variant), "markersize": 0}
                        curve(
                            axes, scores, "level", **own | (control if variant in _CONTROLS else {})
                        )
                axes.set(xlabel="Layer", ylim=(-0.1, 1.03))
                axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
            if length:
                masses = rows[rows["metric"] == "true_concept_mass"]
                curve(column[2], masses, "n_examples", **own)
                controls = rows[rows["metric"] == "control_mass"]
                control_looks = {
                    "untrained": {"color": own["color"], "linestyle": _CONTROLS["untrained"]},
                    "last tokens": {"color": GREY, "linestyle": "-."},
                    "pair counts": _COUNTING,
                }
                for variant, points in controls.groupby("variant"):
                    curve(column[2], points, "n_examples", **control_looks[variant])
                style.examples_axis(column[2], masses["n_examples"].tolist())
                column[2].set(xlabel="Examples", ylim=(0, 1.03))
    grid[0, 0].set_ylabel("R² of the posterior\nover concepts")
    grid[1, 0].set_ylabel("R² of the belief\nabout the state")
    if lengths:
        grid[2, 0].remove()
        grid[2, 1].set_ylabel("Decoded mass on\nthe true concept")
        grid[2, 1].tick_params(labelleft=True)
    marks = [key(name, linestyle=line) for name, line in _CONTROLS.items()]
    marks.append(key("last 3 tokens alone", linestyle="-."))
    counting_note = ""
    if any("pair counts" in set(rows["variant"]) for rows, *_ in drawn.values()):
        marks.append(key("counts of pairs alone", **_COUNTING))
        counting_note = (
            "A probe on counts of tokens and adjacent pairs does the inference by itself, so a "
            "model shows no more than counting unless it beats that line. "
        )
    legend(figure, section, list(drawn), *marks)
    return figure, (
        "Linear probes from each layer to what bayes believes, scored on held-out sequences, "
        "beside their controls. "
        + counting_note
        + "The last row decodes each model's best layer at the queries. " * bool(lengths)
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
    figure, ((concept, state, mass),) = panels(1, 3, sharex=True, sharey=True)
    for series, rows in drawn.items():
        own, of = look(section, series), dict(list(rows.sort_values("step").groupby("metric")))
        curve(concept, of["best_concept_r_squared"], "step", **own)
        curve(state, of["best_state_r_squared"], "step", **own)
        masses = of["decoded_mass"]
        along = "level" if masses["n_examples"].isna().all() else "n_examples"
        lines = {masses[along].min(): "--", masses[along].max(): "-"}
        for place, line in lines.items():
            curve(mass, points := masses[masses[along] == place], "step", linestyle=line, **own)
            mass.axhline(points["reference"].mean(), color="black", linestyle=line, linewidth=0.8)
    concept.set(title="R² of the posterior over concepts", ylim=(-0.05, 1.03))
    state.set(title="R² of the belief about the state")
    mass.set(title="Decoded mass on the true concept")
    for axes in (concept, state, mass):
        axes.set_xlabel("Training step")
        style.log_axis(axes, "x")
    unit = "tokens" if along == "level" else "examples"
    marks = [key(f"{place:g} {unit}", linestyle=line) for place, line in lines.items()]
    legend(figure, section, list(drawn), key("bayes", color="black", linewidth=0.8), *marks)
    length = masses["example_length"].max()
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
    figure, grid = panels(len(drawn), 4)
    for (series, (rows, *_)), row in zip(drawn.items(), grid, strict=True):
        for name, pair in zip(("concept", "state"), row.reshape(2, 2), strict=True):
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
        "components. A point's colour is that of its exact place."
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

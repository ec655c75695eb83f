"""The figure of the `bayes` study: the shares of each gap, and what lies behind the verdicts."""

import textwrap
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import logit

from ginc.reporting import style
from ginc.reporting.pooling import Section
from ginc.reporting.saving import Drawn
from ginc.reporting.style import GREY, curve, key, look
from ginc.reporting.verdicts import finding, overall, percent
from ginc.studies.bayes.curves import N_FITTED

PART_COLOURS = {"wrong_world": "#56B4E9", "wrong_rule": "#CC79A7", "unexplained": GREY}
_LEAST_BLOCKS = 10  # a bin that fewer blocks reach rests on a handful of tokens
_LAWS = {"bayesian": "-", "power": "--", "logistic": ":"}
_PANELS = {
    "evidence": ("Log odds by Bayes' rule", "Log odds read out"),
    "prior": ("Concept", "Weight recovered"),
    "calibration": ("Confidence in the top token", "Mean absolute gap"),
    "martingale": ("Own tokens added", "Drift of the leader's mass"),
    "switching": ("Examples since the switch", "Mass"),
    "curve": ("Examples", "Probability of the output"),
}
"""The labels of the axes for each test. The last two are on prompts."""
_SUMMARY_INCHES, _PANELS_INCHES, _VERDICT_INCHES = 0.8, 4.2, 0.28


def draw(section: Section) -> Drawn:
    curves = section.curves("bayes")
    drawn = dict(curves)
    models = [series for series in drawn if series in section.models]
    if not models:
        return None
    has_prompts = any(rows["example_length"].notna().any() for rows in drawn.values())
    heights = [_SUMMARY_INCHES * len(models), _PANELS_INCHES + _VERDICT_INCHES * len(models)]
    figure = Figure(figsize=(style.WIDTH_INCHES, sum(heights)), layout="constrained")
    halves = figure.add_gridspec(2, 1, height_ratios=heights)
    top, bottom = figure.add_subfigure(halves[0]), figure.add_subfigure(halves[1])
    strips = top.subplots(len(models), 2, squeeze=False, width_ratios=[1, 2], sharex="col")
    for series, (bars, text) in zip(models, strips, strict=True):
        _summary(bars, text, series.label, drawn[series])

    grid = bottom.subplots(2, 3 if has_prompts else 2)
    panels = dict(zip(_PANELS, grid.flat, strict=False))
    for series, rows in reversed(curves):
        rows = rows.sort_values("level")
        _on_documents(panels, rows, look(section, series))
        if has_prompts:
            switching, shape = panels["switching"], panels["curve"]
            _on_prompts(switching, shape, rows, look(section, series))
    for test, axes in panels.items():
        xlabel, ylabel = _PANELS[test]
        verdicts = [f"{each.label}: {overall(drawn[each], test)}" for each in models]
        axes.set(title="\n".join([test.capitalize(), *verdicts]), xlabel=xlabel, ylabel=ylabel)
    panels["prior"].set_ylim(0, 1.2 * panels["prior"].get_ylim()[1])
    panels["prior"].xaxis.get_major_locator().set_params(integer=True)

    names = {each: each.label if each in models else "bayes" for each in drawn}
    handles = [key(name, **look(section, each)) for each, name in names.items()]
    if has_prompts:
        handles += [
            key(f"{name} law", linestyle=line, linewidth=0.8) for name, line in _LAWS.items()
        ]
    bottom.legend(handles=handles, loc="outside lower center", ncols=min(len(handles), 6))
    return figure, _caption(has_prompts)


def _caption(has_prompts: bool) -> str:
    on_prompts = (
        "On prompts, the concept changes after 4 examples: solid lines are the mass on the new "
        "one, and dashed ones on the old. Laws are fitted to the probability of the true "
        "concept's output up to the grey line, and judged beyond it. "
    )
    return (
        "The gap is KL(model ‖ bayes) on documents. The nearest learner is fitted to the model's "
        "outputs: it weighs one HMM for each concept, with its own chains, prior, response to "
        "evidence and forgetting. A wrong world is the share of the gap that its chains and prior "
        "explain under Bayes' rule, and a wrong rule is what its rule adds. "
        "Evidence, prior, calibration and drift are measured on documents. The log odds are "
        "between the two likeliest concepts, in the model's own world. Calibration is the gap "
        "between its confidence in its top token and that token's true probability. "
        "A model has no curve where its measure is not identifiable. "
        + (on_prompts if has_prompts else "")
        + "Bands are 95% intervals, for one training seed; those of the prior hold all together."
    )


def _summary(bars: Axes, text: Axes, label: str, rows: pd.DataFrame) -> None:
    """One model's three shares, and its sentence."""
    shares = rows.set_index("metric")["value"]
    for part, colour in PART_COLOURS.items():
        share = shares.get(f"{part}_share")
        bar = bars.barh(part.replace("_", " "), share or 0, color=colour)
        bars.bar_label(bar, ["no gap" if share is None else percent(share)], padding=2)
    bars.set(xticks=[], ylim=(2.6, -0.6))
    bars.update_datalim([(1, 0)])
    bars.use_sticky_edges = False
    bars.margins(x=0.25)
    bars.tick_params(length=0)
    bars.spines[:].set_visible(False)
    bars.grid(False)
    text.axis("off")
    text.text(0, 1, label, fontweight="bold", va="top")
    text.text(0, 0.75, textwrap.fill(finding(rows), 72), va="top", in_layout=False)


def _on_documents(panels: dict[str, Axes], rows: pd.DataFrame, own: dict[str, Any]) -> None:
    def of(metric: str) -> pd.DataFrame:
        return rows[rows["metric"] == metric]

    gaps = of("confidence_error").assign(x=of("confidence")["value"].to_numpy())
    curve(panels["calibration"], gaps[gaps["n"] >= _LEAST_BLOCKS], "x", **own)
    prior = of("prior_mass")
    curve(panels["prior"], prior[prior["verdict"] != "not identifiable"], "level", **own)
    if overall(rows, "evidence") != "not identifiable":
        curve(panels["evidence"], _log_odds(of("pair_mass")), "x", **own)
    if overall(rows, "martingale") != "not identifiable":
        curve(panels["martingale"], of("drift_so_far"), "level", **own)


def _log_odds(rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows[rows["n"] >= _LEAST_BLOCKS]
    shares = rows[["value", "ci_low", "ci_high"]].clip(1e-3, 1 - 1e-3)
    return rows.assign(x=logit(rows["reference"].fillna(rows["value"])), **logit(shares))


def _on_prompts(switching: Axes, shape: Axes, rows: pd.DataFrame, own: dict[str, Any]) -> None:
    curve(switching, rows.query("metric == 'new_concept_mass'"), "level", **own)
    old: dict[str, Any] = own | {"linestyle": "--", "markersize": 0}
    curve(switching, rows.query("metric == 'old_concept_mass'"), "level", **old)
    switching.set_ylim(0, 1)
    dots: dict[str, Any] = own | {"linestyle": "none", "markersize": 2}
    points = rows.query("metric == 'output_probability'")
    curve(shape, points[points["variant"].isna()], "level", **dots)
    for name, line in _LAWS.items():
        law = points[points["variant"] == name]
        shape.plot(law["level"], law["value"], color=own["color"], linestyle=line, linewidth=0.8)
    shape.axvline(N_FITTED + 0.5, color=GREY, linewidth=0.6)

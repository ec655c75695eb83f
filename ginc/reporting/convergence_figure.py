"""The figure of the `convergence` study: the gap to `bayes` and the verdicts, along training."""

import pandas as pd
from matplotlib.axes import Axes

from ginc.reporting import style
from ginc.reporting.bayes_figure import PART_COLOURS
from ginc.reporting.pooling import Section
from ginc.reporting.saving import Drawn
from ginc.reporting.style import curve, key, panels
from ginc.reporting.verdicts import TESTS, overall

_MARKS = {
    "within": ("o", "#009E73"),
    "outside": ("X", "#D55E00"),
    "undecided": ("d", "#E69F00"),
    "not identifiable": ("_", style.GREY),
    "not tested": (".", "0.8"),
}


def draw(section: Section) -> Drawn:
    drawn = section.studied("convergence")
    if not drawn:
        return None
    figure, grid = panels(len(drawn), 3, sharex="row")
    for (series, (rows, *_)), (gap, shares, verdicts) in zip(drawn.items(), grid, strict=True):
        rows = rows.sort_values("step")
        curve(gap, rows.query("metric == 'gap_to_bayes'"), "step", **style.look(section, series))
        gap.set(title=series.label, ylabel="Gap to bayes (nats a token)")
        style.log_axis(gap, "y")
        for part, colour in PART_COLOURS.items():
            curve(shares, rows[rows["metric"] == f"{part}_share"], "step", 100, color=colour)
        shares.set_ylabel("Share of the gap (%)")
        _verdicts(verdicts, rows)
        for axes in (gap, shares, verdicts):
            axes.set_xlabel("Training step")
            style.log_axis(axes, "x")
    style.add_legend(
        figure,
        *(key(part.replace("_", " "), color=colour) for part, colour in PART_COLOURS.items()),
        *(
            key(verdict, marker=marker, color=colour, linestyle="none", markersize=5)
            for verdict, (marker, colour) in _MARKS.items()
        ),
    )
    return figure, (
        "The bayes study at several steps of training. The gap is KL(model ‖ bayes) on documents. "
        "Its shares are what a Bayesian with another world explains, what another rule adds, and "
        "the rest; read them beside the gap, since a large share of a tiny gap is tiny. "
        "The first three tests each name one fault, and the others are omnibus tests. "
        "Bands are 95% intervals, for one training seed."
    )


def _verdicts(axes: Axes, rows: pd.DataFrame) -> None:
    for step, at_step in rows.groupby("step"):
        for place, test in enumerate(TESTS):
            marker, colour = _MARKS[overall(at_step, test)]
            axes.plot(step, place, marker=marker, color=colour, markersize=5)
    axes.set_yticks(range(len(TESTS)), list(TESTS))
    axes.set_ylim(len(TESTS) - 0.4, -0.6)

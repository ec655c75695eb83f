"""How figures look: one colour for each predictor, and one way to draw a curve."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps, font_manager
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter, NullLocator

from ginc.reporting.pooling import Section, Series

# For a run's name in a script that the first lacks: those of Linux, macOS and Windows.
_FONTS = ("DejaVu Sans", "Noto Sans CJK JP", "Arial Unicode MS", "Microsoft YaHei")
RC: Any = {
    "font.family": [name for name in _FONTS if name in font_manager.get_font_names()],
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "0.92",
    "grid.linewidth": 0.6,
    "lines.linewidth": 1.2,
    "lines.markersize": 3.5,
    "legend.frameon": False,
    "text.parse_math": False,  # a name with a dollar sign stays text
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
}
PLAIN_NUMBER = FuncFormatter(lambda value, _: f"{value:g}")
GREY = "0.45"
WIDTH_INCHES = 7.2
PUBLISHED: dict[str, Any] = {"linestyle": "--", "markersize": 0, "linewidth": 1.0}
HOLLOW: dict[str, Any] = {"linestyle": "none", "markerfacecolor": "white"}

# Okabe and Ito's palette, which stays distinct for colour-blind readers. Markers differ as well.
PALETTE = ("#0072B2", "#56B4E9", "#009E73", "#E69F00", "#D55E00", "#CC79A7")
_LOOKS = {
    "transformer": ("#0072B2", "o^<>ph"),
    "lstm": ("#D55E00", "svPX*8"),
    "bayes": ("#000000", "D"),
    "prompt_bayes": ("#009E73", "x"),  # its arms show from under the diamond where the two agree
}


def look(section: Section, series: Series) -> dict[str, Any]:
    """A predictor's colour and marker. Its further variants get lighter shades of that colour."""
    variants = [each for each in section.models if each.predictor == series.predictor]
    if series.published_layers:  # in the shade of the first of our models that it stands beside
        twins = [each for each in variants if section.counterpart(each, "gold") is series]
        return look(section, (twins or variants)[0]) | PUBLISHED
    index = variants.index(series) if series in variants else 0
    return shade(series.predictor, index, len(variants))


def shade(predictor: str, index: int, n_variants: int) -> dict[str, Any]:
    colour, markers = _LOOKS[predictor]
    white = 0.6 * index / max(n_variants - 1, 1)
    lighter = tuple(white + (1 - white) * part for part in to_rgb(colour))
    marker = markers[index % len(markers)]
    return {"color": lighter, "marker": marker, "markersize": 5 if marker == "x" else 3.5}


def ramp(index: int, count: int) -> tuple[float, ...]:
    """Colours for ordered things."""
    return colormaps["viridis"](0.85 * index / max(count - 1, 1))


def panels(n_rows: int, n_columns: int, **sharing: Any) -> tuple[Figure, np.ndarray]:
    """A figure and its axes (row, column)."""
    width = max(WIDTH_INCHES, 1.6 * n_columns)
    figure = Figure(figsize=(width, 0.55 + 1.75 * n_rows), layout="constrained")
    return figure, figure.subplots(n_rows, n_columns, squeeze=False, **sharing)


def curve(axes: Axes, rows: pd.DataFrame, x: str, scale: float = 1, **style: Any) -> None:
    """A line with its band. Points beyond the training context are hollow."""
    along = rows[x].to_numpy(float)
    value, low, high = (
        scale * rows[name].to_numpy(float) for name in ("value", "ci_low", "ci_high")
    )
    beyond = rows["beyond_context"].fillna(False).to_numpy(bool)
    axes.fill_between(along, low, high, color=style["color"], alpha=0.15, linewidth=0)
    axes.plot(along, value, **style)
    if beyond.any():
        axes.plot(along[beyond], value[beyond], **style | HOLLOW)


def examples_axis(axes: Axes, n_examples: list[int]) -> None:
    axes.set_xscale("symlog", base=2, linthresh=1, linscale=0.5)
    top = max(n_examples)
    ticks = n_examples if len(n_examples) <= 8 else [0, *(2**k for k in range(top.bit_length()))]
    axes.set_xticks(ticks[:: 1 + len(ticks) // 10])
    axes.set_xlim(min(n_examples) * 0.8 - 0.3, max(top * 1.25, 0.3))
    axes.xaxis.set_major_formatter(PLAIN_NUMBER)
    axes.xaxis.set_minor_locator(NullLocator())


def log_axis(axes: Any, name: str) -> None:
    """Make the axis "x" or "y" logarithmic, once its data are drawn.

    It stays linear if neither these axes nor any that share it have a value above 0, since a
    logarithmic axis would then have no limits.
    """
    sharing = getattr(axes, f"get_shared_{name}_axes")().get_siblings(axes)
    least_positive = [getattr(sibling.dataLim, f"minpos{name}") for sibling in sharing]
    if not np.isfinite(least_positive).any():
        return
    axes.set(**{f"{name}scale": "log"})
    axis = getattr(axes, f"{name}axis")
    low, high = axis.get_view_interval()
    if high < 4 * low:  # too narrow to hold two of 1, 2 and 5
        axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10], integer=low >= 0.5))
    else:
        axis.set_major_locator(LogLocator(subs=(1.0,) if high > 30 * low else (1.0, 2.0, 5.0)))
    axis.set_major_formatter(PLAIN_NUMBER)
    axis.set_minor_formatter(NullFormatter())


def legend(figure: Figure, section: Section, drawn: list[Series], *others: Any) -> None:
    add_legend(figure, *(key(series.label, **look(section, series)) for series in drawn), *others)


def add_legend(figure: Figure, *handles: Any) -> None:
    longest = max(len(handle.get_label()) for handle in handles)
    columns = max(1, min(len(handles), 120 // (longest + 7)))
    n_rows = -(-len(handles) // columns)
    figure.set_figheight(figure.get_figheight() + 0.17 * n_rows)
    figure.legend(handles=handles, loc="outside upper center", ncols=-(-len(handles) // n_rows))


def key(label: str, **style: Any) -> Line2D:
    """A legend entry that explains a mark."""
    return Line2D([], [], label=label, **{"color": GREY, **style})


def hollow_key() -> Line2D:
    return key("past training context", marker="o", **HOLLOW)

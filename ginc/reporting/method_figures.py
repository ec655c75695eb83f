"""The figures of the studies that try methods on prompts."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from ginc.reporting import style, wording
from ginc.reporting.pooling import Record, Section, Series
from ginc.reporting.saving import Drawn
from ginc.reporting.style import GREY, curve, key, legend, look, panels

_GROUPS = {
    "Wrong outputs": ["75% kept", "50% kept", "25% kept", "0% kept", "random outputs"],
    "Other content": [
        "unseen inputs",
        "unused outputs",
        "inputs only",
        "outputs only",
        "one repeated",
    ],
    "Other templates": ["other separator", "marker", "no separator"],
}
_COPYING: dict[str, Any] = {"linestyle": "--", "linewidth": 0.8}
_LEARNERS = {"majority": ":", "ridge": "--", "random_forest": "-.", "uniform": "-"}

Tables = dict[Series, pd.DataFrame]


def _tables(section: Section, name: str) -> Tables:
    return {series: rows for series, (rows, *_) in section.studied(name).items()}


def _first_run(model: Series, name: str) -> Record:
    """The run whose rows `_tables` gives for a model. It need not be the first seed."""
    record = model.first_to_study(name)
    assert record is not None
    return record


def _notes(tables: Tables) -> str:
    rows = pd.concat(tables.values())
    is_of_covered = rows["metric"].str.startswith(("covered_accuracy", "covered_chance"))
    sizes = sorted(set(rows.loc[~is_of_covered, "n"].dropna()))
    noise = rows["emission_noise"].max()
    return (
        f"Example length {rows['example_length'].max()}. Intervals are 95%, over "
        f"{' or '.join(f'{size:,}' for size in sizes)} prompts, for one training seed. "
        + wording.context_note([rows])
        + f" Exact predictors take emission noise of {noise:g} where prompts are impossible."
        * bool(noise > 0)
    )


def _variant_looks(names: Iterable[str]) -> dict[str, dict[str, Any]]:
    """The first is black, and a second that is a baseline with no examples is grey."""
    looks, colours = {}, iter(style.PALETTE)
    for name in names:
        if name in ("no examples", "direct question"):
            looks[name] = {"color": GREY, "linestyle": ":"}
        elif name == "anonymised, shuffled":
            looks[name] = {"color": looks["anonymised"]["color"], "linestyle": ":"}
        else:
            looks[name] = {"color": next(colours) if looks else "black", "marker": "o"}
    return looks


def _variants(
    axes: Axes, rows: pd.DataFrame, metric: str, names: Sequence[str], x: str = "n_examples"
) -> list[Any]:
    """A line for each variant, in percent. Returns their keys."""
    looks, rows = _variant_looks(names), rows[rows["metric"] == metric]
    for name, own in looks.items():
        curve(axes, rows[rows["variant"] == name].sort_values(x), x, 100, **own)
    axes.set_ylim(-2, 103)
    return [key(name, **own) for name, own in looks.items()]


def _label_rows(tables: Tables, grid: np.ndarray, titles: Iterable[str]) -> None:
    counts = sorted(set(next(iter(tables.values()))["n_examples"]))
    for series, row in zip(tables, grid, strict=False):
        row[0].set_ylabel(wording.wrapped(f"{series.label}\n(%)"))
    for title, column in zip(titles, grid.T, strict=False):
        column[0].set_title(title)
        column[-1].set_xlabel("Examples")
        for axes in column:
            style.examples_axis(axes, counts)


def _dots(section: Section, tables: Tables, titles: dict[str, str], **where: Any) -> Figure:
    """A panel for each metric, with a row for each variant and a dot for each predictor."""
    every = pd.concat(tables.values())
    names = list(dict.fromkeys(every.loc[every["metric"].isin(titles), "variant"]))
    figure, (row,) = panels(1, len(titles), sharey=True)
    figure.set_figheight(0.9 + len(names) * max(0.25, 0.08 * len(tables)))
    for (metric, title), axes in zip(titles.items(), row, strict=True):
        is_cost = metric == "forward_passes"
        for index, (series, rows) in enumerate(tables.items()):
            rows = rows.merge(pd.DataFrame([where | {"metric": metric}]))
            places = rows["variant"].map(names.index) + 0.7 * ((index + 0.5) / len(tables) - 0.5)
            value, low, high = (
                rows[each] * (1 if is_cost else 100) for each in ("value", "ci_low", "ci_high")
            )
            own = look(section, series)
            axes.hlines(places, low, high, color=own["color"], linewidth=0.8)
            axes.plot(value, places, linestyle="none", **own)
        axes.set(
            title=title, yticks=range(len(names)), yticklabels=names, ylim=(len(names) - 0.5, -0.5)
        )
        if is_cost:
            axes.set_xscale("symlog", linthresh=10, linscale=0.5)
            axes.set_xlim(-3, 2 * max(10, every.loc[every["metric"] == metric, "value"].max()))
            axes.xaxis.set_major_formatter(style.PLAIN_NUMBER)
        elif not metric.endswith("accuracy"):
            axes.axvline(0, color=GREY, linewidth=0.6)
    legend(figure, section, list(tables))
    return figure


def demonstrations(section: Section) -> Drawn:
    if not (tables := _tables(section, "demonstrations")):
        return None
    figure, grid = panels(
        len(tables) + 1, 3, sharey="row", height_ratios=[1] * len(tables) + [0.45]
    )
    figure.set_figheight(1.4 + 1.4 * len(tables))
    for names, column in zip(_GROUPS.values(), grid.T, strict=True):
        for rows, axes in zip(tables.values(), column, strict=False):
            keys = _variants(axes, rows, "accuracy", ["gold", "no examples", *names])
        column[-1].axis("off")
        column[-1].legend(
            handles=keys,
            loc="upper center",
            ncols=2,
            fontsize=7,
            columnspacing=0.6,
            handlelength=1.2,
        )
    _label_rows(tables, grid[:-1], _GROUPS)
    return figure, (
        "Accuracy when the examples are changed, on the same queries. prompt_bayes does not apply "
        f"where the format changes. {_notes(tables)}"
    )


def demonstration_effects(section: Section) -> Drawn:
    if not (tables := _tables(section, "demonstrations")):
        return None
    first = next(iter(tables.values()))
    count = first["n_examples"].max()
    every = _first_run(next(iter(tables)), "demonstrations").results
    constant = every.loc[every["predictor"] == "constant", "value"].iloc[0]
    titles = {
        "accuracy_gain": "Direct: accuracy",
        "macro_f1_gain": "Direct: macro-F1",
        "channel_accuracy_gain": "Channel: accuracy",
        "channel_macro_f1_gain": "Channel: macro-F1",
    }
    gold = "; ".join(
        f"{series.label} {' and '.join(f'{value:.0%}' for value in found)}"
        for series, rows in tables.items()
        for found in [
            rows.query(
                f"variant == 'gold' and n_examples == {count} and metric.str.endswith('accuracy')"
            )["value"]
        ]
    )
    return _dots(section, tables, titles, n_examples=count), (
        f"Points gained over gold examples, with {count} examples and paired intervals. With gold "
        f"examples, direct and channel accuracy are: {gold}. A constant answer scores "
        f"{constant:.0%}; channel scoring below that says nothing. Read each loss against that of "
        "no examples: a predictor that ignores its examples loses nothing when they are wrong. "
        f"{_notes(tables)}"
    )


def recognition(section: Section) -> Drawn:
    if not (tables := _tables(section, "recognition")):
        return None
    titles = {
        "accuracy": "Accuracy",
        "covered_accuracy": "Accuracy on covered queries",
        "covered_accuracy_excess": "The same, less copying",
        "covered_share": "Queries covered",
    }
    has_copying = "covered_accuracy_excess" in set(pd.concat(tables.values())["metric"])
    if not has_copying:
        del titles["covered_accuracy_excess"]
    figure, grid = panels(len(tables), len(titles))
    figure.set_figheight(0.6 + 1.4 * len(tables))
    for rows, row in zip(tables.values(), grid, strict=True):
        for metric, axes in zip(titles, row, strict=True):
            keys = _variants(axes, rows, metric, list(dict.fromkeys(rows["variant"])))
            if metric == "covered_accuracy_excess":
                axes.set_ylim(-103, 103)
                axes.axhline(0, color=GREY, linewidth=0.6)
        for name, variant_look in _variant_looks(dict.fromkeys(rows["variant"])).items():
            copying = rows[(rows["metric"] == "covered_chance") & (rows["variant"] == name)]
            line = {"color": variant_look["color"], **_COPYING}
            row[1].plot(copying["n_examples"].to_numpy(float), 100 * copying["value"], **line)
        for unaided in set(rows.loc[rows["metric"] == "examples_gain", "reference"]):
            row[0].axhline(100 * unaided, color=GREY, linestyle=":")
    _label_rows(tables, grid, titles.values())
    caption = (
        "Random outputs leave only recognition of the task, and abstract ones only learning. A "
        "query is covered if some example shows its answer. Unused tokens may be few, and an "
        "answer that gets no name is wrong. "
    )
    if has_copying:
        keys += [key("no examples", linestyle=":"), key("copying", **_COPYING)]
        caption += (
            "Random outputs show recognition from the examples only where they beat no examples. "
            "Abstract ones show learning only where they beat copying, which ignores the query "
            "and gives one of the prompt's outputs; with one example it is always right. "
        )
    style.add_legend(figure, *keys)
    return figure, caption + _notes(tables)


def recognition_by_size(section: Section) -> Drawn:
    tables = {
        each: rows for each, rows in _tables(section, "recognition").items() if each.parameters
    }
    sized = pd.concat(
        [rows.assign(size=each.parameters) for each, rows in tables.items()] or [pd.DataFrame()]
    )
    kinds = (
        [kind for kind, rows in sized.groupby("predictor") if rows["size"].nunique() > 1]
        if tables
        else []
    )
    if not kinds:
        return None
    count = sized["n_examples"].max()
    titles = {"accuracy": "Accuracy (%)", "covered_accuracy": "On covered queries (%)"}
    figure, grid = panels(len(kinds), len(titles), sharey=True)
    for kind, row in zip(kinds, grid, strict=True):
        rows = sized[(sized["predictor"] == kind) & (sized["n_examples"] == count)]
        for (metric, title), axes in zip(titles.items(), row, strict=True):
            keys = _variants(axes, rows, metric, list(dict.fromkeys(rows["variant"])), "size")
            axes.set(title=str(kind), xlabel="Parameters", ylabel=title)
            style.log_axis(axes, "x")
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        unaided = rows[(rows["metric"] == "examples_gain") & (rows["variant"] == "gold")]
        unaided = unaided.sort_values("size")
        row[0].plot(unaided["size"], 100 * unaided["reference"], color=GREY, linestyle=":")
        for name, variant_look in _variant_looks(dict.fromkeys(rows["variant"])).items():
            copying = rows[(rows["metric"] == "covered_chance") & (rows["variant"] == name)]
            for value in set(copying["value"]):
                row[1].axhline(100 * value, color=variant_look["color"], **_COPYING)
    if (sized["metric"] == "covered_chance").any():
        keys += [key("no examples", linestyle=":"), key("copying", **_COPYING)]
    style.add_legend(figure, *keys)
    return figure, f"Recognition and learning against size, with {count} examples. {_notes(tables)}"


def retrieval(section: Section) -> Drawn:
    if not (tables := _tables(section, "retrieval")):
        return None
    every = _first_run(next(iter(tables)), "retrieval").results
    every = every[every["condition"] == "retrieval"]
    count, width = every["n_examples"].max(), every["level"].max()
    cuts = {"n_examples": f"level == {width}", "level": f"n_examples == {count}"}
    names = list(dict.fromkeys(every["variant"]))
    figure, grid = panels(len(tables), 3)
    figure.set_figheight(0.6 + 1.4 * len(tables))
    widths = sorted(set(every["level"]))
    for rows, (by_count, ratio, by_width) in zip(tables.values(), grid, strict=True):
        for (x, cut), axes in zip(cuts.items(), (by_count, by_width), strict=True):
            keys = _variants(axes, rows.query(cut), "error", names, x)
            for name, line in _LEARNERS.items():
                own = every.query(f"{cut} and predictor == '{name}' and metric == 'error'")
                axes.plot(
                    own[x].to_numpy(float), 100 * own["value"], line, color="0.65", linewidth=0.9
                )
        for index, level in enumerate(widths):
            own = rows.query(f"metric == 'knowledge_effect_ratio' and level == {level}")
            curve(ratio, own, "n_examples", color=style.ramp(index, len(widths)), marker="s")
        ratio.set_ylim(min(ratio.get_ylim()[0], -2), 103)
        by_width.set_xticks(widths)
    _label_rows(tables, grid, [f"Error, {width:g} input tokens", "Knowledge Effect Ratio"])
    grid[0, 2].set_title(f"Error, {count} examples")
    grid[-1, 2].set_xlabel("Input tokens shown")
    keys += [
        key(name, linestyle=line, color="0.65")
        for name, line in _LEARNERS.items()
        if name in set(every["predictor"])
    ]
    keys += [
        key(f"ratio, {level:g} shown", color=style.ramp(index, len(widths)), marker="s")
        for index, level in enumerate(widths)
    ]
    style.add_legend(figure, *keys)
    return figure, (
        "The error is the total variation from the true concept's distribution, given the whole "
        "input. The ratio is the median share of the anonymised error that names remove. It is 0 "
        "for a predictor that only learns, and for one that does nothing: a learner's anonymised "
        "error also lies below that with shuffled outputs. Grey baselines see only the examples, "
        "and the uniform one sees nothing. "
        f"{_notes(tables)}"
    )


def selection(section: Section) -> Drawn:
    if not (tables := _tables(section, "selection")):
        return None
    titles = {
        "accuracy": "Accuracy (%)",
        "accuracy_gain": "Points over random",
        "forward_passes": "Forward passes to choose",
    }
    return _dots(section, tables, titles), (
        f"Choosing {next(iter(tables.values()))['n_examples'].max()} examples from a pool of the "
        "task's own. Each predictor chooses for itself; the exact posterior is that of bayes, and "
        f"is told the concept. Gains are paired, and the cost is for one task. {_notes(tables)}"
    )


def orderers(section: Section) -> Drawn:
    titles = {
        "chosen_accuracy": "Accuracy (%)",
        "chosen_accuracy_gain": "Points over random",
        "forward_passes": "Forward passes to choose",
    }
    tables = {}
    for series, rows in _tables(section, "ordering").items():
        rows = rows.replace({"metric": {"transfer_gain": "chosen_accuracy_gain"}})
        is_itself = rows["variant"] == f"from {series.predictor}"
        if series in section.models:
            source = f"from run {_first_run(series, 'ordering').name}"
        else:
            source = "from bayes"
        rows = rows.assign(variant=rows["variant"].mask(is_itself, source))
        is_stray = rows["variant"].isin([f"from {each.predictor}" for each in section.models])
        if len(rows := rows[rows["metric"].isin(titles) & ~is_stray]):
            tables[series] = rows
    if not tables:
        return None
    return _dots(section, tables, titles), (
        f"Choosing the order of {rows['n_examples'].max()} examples, without the scored queries. "
        "In the rows 'from', the predictor named picks the best of 24 orders on spare examples, "
        f"and each is scored with it against its own mean over the 24. {_notes(tables)}"
    )


def bias(section: Section) -> Drawn:
    if not (tables := _tables(section, "bias")):
        return None
    tables = {each: rows for each, rows in tables.items() if each.predictor != "prompt_bayes"}
    titles = {
        "majority_bias_excess": "Majority label",
        "recency_bias_excess": "Last over first",
        "first_place_bias_excess": "First over middle",
        "last_place_bias_excess": "Last over middle",
        "common_token_bias_excess": "Common tokens",
        "accuracy": "Accuracy (%)",
    }
    if not any((rows["metric"] == "first_place_bias").any() for rows in tables.values()):
        del titles["first_place_bias_excess"], titles["last_place_bias_excess"]
    return _dots(section, tables, titles), (
        "Each bias is in points of the share of answers, less that of bayes on the same prompts, "
        "before and after contextual calibration of both. A liking for both the first and the last "
        "example cancels in last over first. A predictor that ignores its examples has no bias "
        f"towards them either, so read these beside its accuracy. {_notes(tables)}"
    )

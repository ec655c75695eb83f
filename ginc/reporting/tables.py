"""The tables of accuracy and regret, and the tables of the terminal."""

import sys

import pandas as pd
from rich.console import Console
from rich.table import Table

from ginc.reporting import wording
from ginc.reporting.pooling import Section, Series
from ginc.reporting.verdicts import verdict_tables
from ginc.reporting.wording import Cells

_MOST_COLUMNS = 8


def prompt_tables(section: Section, condition: str) -> list[Cells]:
    """Accuracy, and then regret if it was measured."""
    listed = section.models + section.counterparts(condition) + section.exact
    lines = [(series.label, series, "accuracy") for series in listed]
    lines += [
        (f"impossible for {each.predictor}", each, "impossible_share") for each in section.exact
    ]
    notes = (
        wording.bands(section, wording.n_prompts(section, [condition]), "Intervals"),
        "± is the widest side of an interval in the row.",
        wording.exact_notes(section, [condition]),
        wording.published_note(listed),
    )
    tables = [_table(section, condition, "Accuracy (%)", lines, " ".join(filter(None, notes)))]
    if any(len(series.final(condition=condition, metric="regret")) for series in listed):
        lines = [(series.label, series, "regret") for series in listed]
        tables.append(_table(section, condition, "Regret (points)", lines, wording.REGRET))
    return tables


def _table(
    section: Section, condition: str, title: str, lines: list[tuple[str, Series, str]], note: str
) -> Cells:
    """For each example length, a row for each of the (label, series, metric) `lines`."""
    counts = section.settings["prompts.n_examples"]
    if len(counts) > _MOST_COLUMNS:
        counts = [
            counts[i * (len(counts) - 1) // (_MOST_COLUMNS - 1)] for i in range(_MOST_COLUMNS)
        ]
    groups, is_beyond = [], False
    for length in section.settings["prompts.example_lengths"]:
        group: list[list[str]] = []
        for label, series, metric in lines:
            rows = series.final(condition=condition, metric=metric, example_length=length)
            rows = rows[rows["n_examples"].isin(counts)]
            if len(rows) and (metric != "impossible_share" or rows["value"].any()):
                group.append(["" if group else str(length), label, *_cells(rows, counts)])
                is_beyond |= bool(rows["beyond_context"].any())
        groups.append(group)
    if is_beyond:
        note += " * marks prompts longer than the model's training context."
    return Cells(
        title=f"{title} on {wording.CONCEPTS[condition]}, by number of examples",
        header=["length", "predictor", *map(str, counts), "±"],
        groups=groups,
        note=note,
    )


def _cells(rows: pd.DataFrame, counts: list[int]) -> list[str]:
    values = rows["value"]
    margin = max((rows["ci_high"] - values).max(), (values - rows["ci_low"]).max())
    cells = {
        row.n_examples: f"{100 * row.value:.1f}{'*' if row.beyond_context else ' '}"
        for row in rows.itertuples()
    }
    return [*(cells.get(count, "") for count in counts), f"{100 * margin:.1f}"]


def printable(text: str) -> str:
    """Escape the letters that standard output cannot encode, as in a pipe on Windows."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def print_tables(sections: list[Section]) -> None:
    """The first condition of each section; the page has them all."""
    console = Console(markup=False, highlight=False, emoji=False)
    console.width = console.width if console.is_terminal else 120
    for section in sections:
        for content in verdict_tables(section):
            table = Table(*content.header, box=None, padding=(0, 0, 0, 1), pad_edge=False)
            for row in content.groups[0]:
                table.add_row(*map(printable, row))
            title = f"{section.title}\n{content.title}".strip()
            console.print(printable(title), content.lead, table, "", sep="\n")
        for condition in section.settings["prompts.conditions"][:1]:
            for content in prompt_tables(section, condition):
                title = f"{section.title}\n{content.title}".strip()
                note = printable(content.note)
                console.print(printable(title), _by_length(content), note, "", sep="\n")


def _by_length(content: Cells) -> Table:
    """The length heads its rows, so that eight counts and a name fit in 80 columns."""
    table = Table("", box=None, padding=(0, 0, 0, 1), pad_edge=False)
    for name in content.header[2:]:
        table.add_column(printable(f"{name} "), justify="right", no_wrap=True)
    for group in content.groups:
        table.add_row(f"length {group[0][0]}", style="bold")
        for _, label, *cells in group:
            table.add_row(printable(f" {label}"), *cells)
    return table

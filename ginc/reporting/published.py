"""The curves that Xie et al. published, and which of our runs they belong beside."""

import csv
import json
import re
from dataclasses import replace
from functools import cache
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd

from ginc import files
from ginc.config.schema import WorldConfig
from ginc.data.drawing import draw_world
from ginc.data.world import World
from ginc.errors import GincError
from ginc.evaluation import results
from ginc.reporting.pooling import Section, Series

PUBLISHED = "published.csv"
PARAMETERS = {
    "transformer-4": 29e6,
    "transformer-12": 85e6,
    "transformer-16": 115e6,
    "lstm-6": 28e6,
}
"""Of the paper's models, which are named by their layers."""
_CONDITIONS = {"seen": "gold", "reference-ood": "reference-ood"}
_NAMES = {
    "model": list(PARAMETERS),
    "corpus": ["standard", "one-concept", "random-tokens", "fast-entities"],
    "prompt_concepts": list(_CONDITIONS),
}
_COUNTS = ["vocab_size", "example_length", "n_examples"]
_PERCENTS = ["accuracy_pct", "ci95_pct"]
_COLUMNS = [*_NAMES, *_COUNTS, *_PERCENTS]
_LARGEST_COUNT = 10**9


def read_published(path: Path) -> pd.DataFrame:
    """Read a file of the paper's points, as a program or a spreadsheet saved it.

    Commas, semicolons or tabs may separate its cells, and names may be in any letter case.

    Args:
        path: The file. docs/formats.md lists its columns.

    Returns:
        A row for each point, with those columns alone.

    Raises:
        GincError: If a column is missing, a cell is wrong or ambiguous, or a point is repeated.
    """
    with files.reading(path, csv.Error):
        cells = _read_cells(path)
        for column in _COLUMNS:
            if list(cells).count(column) != 1:
                raise GincError(
                    f"it needs one column {column}; its columns should be {','.join(_COLUMNS)}"
                )
        if cells.empty:
            raise GincError("it has no rows")
        _check_decimal_marks(cells)
        table = pd.DataFrame({column: _parse(column, cells[column]) for column in _COLUMNS})
        for point in table[table.duplicated([*_NAMES, *_COUNTS])].itertuples(index=False):
            raise GincError(f"it gives this point twice: {', '.join(map(str, point))}")
        return table.reset_index(drop=True)


def _read_cells(path: Path) -> pd.DataFrame:
    """The cells as text, under a header in lower case with underscores between its words."""
    content = path.read_bytes()
    text = content.decode(json.detect_encoding(content)).lstrip("\r\n ")  # Excel writes UTF-16
    if not text:
        raise GincError("it is empty")
    try:
        # From the header alone, since the other rows may hold decimal commas.
        dialect = csv.Sniffer().sniff(text.splitlines()[0], delimiters=",;\t")
    except csv.Error:
        raise GincError(
            "its first line should name the columns, with commas, semicolons or tabs between them"
        ) from None
    # Read with no header, so that a row with a cell too many is an error and not an index.
    lines = pd.read_csv(
        StringIO(text),
        sep=dialect.delimiter,
        skipinitialspace=True,
        header=None,
        dtype=str,
        keep_default_na=False,
    ).map(str.strip)
    lines = lines[(lines != "").any(axis=1)]  # spreadsheets leave rows of commas
    if lines.empty:
        raise GincError("it is empty")
    header = [re.sub(r"[\s_-]+", "_", name.lower()) for name in lines.iloc[0]]
    return lines.iloc[1:].set_axis(header, axis="columns")


def _check_decimal_marks(cells: pd.DataFrame) -> None:
    """Refuse a file in which a comma or a point might separate thousands."""
    numbers = cells[_COUNTS + _PERCENTS].to_numpy().ravel()
    with_comma = [number for number in numbers if "," in number]
    with_point = [number for number in numbers if "." in number]
    if with_comma and with_point:
        raise GincError(
            f"it has both {with_comma[0]!r} and {with_point[0]!r}; write every number with the "
            "same decimal mark, and with no mark between thousands"
        )
    for number in cells[_COUNTS].to_numpy().ravel():
        if re.fullmatch(r"[1-9]\d{0,2},000", number):
            raise GincError(f"{number!r} could be a decimal or thousands; write it with no comma")


def _parse(column: str, cells: pd.Series) -> pd.Series:
    """The values of one column, from its text."""
    if column in _NAMES:
        values, expected = cells.str.lower(), f"one of {', '.join(_NAMES[column])}"
        is_valid = values.isin(_NAMES[column])
    else:
        values = pd.to_numeric(cells.str.replace(",", "."), errors="coerce").astype(float)
        if column in _COUNTS:
            expected = "a whole number"
            is_valid = values.between(0, _LARGEST_COUNT) & (values % 1 == 0)
        else:
            expected, is_valid = "from 0 to 100", values.between(0, 100)
    if not is_valid.all():
        raise GincError(f"{column} should be {expected}, not {cells[~is_valid].iloc[0]!r}")
    return values.astype(int) if column in _COUNTS else values


def paper_corpus(world: World, pretraining: World) -> str | None:
    """The paper's name for this world and corpus, if it has one."""
    if world.vocab_size not in (50, 100, 150) or np.ptp(world.prior) > 1e-12:
        return None
    if not pretraining.is_plain:
        return None
    is_uniform = np.ptp(pretraining.prior) < 1e-12
    if world.fingerprint() == _paper_world(world.vocab_size, 0.0):
        return "fast-entities" if is_uniform and not pretraining.noise else None
    if world.fingerprint() != _paper_world(world.vocab_size, 0.9):
        return None
    if pretraining.noise:
        return "random-tokens" if pretraining.noise == 1 else None
    return "standard" if is_uniform else "one-concept" if pretraining.prior[0] == 1 else None


@cache
def _paper_world(vocab_size: int, persistence: float) -> str:
    config = WorldConfig(vocab_size=vocab_size, entity_persistence=persistence)
    return draw_world(config).fingerprint()


def with_published(found: list[Section], table: pd.DataFrame) -> list[Section]:
    """Each section with the published models that were measured on its world and corpus.

    Across corpora or conditions, only models that have them all are kept: like stands beside like.
    """
    cases = {
        (each.records[0].paper_corpus, name)
        for each in found
        for name in each.settings["prompts.conditions"]
    }
    pairs = pd.MultiIndex.from_arrays([table["corpus"], table["prompt_concepts"].map(_CONDITIONS)])
    table = table[pairs.isin(cases)]
    n_cases = table.drop_duplicates(list(_NAMES))["model"].value_counts()
    most = n_cases.groupby(lambda model: model.split("-")[0]).transform("max")
    table = table[table["model"].isin(n_cases.index[n_cases == most])]
    return [_with_published(section, table) for section in found]


def _with_published(section: Section, table: pd.DataFrame) -> Section:
    record = section.records[0]
    table = table[
        (table["corpus"] == record.paper_corpus) & (table["vocab_size"] == record.vocab_size)
    ]
    found = []
    for model, parameters in PARAMETERS.items():
        rows, (kind, layers) = table[table["model"] == model], model.split("-")
        if len(rows):
            value, half = rows["accuracy_pct"] / 100, rows["ci95_pct"] / 100
            rows = rows[_COUNTS[1:]].assign(
                step=record.settings["train.steps"],
                condition=rows["prompt_concepts"].map(_CONDITIONS),
                metric="accuracy",
                value=value,
                ci_low=value - half,
                ci_high=value + half,
                beyond_context=False,
            )
            label = f"published {kind}, {layers} layers"
            points = results.table(rows.to_dict("records"))
            found.append(Series(label, kind, points, [record], int(parameters), int(layers)))
    return replace(section, published=found)

"""Write a report's files, and print its table."""

import base64
import re
from collections.abc import Sequence
from pathlib import Path

import jinja2
import pandas as pd

from ginc import __version__, files
from ginc.config.keys import AXES
from ginc.config.parsing import KEYS
from ginc.evaluation.results import write_results
from ginc.reporting import wording
from ginc.reporting.comparisons import comparisons
from ginc.reporting.figures import FIGURES, save_figures
from ginc.reporting.pooling import Record, pooled_table, sections
from ginc.reporting.pretraining_figures import STUDY_FIGURES
from ginc.reporting.published import PUBLISHED, read_published, with_published
from ginc.reporting.saving import save
from ginc.reporting.tables import print_tables, printable, prompt_tables
from ginc.reporting.verdicts import verdict_tables

_REDRAWN_FIGURE = re.compile(rf"(\d+-)?({'|'.join(FIGURES | STUDY_FIGURES)})\.(png|pdf)")


def write_report(
    records: list[Record], left_out: list[str], folder: Path, against: Sequence[str] = ()
) -> pd.DataFrame:
    """Returns what results.csv holds. `left_out` names the runs that have no results."""
    tables = [record.results.assign(out_of_date=False) for record in records]
    tables += [record.out_of_date.assign(out_of_date=True) for record in records]
    results = pd.concat(tables, ignore_index=True)
    write_results(results, folder / "results.csv")
    found, has_published = sections(records), (folder / PUBLISHED).exists()
    if has_published:
        found = with_published(found, read_published(folder / PUBLISHED))
    if any(len(series.records) > 1 for section in found for series in section.models):
        write_results(pooled_table(found), folder / "pooled.csv")
    else:
        (folder / "pooled.csv").unlink(missing_ok=True)
    print_tables(found)
    if out_of_date := wording.out_of_date_note(records):
        print(printable(out_of_date))
    if has_published and not any(section.published for section in found):
        print("No published curve is drawn: none was measured on this world and corpus.")

    for earlier in (folder / "figures").glob("*"):
        if _REDRAWN_FIGURE.fullmatch(earlier.name):
            earlier.unlink()
    axes = [*(axis for each in records for axis in each.against), *against]
    axes += [axis for axis in (*AXES, *KEYS) if (folder / "figures" / f"by-{axis}.png").exists()]
    failures: list[str] = []
    across = list(save(comparisons(found, axes), folder / "figures", failures=failures))
    parts = [
        {
            "section": section,
            "figures": list(
                save_figures(
                    section, folder / "figures", f"{number}-" if len(found) > 1 else "", failures
                )
            ),
            "tables": [
                *verdict_tables(section),
                *(
                    table
                    for each in section.settings["prompts.conditions"]
                    for table in prompt_tables(section, each)
                ),
            ],
        }
        for number, section in enumerate(found, start=1)
    ]
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("ginc.reporting", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    pages.filters["base64"] = lambda path: base64.b64encode(path.read_bytes()).decode()
    page = pages.get_template("report.html").render(
        name=folder.resolve().name,
        across=across,
        parts=parts,
        left_out=left_out,
        failures=failures,
        out_of_date=out_of_date,
        version=__version__,
    )
    files.write_text(folder / "report.html", page)
    for failure in failures:
        print(printable(failure))
    return results

"""The sentences that say what a band covers and what an exact predictor had to assume."""

import textwrap
from dataclasses import dataclass

import pandas as pd

from ginc.reporting.pooling import Record, Section, Series
from ginc.studies import STUDIES

CONCEPTS = {
    "gold": "seen concepts",
    "unseen": "unseen concepts",
    "reference-ood": "no concept (reference-ood)",
}
REGRET = (
    "Regret is the true probability of the label less that of the answer, so a near tie costs "
    "almost nothing."
)


@dataclass(frozen=True)
class Cells:
    """A table, for the terminal or the page."""

    title: str
    header: list[str]
    groups: list[list[list[str]]]
    """Groups of rows."""
    note: str
    lead: str = ""
    """What it shows, to stand above it."""


def wrapped(label: str) -> str:
    """Broken into lines that fit along one panel."""
    return "\n".join(textwrap.fill(line, 28) for line in label.splitlines())


def bands(section: Section, sample: str, noun: str = "Bands") -> str:
    pooled = [len(series.records) for series in section.models if len(series.records) > 1]
    if not pooled:
        return f"{noun} are 95% intervals over {sample}, for one training seed."
    counts = " or ".join(map(str, sorted(set(pooled))))
    others = "exact predictors" if len(pooled) == len(section.models) else "the rest"
    return (
        f"For models with several seeds, {noun.lower()} are 95% t intervals over the {counts} "
        f"training seeds, on the same test data; for {others} they are 95% intervals over {sample}."
    )


def n_prompts(section: Section, conditions: list[str] | None = None) -> str:
    """Imported sets may differ in size."""
    sizes = section.exact[0].final(metric="accuracy")
    sizes = sizes.loc[sizes["condition"].isin(conditions or CONCEPTS), "n"]
    return " to ".join(f"{size:,}" for size in sorted({sizes.min(), sizes.max()})) + " prompts"


def read_out_note(rows: pd.DataFrame) -> str:
    """What the read-outs among these rows rest on."""
    residual, share = (
        rows[rows["metric"] == name] for name in ("read_out_residual", "identifiable_share")
    )
    if share.empty:
        return ""
    bases = set(share["basis"])
    concepts = "the true concepts" if bases == {"true"} else "the concepts as it has learned them"
    notes = [
        f"A model's posterior is read from its outputs: the weights on {concepts} that best "
        f"explain its predictions. Its bands may cover as few as {share['n'].min():,} sequences. "
        f"The weights leave {residual['value'].min():.0%} to {residual['value'].max():.0%} of its "
        "probability unexplained."
    ]
    if bases not in ({"true"}, {"fitted"}):
        notes.append(
            "Where it has learned none, the true concepts stand in (see the column basis)."
        )
    if (least := share["value"].min()) < 0.9:
        notes.append(f"At some points the weights are identifiable for only {least:.0%}.")
    return " ".join(notes)


def out_of_date_note(records: list[Record]) -> str:
    """Which rows were made by a method that has since changed, and how to make them again."""
    old = pd.concat([record.out_of_date for record in records])
    if old.empty:
        return ""
    kinds = [
        f"the {condition} study" if condition in STUDIES else "the posterior of the model"
        for condition in old["condition"].unique()
    ]
    return (
        f"Some rows of {'; '.join(old['run'].unique())} are out of date, because their method has "
        f"changed: {', '.join(kinds)}. They stay in results.csv, marked out_of_date, and are left "
        "out of every figure and table. A curve over several seeds leaves out whatever one of them "
        "lacks, regret included. `ginc eval` and `ginc study` compute them again, except at "
        "earlier steps whose weights were not kept."
    )


def published_note(drawn: list[Series]) -> str:
    if not any(series.published_layers for series in drawn):
        return ""
    scored = {name for each in drawn for name in each.records[0].settings["prompts.conditions"]}
    return (
        "Published figures are those of Xie et al. (arXiv 2111.02080): the mean of five seeds "
        "and its 95% interval, on their own prompts."
    ) + (
        " Their reference-ood labels come from other unseen concepts than a drawn world has, "
        "which alone moves accuracy by about 2 points."
    ) * ("reference-ood" in scored)


def context_note(tables: list[pd.DataFrame]) -> str:
    if any(table["beyond_context"].any() for table in tables):
        return "Hollow points are prompts longer than the model's training context."
    return ""


def exact_notes(section: Section, conditions: list[str] | None = None) -> str:
    assumptions = section.exact[0].final(metric="accuracy")["approximation"].dropna().unique()
    notes = [f"bayes is approximate here: it takes {assumed}." for assumed in assumptions]
    for series in section.exact:
        for condition in conditions or section.settings["prompts.conditions"]:
            rows = series.select(condition=condition, metric="impossible_share")
            floor, noise = rows["floor"].max(), rows["emission_noise"].max()
            assumed = [f"a transition floor of {floor:g}"] * bool(floor > 0)
            assumed += [f"emission noise of {noise:g}"] * bool(noise > 0)
            if assumed:
                notes.append(
                    f"On {CONCEPTS[condition]}, {series.predictor} takes {' and '.join(assumed)}; "
                    f"otherwise up to {rows['value'].max():.1%} of the prompts are impossible."
                )
    if "reference-ood" in (conditions or section.settings["prompts.conditions"]):
        rows = section.records[0].results.query(
            "predictor == 'true_concept' and metric == 'impossible_share'"
        )
        shares = rows.groupby("example_length")["value"].mean()
        listed = ", ".join(f"{share:.0%} at length {length}" for length, share in shares.items())
        notes.append(
            "A reference-ood query that its labelling concept rules out is labelled with the "
            f"delimiter: {listed}."
        )
    return " ".join(notes)


def prompt_notes(section: Section, conditions: list[str] | None = None) -> str:
    parts = (
        bands(section, n_prompts(section, conditions)),
        "The points of a curve share their prompts." * (not section.settings["prompts.imported"]),
        context_note([series.results for series in section.models]),
        exact_notes(section, conditions),
    )
    return " ".join(filter(None, parts))

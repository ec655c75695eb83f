"""The sentences that say what a band covers and what an exact predictor had to assume."""

import pandas as pd

from ginc.reporting.pooling import Section

CONCEPTS = {"gold": "seen concepts", "unseen": "unseen concepts"}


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


def context_note(tables: list[pd.DataFrame]) -> str:
    if any(table["beyond_context"].any() for table in tables):
        return "Hollow points are prompts longer than the model's training context."
    return ""


def exact_notes(section: Section, conditions: list[str] | None = None) -> str:
    notes = []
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
    return " ".join(notes)


def prompt_notes(section: Section, conditions: list[str] | None = None) -> str:
    parts = (
        bands(section, f"{section.settings['prompts.n_prompts']:,} prompts"),
        "The points of a curve share their prompts.",
        context_note([series.results for series in section.models]),
        exact_notes(section, conditions),
    )
    return " ".join(filter(None, parts))

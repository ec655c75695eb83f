"""The `bayes` study in words: a sentence and a table for each trained model."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from ginc.evaluation.results import PARTS_OF_GAP
from ginc.reporting.pooling import Section
from ginc.reporting.wording import Cells
from ginc.studies.bayes.verdicts import MARGINS, SPECIFIC_TESTS

_MEASURES = {
    "evidence_slope": "evidence: slope of the log odds",
    "retention": "retention: older example's weight",
    "prior_mass": "prior: concept {level:g}",
    "kl_to_bayes": "distance: KL to bayes on {variant}",
    "kl_after_switch": "switching: KL to bayes after it",
    "calibration_error": "calibration: mean absolute gap",
    "belief_drift": "martingale: drift of belief",
    "order_error": "order: error, prompt by prompt",
    "order_sensitivity": "order: mean change on shuffling",
    "curve_error": "curve: error, as a share of the rise",
    "bayesian_law_error": "curve: error of the Bayesian law",
    "gap_to_bayes": "gap: KL from the model to bayes",
    "wrong_world": "gap: wrong world",
    "wrong_rule": "gap: wrong rule",
    "unexplained": "gap: unexplained",
    "slope_with_coupled_chains": "fit: slope, with coupled chains",
    "retention_with_coupled_chains": "fit: retention, with coupled chains",
    "slope_with_any_sharpness": "fit: slope, with any sharpness",
    "retention_with_any_sharpness": "fit: retention, with any sharpness",
    "slope_with_spare_concepts": "fit: slope, with spare concepts",
    "retention_with_spare_concepts": "fit: retention, with spare concepts",
    "has_coupled_chains": "fit: has coupled chains (1 or 0)",
    "rule_gain": "fit: gain over the best Bayesian",
    "belief_gain": "fit: gain over ignoring the evidence",
    "context_gain": "loss: gain over token frequencies",
    "overconfidence": "calibration: overconfidence",
    "power_law_error": "curve: error of the power law",
    "logistic_law_error": "curve: error of the logistic law",
    "evidence_offset": "evidence: offset of the log odds",
    "token_retention": "retention: older token's weight",
    "output_sharpness": "output: sharpness",
    "output_background": "output: uniform share",
    "special_token_share": "output: on special tokens",
    "read_out_residual": "output: not a mixture of concepts",
    "irreducible_loss": "loss: irreducible",
    "identification_loss": "loss: identifying the concept",
    "kl_to_true_concept": "distance: KL to true_concept on {variant}",
    "kl_to_prompt_bayes": "distance: KL to prompt_bayes on {variant}",
    "kl_to_unigram": "distance: KL to the unigram on {variant}",
    "kl_to_bigram": "distance: KL to the bigram on {variant}",
}
_NOTE = (
    "A verdict says whether the model is within the margin of bayes, outside it, or undecided. "
    "A specific test names one fault of the nearest learner, among those that weigh one HMM for "
    "each concept. An omnibus test compares the model with bayes itself, and a Bayesian with a "
    "wrong world may rightly fail it. "
    "The intervals of the verdicts are the value of bayes plus those of the paired difference, and "
    "hold all together with probability 95%; the others are 95% intervals one by one. "
    "Losses and KLs are in nats."
)
TESTS = {
    "evidence": ("evidence_slope",),
    "retention": ("retention",),
    "prior": ("prior_mass",),
    "distance": ("kl_to_bayes",),
    "switching": ("kl_after_switch",),
    "calibration": ("calibration_error",),
    "martingale": ("belief_drift",),
    "order": ("order_error", "order_sensitivity"),
    "curve": ("curve_error", "bayesian_law_error"),
}
"""The metrics of each test, by its name in figures."""
_FROM_WORST = ("outside", "undecided", "not identifiable", "not tested", "within")
_NOTABLE_BLUR, _NOTABLE_SPECIAL_SHARE = 0.1, 0.01


def overall(rows: pd.DataFrame, test: str) -> str:
    """The worst verdict of one of the `TESTS`, such as that on the prior over all concepts."""
    verdicts = set(rows.loc[rows["metric"].isin(TESTS[test]), "verdict"])
    return next((verdict for verdict in _FROM_WORST if verdict in verdicts), "not tested")


def finding(rows: pd.DataFrame) -> str:
    """What the rows of the `bayes` study say of one model, in a sentence."""
    values = rows.drop_duplicates("metric").set_index("metric")["value"]
    verdicts = rows["verdict"].dropna()
    if not values["infers_concept"]:
        return "The fit finds no belief that explains much of its outputs, so it passes no test."
    if (verdicts == "within").all():
        return (
            f"It is within the margin of exact Bayes on all {len(verdicts)} tests, and its gap is "
            f"{abs(values['gap_to_bayes']):.4f} nats a token."
        )

    return f"{_gap_in_words(values)}; {_rule_in_words(rows, values)}."


def _gap_in_words(values: pd.Series) -> str:
    scope = ""
    if values["special_token_share"] > _NOTABLE_SPECIAL_SHARE:
        scope = f", leaving aside the {percent(values['special_token_share'])} on special tokens"
    if "unexplained_share" not in values:
        return f"It has no gap to exact Bayes on documents{scope}"
    gap = f"{values['gap_to_bayes']:.2g} nats a token{scope}"
    if values["wrong_world_share"] < -0.1:
        return (
            f"Its gap to exact Bayes, {gap}, has no meaningful split, because its fitted world "
            f"works only with its fitted rule, and {percent(values['unexplained_share'])} is "
            "unexplained"
        )
    world, rule, unexplained = (percent(values[f"{part}_share"]) for part in PARTS_OF_GAP)
    if max(abs(values["output_sharpness"] - 1), values["output_background"]) > _NOTABLE_BLUR:
        world += " is a wrong world (with too sharp or too flat an output)"
    else:
        world += " is a wrong world"
    return (
        f"Of its gap to exact Bayes, {gap}, {world}, {rule} a wrong rule and "
        f"{unexplained} unexplained"
    )


def percent(share: float) -> str:
    return f"{round(100 * share)}%"


def _rule_in_words(rows: pd.DataFrame, values: pd.Series) -> str:
    slope, retention, prior = (overall(rows, test) for test in ("evidence", "retention", "prior"))
    faults = []
    if slope == "outside":
        manner = "too weakly" if values["evidence_slope"] < 1 else "too strongly"
        faults.append(f"responds {manner} to evidence")
    if retention == "outside":
        faults.append(
            "discounts old evidence" if values["retention"] < 1 else "favours old evidence"
        )
    if prior == "outside":
        faults.append("has another prior")
    if faults:
        return f"the nearest learner {' and '.join(faults)}"
    if slope == retention == "within":
        return "the nearest learner follows Bayes' rule"
    return "whether its rule is Bayes' rule is left open"


def verdict_tables(section: Section) -> Iterator[Cells]:
    """One for each run, since a verdict is on one trained model."""
    for record in section.records:
        kind = record.settings["model.kind"]
        studied = record.results.query(f"condition == 'bayes' and predictor == '{kind}'")
        if studied.empty:
            continue
        rows = pd.concat([studied[studied["metric"] == metric] for metric in _MEASURES])
        is_tested, notes = rows["metric"].isin(MARGINS), [_NOTE]
        if (rows["verdict"] == "not tested").any():
            notes.append(
                "Measures on prompts are not tested where bayes needs a floor or noise to read "
                "them; world.transition_floor above 0 makes it exact. The specific tests are not "
                "done on a world with too many parameters to fit."
            )
        if (rows["verdict"] == "not identifiable").any():
            notes.append(
                "A measure is not identifiable where the model's outputs do not bear on it: they "
                "follow no belief about the concept, other values fit them as well, or the curve "
                "does not rise."
            )
        if rows["example_length"].isna().all():
            notes.append("Tests on prompts need a world with them, and a context of 12 examples.")
        yield Cells(
            title=f"Is {record.name} Bayesian?",
            header=["measure", "verdict", "model", "interval", "bayes", "margin", "kind"],
            groups=[list(map(_cells, rows[each].itertuples())) for each in (is_tested, ~is_tested)],
            note=" ".join(notes),
            lead=finding(studied),
        )


def _cells(row: Any) -> list[str]:
    measure = _MEASURES[row.metric].format(variant=row.variant, level=row.level)
    value = f"{row.value:z.3f}"
    interval = f"{row.ci_low:z.3f} to {row.ci_high:z.3f}" if pd.notna(row.ci_low) else ""
    reference = f"{row.reference:.3f}" if pd.notna(row.reference) else ""
    if row.metric not in MARGINS:
        return [measure, "", value, interval, reference, "", ""]
    kind = "specific" if row.metric in SPECIFIC_TESTS else "omnibus"
    if row.verdict == "not identifiable" and row.metric in (*SPECIFIC_TESTS, "belief_drift"):
        value = interval = ""  # a fit stopped somewhere, and the place means nothing
    return [measure, row.verdict, value, interval, reference, f"±{row.margin:g}", kind]

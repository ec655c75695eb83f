"""The `bayes` study catches each planted departure from Bayes' rule, and no other."""

import runpy

import cases
import numpy as np
import pytest
from conftest import ROOT
from in_process import READ_OUT, run_here
from planted import Rule, small_world
from plants import Tempered, beyond_the_family, coupled, hmms_of, randomly_wrong, shrunk
from scipy.special import log_softmax
from worlds import coins, hmm_world, random_hmms, world_of

import ginc
from ginc.evaluation.baselines import Bigram
from ginc.evaluation.nearest.family import Family
from ginc.evaluation.results import read_results
from ginc.experiment.gathering import gather
from ginc.reporting.figures import FIGURES
from ginc.reporting.pooling import pooled_table, sections
from ginc.reporting.verdicts import finding
from ginc.studies.bayes import specific_tests
from ginc.studies.bayes.curves import LAWS, held_out_errors, relative_errors
from ginc.studies.bayes.verdicts import Key, Measured, judge

SMALL = ["prompts.n_prompts=400", "prompts.example_lengths=3"]


def study(world=None, **planted):
    table = ginc.study("bayes", Rule(world or small_world(), **planted), SMALL)
    rows = table[table["predictor"] == "planted"]
    verdicts = rows[rows["verdict"].notna()].groupby("metric")["verdict"].agg(set)
    return rows.groupby("metric")["value"].agg(list), verdicts


def test_an_exact_predictor_passes_every_test():
    values, verdicts = study()
    assert set.union(*verdicts) == {"within"} and len(verdicts) == 11
    assert values["kl_to_bayes"] == pytest.approx([0, 0], abs=1e-9)


QUICK_TABLE = {
    "ginc": ["one concept too many", "last 3 tokens alone", "beyond, all three", "uniform"],
    "hmm_mixture": [
        "chains smoothed 19%",
        "world beyond the family",
        "slope 0",
        "shrunk 13%, slope 0.7",
        "retention 0.9 a token",
        "first concept 3 times as likely",
        "unigram",
        "untrained network",
    ],
}


@pytest.mark.parametrize(
    ("kind", "name"), [(kind, name) for kind in QUICK_TABLE for name in QUICK_TABLE[kind]]
)
def test_each_fault_fires_its_own_test_and_no_other(kind, name):
    case = cases.cases(small_world() if kind == "ginc" else random_hmms(0))[name]
    rows = cases.study(case.predictor, 600)
    assert cases.is_judged_rightly(case, rows), cases.verdicts(rows)
    if case.faults is None:
        assert set(rows.query("metric == 'prior_mass'")["verdict"]) == {"not identifiable"}
        assert "passes no test" in finding(rows)


def test_the_script_of_planted_predictors_runs(capsys):
    script = runpy.run_path(str(ROOT / "eval" / "verdicts" / "__main__.py"))
    script["false_alarms"](1)
    assert "0 of 1 were blamed" in capsys.readouterr().out
    reported, real = script["masses"](Rule(small_world()), 0, 3)
    assert reported == pytest.approx(real, abs=0.03)


@pytest.mark.parametrize(
    ("planted", "part", "words"),
    [
        ({"hmms": shrunk(random_hmms(0), 0.2)}, "wrong_world", "follows Bayes' rule"),
        ({"slope": 0.6}, "wrong_rule", "responds too weakly to evidence."),
    ],
)
def test_the_whole_gap_goes_to_the_planted_part(planted, part, words):
    world = random_hmms(0)
    predictor = Rule(world, **planted)
    rows = cases.study(predictor, 1000)
    values = rows.groupby("metric")["value"].first()
    assert values[f"{part}_share"] == pytest.approx(1, abs=0.03) and words in finding(rows)
    parts = values[["wrong_world", "wrong_rule", "unexplained"]]
    assert parts.sum() == pytest.approx(values["gap_to_bayes"])
    tokens = ginc.sample_documents(world, 4000, 16).tokens
    said = predictor.predict(ginc.Batch(tokens), np.arange(16))
    gap = (np.exp(said) * (said - ginc.infer(world, tokens).log_next_token())).sum(axis=2).mean()
    assert values["gap_to_bayes"] == pytest.approx(gap, rel=0.08)


def test_errors_of_opposite_sign_do_not_pass_as_calibration(monkeypatch):
    monkeypatch.setattr(Family, "with_coupled_chains", lambda *_: None)  # slow, and not at issue
    rows = cases.study(Tempered(random_hmms(0), [0.5, 1.6]), 400).set_index("metric")
    assert abs(rows.loc["overconfidence", "value"]) < 0.02
    assert rows.loc["calibration_error", "verdict"] == "outside"
    assert rows["verdict"].isna()["overconfidence"]


def test_a_confidence_that_comes_and_goes_is_not_taken_for_strong_evidence(monkeypatch):
    monkeypatch.setattr(Family, "with_coupled_chains", lambda *_: None)  # as in a large world

    class Moody(Rule):
        def predict(self, batch, positions):
            powers = np.where(batch.tokens[:, positions, None] % 2, 0.6, 1.6)
            return log_softmax(powers * super().predict(batch, positions), axis=-1)

    rows = cases.study(Moody(random_hmms(1)), 2000).set_index("metric")
    assert rows.loc["evidence_slope", "ci_low"] > 1.1  # the first fit alone would blame it
    assert rows.loc["slope_with_any_sharpness", "value"] == pytest.approx(1, abs=0.05)
    assert rows.loc["evidence_slope", "verdict"] == "undecided"


def test_coupled_entities_and_properties_do_not_bend_the_slope():
    world = world_of("small", 205)
    hmms = randomly_wrong(world, np.random.default_rng(205), coupled)
    rows = cases.study(Rule(world, hmms=hmms, slope=0.58), 1000).set_index("metric")
    # With the chains kept apart, it is 0.68.
    assert rows.loc["evidence_slope", "value"] == pytest.approx(0.58, abs=0.03)
    assert rows.loc["has_coupled_chains", "value"] == 1


@pytest.mark.parametrize(
    ("metric", "first", "second", "is_confirmed"),
    [
        ("evidence_slope", 0.65, 0.70, True),
        ("evidence_slope", 0.65, 0.40, True),
        ("evidence_slope", 0.65, 0.83, False),
        ("evidence_slope", 0.65, 1.30, False),
        ("evidence_slope", 1.40, 1.20, False),
        ("prior_mass", 0.72, 0.89, False),
        ("retention", 0.55, 0.83, True),
        ("retention", 0.55, 0.95, False),
    ],
)
def test_a_freer_fit_must_confirm_a_fault(metric, first, second, is_confirmed):
    key = Key(metric)
    measured = Measured({key: np.array([first])}, {key: np.array([1.0])})
    assert specific_tests._is_confirmed(key, measured, second) == is_confirmed


def test_forgetting_in_a_world_of_two_tokens_is_not_taken_for_another_prior():
    def law(first, second):
        return [[first, 1 - first], [1 - second, second]]

    stays = [(0.97, 0.595), (0.412, 0.942), (0.07, 0.917)]
    emits = [(0.9, 0.9), (0.95, 0.6), (0.6, 0.95)]
    world = hmm_world([([0.5, 0.5], law(*a), law(*b)) for a, b in zip(stays, emits, strict=True)])
    hmms = beyond_the_family(hmms_of(world), world, 0.4, np.random.default_rng(0))
    case = cases.Case(Rule(world, retention=0.85, hmms=hmms), ("retention",))
    assert cases.is_judged_rightly(case, cases.study(case.predictor, 400))


def test_drifts_of_opposite_sign_do_not_pass_as_a_martingale():
    class Leaning(Rule):
        """Its belief slides to the first concept: up where that one leads, and down elsewhere."""

        def states(self, tokens, positions):
            weights, beliefs = super().states(tokens, positions)
            weights[..., 0] *= np.exp(0.5 * positions)
            return weights / weights.sum(axis=2, keepdims=True), beliefs

    world = small_world(n_concepts=2)
    rows = cases.study(Leaning(world, [0.4, 0.6]), 200).set_index("metric")
    assert rows.loc["belief_drift", "verdict"] == "outside"


def test_a_rare_concept_that_is_dropped_does_not_pass():
    world = random_hmms(0).with_prior([0.92, 0.04, 0.04])
    rows = cases.study(Rule(world, [0.92, 0.079, 0.001]), 400).query("metric == 'prior_mass'")
    assert rows["verdict"].tolist() == ["within", "outside", "outside"]


def test_special_tokens_are_named_in_the_finding():
    class Wasteful(Rule):
        def predict(self, batch, positions):
            kept = np.log(0.7) + super().predict(batch, positions)
            return np.pad(kept, ((0, 0), (0, 0), (0, 1)), constant_values=np.log(0.3))

    assert "the 30% on special tokens" in finding(cases.study(Wasteful(random_hmms(0)), 100))


def test_a_predictor_of_prompts_alone_is_refused_in_words():
    class OnPrompts(Rule):
        def predict(self, batch, positions):
            return super().predict(batch, positions + 0 * batch.example_length)

    with pytest.raises(ginc.GincError, match="this study reads documents, and planted fails"):
        ginc.study("bayes", OnPrompts(small_world()))


def test_a_mean_that_matches_by_coincidence_is_not_within():
    keys = [Key("order_sensitivity"), Key("order_error")]
    own = dict(zip(keys, np.full((2, 20), 0.09), strict=True))
    measured = Measured(own, own | {keys[1]: np.zeros(20)})
    rows = list(judge(ginc.Predictor(), [measured]))
    assert [row["verdict"] for row in rows[:2]] == ["undecided", "outside"]


def test_a_curve_that_rises_half_as_far_is_told_from_the_exact_one():
    exact = np.tile(np.r_[0.1, np.full(12, 0.14)], (20, 1))
    halved = 0.1 + (exact - 0.1) / 2
    assert relative_errors(halved, exact) == pytest.approx(np.full(20, 0.5 * 12 / 13))


def test_on_coins_exact_bayes_has_no_drift_and_no_verdict_on_it():
    table = ginc.study("bayes", "bayes", "prompts.n_prompts=200", world=coins())
    (drift,) = table.query("metric == 'belief_drift'").itertuples()
    assert drift.verdict == "not identifiable" and abs(drift.value) < 0.02
    assert "outside" not in set(table["verdict"])


def test_the_verdicts_along_training_follow_a_planted_history():
    world = random_hmms(0)
    trained = Rule(world)
    trained.details, trained.history = {"step": 9}, lambda: [(3, Rule(world, slope=0.5))]
    slopes = ginc.study("convergence", trained, SMALL).query("metric == 'evidence_slope'")
    assert slopes[["step", "verdict"]].to_numpy().tolist() == [[3, "outside"], [9, "within"]]
    with pytest.raises(ginc.GincError, match="needs the weights of earlier steps"):
        ginc.study("convergence", Rule(world))


def test_a_changed_prior_is_recovered():
    values, verdicts = study(prior=[0.6, 0.3, 0.1])
    assert values["prior_mass"] == pytest.approx([0.6, 0.3, 0.1], abs=0.005)
    assert verdicts["prior_mass"] == {"outside", "within"}
    assert verdicts["evidence_slope"] == verdicts["retention"] == {"within"}


def test_a_tempered_likelihood_is_recovered():
    values, verdicts = study(slope=0.6)
    assert values["evidence_slope"] == pytest.approx([0.6], abs=0.005)
    assert verdicts["evidence_slope"] == {"outside"} and values["overconfidence"][0] < 0
    assert verdicts["prior_mass"] == verdicts["retention"] == {"within"}


def test_forgetting_is_recovered():
    values, verdicts = study(retention=0.8)
    assert values["token_retention"] == pytest.approx([0.8], abs=0.005)
    assert values["retention"] == pytest.approx([0.8**4], abs=0.005)
    assert verdicts["retention"] == verdicts["order_sensitivity"] == {"outside"}
    assert verdicts["belief_drift"] == {"outside"}
    assert verdicts["prior_mass"] == verdicts["evidence_slope"] == {"within"}


def test_a_blurred_output_is_not_taken_for_weak_evidence():
    class Blurred(Rule):
        def predict(self, batch, positions):
            exact = np.exp(super().predict(batch, positions))
            return log_softmax(0.8 * np.log(0.9 * exact + 0.1 / 12), axis=-1)

    values = ginc.study("bayes", Blurred(small_world()), SMALL).query("predictor == 'planted'")
    found = values.set_index("metric")["value"][
        ["evidence_slope", "output_sharpness", "output_background"]
    ]
    assert found.tolist() == pytest.approx([1, 0.8, 0.1], abs=0.01)


def test_what_the_data_cannot_determine_gets_no_verdict():
    _, verdicts = study(small_world(transition_floor=1))
    for metric in ("evidence_slope", "retention", "bayesian_law_error", "belief_drift"):
        assert verdicts[metric] == {"not identifiable"}


def test_where_bayes_needs_a_floor_only_documents_give_verdicts():
    world = small_world(transition_floor=0, n_permutations=3)
    table = ginc.study("bayes", "bayes", SMALL, world=world)
    tested = table[table["verdict"].notna()]
    assert ((tested["verdict"] == "not tested") == tested["example_length"].notna()).all()
    assert "outside" not in set(tested["verdict"]) and tested["floor"].max() == 0.01
    values = table.groupby("metric")["value"].first()
    tokens = ginc.sample_documents(world, 20_000, 33).tokens
    whole, first = (ginc.infer(world, each).log_likelihood for each in (tokens, tokens[:, :1]))
    split = values["irreducible_loss"] + values["identification_loss"]
    assert split == pytest.approx((first - whole).mean() / 32, abs=0.02)


def test_at_the_very_margin_false_verdicts_stay_below_the_level():
    """Twelve measures at once, each as far from `bayes` as may still count as the same."""
    keys, wrong = [Key("prior_mass", index) for index in range(12)], 0
    for own in np.random.default_rng(0).normal(0.05, 0.02, (400, 12, 20)):
        measured = Measured(dict(zip(keys, own, strict=True)), dict.fromkeys(keys, np.zeros(20)))
        rows = judge(ginc.Predictor(), [measured])
        wrong += any(row.get("verdict") == "outside" for row in rows)
    assert 0 < wrong / 400 <= 0.05


@pytest.mark.parametrize(
    ("name", "parameters"), [("bayesian", (0.1, 0.6, -1.5, 0.5)), ("power", (1, 0.5, 2, 0.4))]
)
def test_a_planted_law_predicts_its_own_curve_best(name, parameters):
    curves = np.tile(LAWS[name].curve(np.arange(25.0), *parameters), (3, 1))
    errors = {each: held_out_errors(law, curves)[1].mean() for each, law in LAWS.items()}
    assert min(errors, key=errors.get) == name and errors[name] < 1e-3


def test_the_bigram_counts_what_followed_the_last_token():
    found = np.exp(Bigram(3).predict(ginc.Batch(np.array([[0, 1, 0, 2, 0, 1, 0]])), np.array([6])))
    unigram = (np.array([4, 2, 1]) + 1 / 3) / 8
    np.testing.assert_allclose(found[0, 0], (np.array([0, 2, 1]) + unigram) / 4)


def test_studies_of_a_run_join_its_report(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(Family, "with_coupled_chains", lambda *_: None)  # slow, and not at issue
    settings = {"train.context_length": 52, "eval.n_progress_points": 2, "model.width": 8}
    settings |= {"world.n_properties": 4, "world.n_entities": 2, "world.n_concepts": 2}
    folder = run_here(
        tmp_path / "a", settings, "report.studies=bayes,convergence,probes,positions"
    ).folder
    results = ginc.report(folder)
    assert "Is transformer Bayesian?" in capsys.readouterr().out
    assert (
        "<td>distance: KL to bayes on documents</td><td>outside</td>"
        in (folder / "report.html").read_text()
    )
    names = {path.stem for path in (folder / "figures").iterdir()}
    assert {"bayes", "convergence", "probes", "probes-by-step", "geometry", "positions"} <= names
    assert set(results.query("variant == 'untrained'")["level"].dropna()) == {1, 2}
    figure, _ = FIGURES["bayes"](sections(gather([folder])[0])[0])
    (martingale,) = (axes for axes in figure.axes if "Martingale" in axes.get_title())
    assert "transformer: not identifiable" in martingale.get_title() and len(martingale.lines) == 1
    figure, _ = FIGURES["loss"](sections(gather([folder])[0])[0])
    assert sum(line.get_color() == "black" for line in figure.axes[0].lines) == 1  # the Bayes loss
    assert results.query("metric == 'best_state_r_squared'")["step"].tolist() == [1, 6]

    other = run_here(tmp_path / "b", settings, "train.seed=1", "report.studies=bayes").folder
    pooled = pooled_table(sections(gather([folder, other])[0])).query("condition == 'bayes'")
    assert len(pooled) and pooled["verdict"].isna().all() and set(pooled["n_seeds"]) == {2}


def test_a_snapshot_is_the_model_that_was_scored_at_its_step(tmp_path):
    run = run_here(tmp_path, "eval.n_progress_points=2", READ_OUT, evaluates=False)
    model = ginc.load_model(run.folder, "cpu", step=1)
    table = ginc.evaluate(model, ginc.sample_prompts(model.world, 20, 8, 3), n_examples=[0, 8])
    log = read_results(run.folder / "log.csv").query("step == 1 and condition == 'gold'")
    np.testing.assert_allclose(table["value"], log["value"], atol=1e-6)
    with pytest.raises(ginc.GincError, match="no weights of step 2; it has those of 1, 6"):
        ginc.load_model(run.folder, step=2)

"""Predictors that lack a property must not score as if they had it. See docs/studies.md."""

import numpy as np
import pytest
from planted import Rule, small_world
from scipy.special import log_softmax
from test_methods import Planted

import ginc
from ginc.evaluation.baselines import Unigram
from ginc.evaluation.methods import study_needs_renewing
from ginc.evaluation.predictor import Batch
from ginc.reporting.pretraining_figures import places
from ginc.studies.recognition import copying_accuracy

SMALL = ["study.n_prompts=150", "study.n_examples=8", "eval.prompt_bayes=false"]
WORLD = small_world(transition_floor=0.1, n_entities=4, vocab_size=20)
ONE_HOT = np.eye(WORLD.vocab_size)


class Uniform(ginc.Predictor):
    def predict(self, batch, positions):
        return np.full((len(batch.tokens), len(positions), WORLD.vocab_size), -np.log(len(ONE_HOT)))


class QueryOnly(ginc.Predictor):
    """Knows the world perfectly, and reads nothing before the query."""

    causal = False  # so that each query is asked alone

    def __init__(self, world=WORLD):
        self.world, self.rule = world, Rule(world)

    def predict(self, batch, positions):
        (last,) = positions
        query = batch.tokens[:, last + 2 - batch.example_length : last + 1]
        return self.rule.predict(Batch(query), np.array([query.shape[1] - 1]))


def copier(weights):
    """Ignores the query. Each example votes for its output, with `weights(n_examples)`."""
    return Planted(
        lambda examples, _: np.einsum(
            "e,set->st", weights(examples.shape[1]), ONE_HOT[examples[..., 4]]
        )
    )


def measure(study, predictor, *settings, world=WORLD):
    table = ginc.study(study, predictor, SMALL, settings, world=world)
    return table[table["predictor"] == predictor.name].set_index(["metric", "variant"]).sort_index()


def holds_zero(rows):
    return bool(((rows["ci_low"] <= 0) & (rows["ci_high"] >= 0)).all())


@pytest.mark.parametrize(
    ("study", "control"),
    [
        ("bias", "last_place_bias"),
        ("frequency", "noisy_bayes_accuracy"),
        ("probes", "pair counts"),
        ("retrieval", "learning_gain"),
    ],
)
def test_a_stored_study_is_done_again_only_if_it_lacks_its_control(study, control):
    class Layered(Rule):
        def activations(self, batch, positions):
            return [np.exp(self.predict(batch, positions))]

    few = ["study.n_prompts=8", "prompts.n_prompts=20", "prompts.example_lengths=3"]
    table = ginc.study(study, Layered(WORLD), SMALL, few, "prompts.n_examples=0,2")
    assert not study_needs_renewing(study, table)
    assert study_needs_renewing(study, table.query("metric != @control and variant != @control"))


def test_copying_is_scored_on_a_known_prompt():
    outputs, answers = np.array([[3, 5, 3, 5, 7]]), np.array([[3, 5, 7, 9]])
    assert copying_accuracy(outputs, answers, 0).tolist() == [[0.5, 0.5, 0, 0]]
    assert copying_accuracy(outputs[:, :0], answers, 1).tolist() == [[0, 0, 0, 0]]
    # The prior is of the other prompts alone: each copies what the other one is asked for.
    outputs, answers = np.array([[3, 5], [3, 5]]), np.array([[3], [5]])
    assert copying_accuracy(outputs, answers, 1).tolist() == [[0], [0]]


@pytest.mark.parametrize("output", ["commonest", "last"])
def test_copying_an_output_does_not_pass_for_learning_a_task(output):
    weights = {"commonest": np.ones, "last": lambda count: np.arange(count) == count - 1}[output]
    rows = measure("recognition", copier(weights))
    abstract = "abstract, other outputs"
    assert rows["ci_low"]["covered_accuracy", abstract] > 3 / WORLD.vocab_size
    assert (rows.loc["covered_accuracy_excess", "ci_low"] < 0).all()
    assert rows["n"]["covered_chance", abstract] == rows["n"]["covered_accuracy", abstract]
    if output == "commonest":
        assert rows["ci_high"]["covered_accuracy_excess", abstract] > 0


def test_ignoring_the_examples_does_not_pass_for_recognising_their_task():
    rows = measure("recognition", QueryOnly())
    assert rows["value"]["accuracy", "random"] > 0.6
    assert (rows.loc["examples_gain", "value"] == 0).all()
    assert measure("recognition", Rule(WORLD))["ci_low"]["examples_gain", "gold"] > 0


def test_doing_nothing_does_not_pass_for_learning_from_anonymised_examples():
    settings = ["study.n_prompts=40", "study.example_length=2", "study.n_examples=16"]

    class Matching(ginc.Predictor):
        """Votes for whatever followed the query's token before."""

        def predict(self, batch, positions):
            inputs, outputs = batch.tokens[:, :-1:3], batch.tokens[:, 1::3]
            votes = (inputs == batch.tokens[:, -1:])[..., None] * ONE_HOT[outputs]
            return log_softmax(9 * votes.sum(axis=1, keepdims=True), axis=2)

    idle, learner, counter = (
        measure("retrieval", each, *settings) for each in (Uniform(), Matching(), Unigram(20))
    )
    for rows in (idle, learner):
        assert rows.loc["knowledge_effect_ratio", "value"].item() == 0
    for rows in (idle, counter):
        assert rows.loc["learning_gain", "value"].item() == pytest.approx(0)
    assert learner.loc["learning_gain", "ci_low"].item() > 0


def test_a_liking_for_both_ends_of_a_prompt_does_not_cancel():
    def first_or_last(examples, query):
        place = -(np.arange(len(query)) % 2)
        return ONE_HOT[examples[np.arange(len(examples)), place, 4]]

    rows = measure("bias", Planted(first_or_last), "study.n_prompts=200")
    rows = rows.xs("uncalibrated", level="variant")
    assert holds_zero(rows.loc[["recency_bias", "majority_bias"]])
    assert (rows.loc[["first_place_bias_excess", "last_place_bias_excess"], "ci_low"] > 0.2).all()


@pytest.mark.parametrize(
    ("study", "ends"),
    [
        ("format", ("document_bayes", "prompt_bayes")),
        ("generalisation", ("memorising", "generalising")),
    ],
)
def test_a_predictor_far_from_both_ends_is_marked(study, ends):
    settings = ["study.n_prompts=20", "study.n_pool_concepts=100", "study.example_length=3"]
    table = ginc.study(study, Uniform(), SMALL, settings, world=WORLD).query("variant == 'gold'")
    place = places(table, "model", ends)
    assert place["is_far"].item() and place["value"].item() == pytest.approx(
        place["reference"].item()
    )
    table = ginc.study(study, Rule(WORLD), SMALL, settings).query("variant == 'gold'")
    assert not places(table, "planted", ends)["is_far"].item()


def test_errors_that_are_blind_to_frequency_do_not_pass_for_a_frequency_effect():
    class Noisy(Rule):
        def predict(self, batch, positions):
            exact = super().predict(batch, positions)
            noise = np.random.default_rng(0).gumbel(size=exact.shape)
            return log_softmax(exact + 0.7 * noise, axis=2)

    rows = measure("frequency", Noisy(WORLD), "study.n_prompts=800").query("n_examples == 4")
    assert not holds_zero(rows.loc["accuracy_gap_excess"])
    assert holds_zero(rows.loc["accuracy_gap_over_noise"])


def test_errors_on_any_query_alike_do_not_pass_for_a_frequency_effect():
    class Slipping(Rule):
        def predict(self, batch, positions):
            exact, random = super().predict(batch, positions), np.random.default_rng(0)
            slips = random.random((*exact.shape[:2], 1)) < 0.3
            return np.where(slips, log_softmax(random.gumbel(size=exact.shape), axis=2), exact)

    rows = measure("frequency", Slipping(WORLD), "study.n_prompts=800").query("n_examples == 4")
    noisy = rows.loc["noisy_bayes_accuracy"].groupby("variant")["value"]
    assert (noisy.last() - noisy.first()).abs().max() > 0.1  # near ties alone would mislead
    assert holds_zero(rows.loc["accuracy_gap_over_noise"])


def test_knowing_only_the_common_concept_is_a_frequency_effect_beyond_noise():
    planted = Rule(WORLD, [1, 1e-300, 1e-300])
    planted.pretraining = WORLD.with_prior([6, 3, 1])
    rows = measure("frequency", planted).query("n_examples == 4")
    assert rows["ci_low"]["accuracy_gap_over_noise", "concept"].item() > 0.3


def test_a_name_has_no_worth_in_examples_that_are_ignored():
    world = small_world(description_share=0.5, transition_floor=0.1, n_concepts=8)
    settings = ["study.n_examples=2,4", "study.n_prompts=300"]
    table = ginc.study("descriptions", QueryOnly(world), SMALL, settings, world=world)
    worth = table.query("metric == 'examples_worth'").set_index("predictor")["value"]
    assert np.isnan(worth["model"]) and worth["bayes"] > 0


def test_counting_pairs_does_not_pass_for_holding_a_posterior():
    world = small_world()

    class Counting(Rule):
        """Its one layer holds the frequencies of adjacent pairs, and nothing about concepts."""

        def activations(self, batch, positions):
            pairs = batch.tokens[:, :-1] * world.vocab_size + batch.tokens[:, 1:]
            counts = np.eye(world.vocab_size**2)[pairs].cumsum(axis=1)
            counts = np.pad(counts, ((0, 0), (1, 0), (0, 0)))[:, positions]
            return [counts / np.maximum(np.linalg.norm(counts, axis=2, keepdims=True), 1)]

    settings = ["prompts.n_prompts=200", "prompts.example_lengths=3", "prompts.n_examples=0,4,16"]
    table = ginc.study("probes", Counting(world), settings).query("predictor == 'planted'")
    scores = table.query("metric == 'concept_r_squared' and example_length == 3")
    scores = scores.set_index("variant")
    assert scores["ci_low"]["model"] > scores["ci_high"]["last tokens"]
    assert scores["ci_low"]["model"] < scores["ci_high"]["pair counts"]
    mass = table.query("metric == 'true_concept_mass'").set_index("n_examples")
    control = table.query("metric == 'control_mass' and variant == 'pair counts'")
    control = control.set_index("n_examples")
    assert mass["ci_low"][16] > mass["ci_high"][0]
    assert (mass["ci_low"] < control["ci_high"]).all()

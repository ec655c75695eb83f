"""The posterior that is read from outputs and from activations, on planted answers."""

import numpy as np
import pytest
from planted import Rule, small_world
from plants import LastTokens, Tempered, beyond_the_family, shrunk, smoothed
from scipy.optimize import minimize
from scipy.special import softmax
from worlds import coins

import ginc
from ginc.bayes.concepts import ConceptFilters, state_beliefs
from ginc.data.prompts import query_positions
from ginc.evaluation.exact import Bayes
from ginc.evaluation.read_out import ReadOut, best_weights
from ginc.studies.probes import _r_squared


def read(predictor, world, prompts, floor=0.01):
    bayes, batch = Bayes(world, prompts, floor, 0.001), ginc.Batch(prompts.tokens.astype(int), 3)
    predictor, positions = predictor or bayes, query_positions(np.array([0, 1, 4]), 3)
    reader = ReadOut(bayes.concepts, prompts.tokens, positions)
    reading = reader(predictor, batch, positions, predictor.predict(batch, positions))
    return reader, reading, bayes.infer(batch, positions)[1]


@pytest.mark.parametrize(
    ("settings", "is_continued"),
    [
        ("world.transition_floor=0", False),
        ("world.transition_floor=0.1", False),
        ("world.n_concepts=16", True),
    ],
)
def test_the_posterior_of_bayes_is_recovered_from_its_outputs(settings, is_continued):
    world = ginc.load_world("paper", settings)
    reader, reading, exact = read(None, world, ginc.sample_prompts(world, 60, 4, 3))
    assert (reader.n_continuations > 0) == is_continued
    assert np.abs(reading.weights - exact).sum(axis=-1).mean() / 2 < 0.02
    assert reading.residual.mean() < 0.01 and reading.is_identifiable.mean() > 0.8


def test_the_read_out_is_the_predictors_own_belief_and_not_the_exact_one():
    world = small_world()
    planted, prompts = Rule(world, [0.02, 0.02, 0.96]), ginc.sample_prompts(world, 100, 4, 3)
    own = planted.states(prompts.tokens, query_positions(np.array([0, 1, 4]), 3))[0]
    _, reading, exact = read(planted, world, prompts)
    assert np.abs(reading.weights - own).mean() < 0.01 and np.abs(exact - own).mean() > 0.1
    table = ginc.evaluate(planted, prompts, n_examples=[0, 1, 4], n_read_out_prompts=70)
    rows = table.query("metric == 'true_concept_mass'")
    count = rows["n"].max()
    expected = own[np.arange(count), :, prompts.concepts[:count]].mean(axis=0)
    assert count <= 70 and rows["value"].tolist() == pytest.approx(expected, abs=0.01)


def masses(predictor, prompts):
    rows = ginc.evaluate(predictor, prompts, n_examples=[0, 2, 8])
    return rows.query("metric == 'true_concept_mass'")


@pytest.mark.parametrize("name", ["smoothed", "shrunk", "vague", "beyond the family", "blurred"])
def test_a_bayesian_with_a_wrong_world_is_read_at_its_real_mass(name):
    world = small_world()
    wrong = shrunk(world, 0.2)
    beyond = beyond_the_family(wrong, world, 0.2, np.random.default_rng(0))
    planted = {
        "smoothed": Rule(world, hmms=smoothed(world, 0.19)),
        "shrunk": Rule(world, hmms=wrong),
        "vague": Rule(world, hmms=shrunk(world, 0.6)),
        "beyond the family": Rule(world, hmms=beyond),
        "blurred": Tempered(world, [0.7], hmms=wrong),
    }[name]
    prompts = ginc.sample_prompts(world, 400, 8, 5)
    rows = masses(planted, prompts)
    read = np.arange(rows["n"].max())
    weights, _ = planted.states(prompts.tokens[read], query_positions(np.array([0, 2, 8]), 5))
    real = weights[read, :, prompts.concepts[read]].mean(axis=0)
    assert real[-1] > real[0] + 0.2 and set(rows["basis"]) == {"fitted"}
    assert rows["value"].tolist() == pytest.approx(real, abs=0.03)


@pytest.mark.parametrize("on_documents", ["forgets", "is Bayesian", "fails", "says nonsense"])
def test_a_predictor_that_ignores_the_examples_shows_no_rise(on_documents):
    class QueryAlone(LastTokens):
        def predict(self, batch, positions):
            if batch.example_length or on_documents == "forgets":
                return super().predict(batch, positions)
            if on_documents == "fails":
                raise TypeError("example_length is None")
            exact = Rule(self.world).predict(batch, positions)
            return exact if on_documents == "is Bayesian" else np.roll(exact, 1, axis=2)

    world = small_world()
    rows = masses(QueryAlone(world, 4), ginc.sample_prompts(world, 1000, 8, 5))
    assert rows["n"].min() == 1000 and np.ptp(rows["value"]) < 0.03
    assert set(rows["basis"]) == {
        "true" if on_documents in ("fails", "says nonsense") else "fitted"
    }


def test_where_one_output_cannot_show_the_weights_the_fit_on_documents_does():
    world = coins()
    planted = Rule(world, hmms=shrunk(world, 0.2))
    planted.trained_length = 48
    rows = ginc.study("positions", planted).query(
        "metric == 'true_concept_mass' and predictor == 'planted' and level == 48"
    )
    documents = ginc.sample_documents(world, 4000, 48)
    real = planted.states(documents.tokens, [47])[0][np.arange(4000), 0, documents.concepts]
    assert rows["value"].item() == pytest.approx(real.mean(), abs=0.03)


def test_twin_concepts_are_called_unidentifiable():
    world = small_world()
    for array in world.concepts.arrays():
        array[1] = array[0]
    _, reading, _ = read(None, world, ginc.sample_prompts(world, 20, 4, 3))
    assert not reading.is_identifiable.any()


def test_the_weights_are_those_of_a_general_optimiser():
    random = np.random.default_rng(0)
    exact, own = random.dirichlet(np.ones(9), (5, 3)), random.dirichlet(np.ones(9), 5)
    for parts, target, found in zip(exact, own, best_weights(exact, own)[0], strict=True):
        best = minimize(lambda x: -target @ np.log(softmax(x) @ parts), np.zeros(3))  # noqa: B023
        assert -target @ np.log(found @ parts) < best.fun + 2e-5


@pytest.mark.parametrize("noise", [0, 1e-12])
def test_state_beliefs_and_predictions_equal_a_dense_filter(noise):
    world, positions = small_world(prior=[1, 2, 3]), np.arange(6)
    tokens, mixture = ginc.sample_documents(world, 5, 6).tokens, world.document_mixture()
    weights, beliefs = Rule(world).states(tokens, positions)
    expected = np.einsum("spc,spch->sph", weights, beliefs)
    np.testing.assert_allclose(
        state_beliefs(mixture, tokens, positions, noise), expected, atol=1e-9
    )
    by_concept = ConceptFilters(mixture, noise).next_token(tokens, positions)
    np.testing.assert_allclose(by_concept, beliefs @ Rule(world).hmms.emissions[0], atol=1e-9)


class Knowing(Rule):
    """Layer 1 is noise, and layer 2 holds the posterior and the state belief, rotated."""

    def activations(self, batch, positions):
        weights, beliefs = self.states(batch.tokens, positions)
        both = np.concatenate([weights, np.einsum("spc,spch->sph", weights, beliefs)], axis=2)
        random = np.random.default_rng(0)
        return [random.normal(size=both.shape), both @ random.normal(size=(13, 16))]


def test_probes_find_a_planted_layer_and_the_controls_do_not():
    world = small_world()
    table = ginc.study(
        "probes", Knowing(world), "prompts.n_prompts=200", "prompts.example_lengths=3"
    )
    scores = table[table["metric"].str.endswith("r_squared")]
    assert len(scores) == 2 * 2 * 6
    for row in scores.itertuples():
        if (row.variant, row.level) == ("model", 2):
            assert row.value > 0.999
        else:
            is_of_tokens = row.variant in ("last tokens", "pair counts")
            assert 0.05 < row.value < 0.97 if is_of_tokens else row.value < 0.1
    masses = table.query("metric == 'true_concept_mass'").pivot(
        index="n_examples", columns="predictor", values="value"
    )
    np.testing.assert_allclose(masses["planted"], masses["bayes"], atol=1e-3)
    points = table.query("metric == 'state_x'").pivot(
        index="level", columns="variant", values="value"
    )
    np.testing.assert_allclose(points["decoded"], points["exact"], atol=1e-2)
    with pytest.raises(ginc.GincError, match="probes need activations"):
        ginc.study("probes", Rule(world))


def test_the_interval_of_r_squared_covers_the_truth():
    exact, errors = np.random.default_rng(0).normal(size=(2, 400, 100, 2, 1))
    found = [_r_squared(a + 0.5 * b, a, 0 * a) for a, b in zip(exact, errors, strict=True)]
    assert 0.92 < np.mean([row["ci_low"] < 0.75 < row["ci_high"] for row in found]) < 0.98


def test_a_predictor_that_could_look_ahead_is_probed_on_prefixes_alone():
    class Peeking(Knowing):
        causal = False

        def activations(self, batch, positions):
            assert positions.tolist() == [batch.tokens.shape[1] - 1]
            return super().activations(batch, positions)[1:]

    small = ["prompts.n_prompts=100", "prompts.example_lengths=3", "prompts.n_examples=0,2"]
    table = ginc.study("probes", Peeking(small_world()), small)
    assert (table.query("variant == 'model'")["value"] > 0.999).tolist() == [True] * 4


def test_probes_by_step_find_when_the_belief_appears():
    class Unaware(Knowing):
        def activations(self, batch, positions):
            return super().activations(batch, positions)[:1]

    world = small_world()
    trained = Knowing(world)
    trained.details, trained.history = {"step": 9}, lambda: [(3, Unaware(world))]
    table = ginc.study("probes", trained, "prompts.n_prompts=200", "prompts.example_lengths=3")
    scores = table.query("metric == 'best_concept_r_squared'").set_index("step")["value"]
    assert scores[3] < 0.1 and scores[9] > 0.999
    masses = table.query("metric == 'decoded_mass' and step == 9")
    np.testing.assert_allclose(masses["value"], masses["reference"], atol=1e-3)

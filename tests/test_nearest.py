"""The differentiable learner, its fit and its intervals, against independent answers."""

import numpy as np
import pytest
import torch
from planted import Rule, small_world
from plants import beyond_the_family, coupled, hmms_of, smoothed
from worlds import random_hmms

import ginc
from ginc.bayes.concepts import ConceptFilters
from ginc.evaluation.basis import family_around, fit_basis
from ginc.evaluation.nearest import fitting, uncertainty
from ginc.evaluation.nearest.fitting import Outputs

WORLDS = {
    "ginc": small_world,
    "own memories": lambda: small_world(n_chains=3, n_memories=3),
    "hmm_mixture": lambda: random_hmms(0),
}


def outputs_of(predictor, n_windows, seed, length=8):
    tokens = ginc.sample_documents(predictor.world, n_windows, length, seed).tokens.astype(int)
    answers = predictor.predict(ginc.Batch(tokens), np.arange(length))
    return Outputs.of(tokens, answers, predictor.world.vocab_size)


@pytest.mark.parametrize("name", WORLDS)
def test_the_starting_learner_is_the_exact_filter(name):
    world, positions = WORLDS[name](), np.array([0, 3, 5])
    family, tokens = family_around(world, 1), ginc.sample_documents(world, 40, 6).tokens
    learner = family.learner(family.true_parameters)
    learner = learner._replace(noise=torch.tensor(0.01), background=torch.tensor(0.0))
    exact = ginc.infer(world, tokens, positions=positions, emission_noise=0.01)
    said = learner.read(torch.tensor(tokens.T.astype(int)))[0].exp().permute(2, 0, 1)
    np.testing.assert_allclose(said[:, positions], exact.next_token, atol=0.004)
    np.testing.assert_allclose(
        learner.weights(tokens, positions), exact.concept_posterior, atol=0.01
    )
    by_concept = ConceptFilters(world.document_mixture(), 0.01).next_token(tokens, positions)
    np.testing.assert_allclose(learner.next_token(tokens, positions), by_concept, atol=0.02)


@pytest.mark.parametrize("name", WORLDS)
def test_coupling_the_chains_keeps_the_true_world(name):
    world = WORLDS[name]()
    family = family_around(world, 1).with_coupled_chains(10**6)
    learner = family.learner(family.true_parameters)
    tokens = ginc.sample_documents(world, 40, 8).tokens.astype(int)
    exact = Outputs.of(tokens, ginc.infer(world, tokens).log_next_token(), world.vocab_size)
    assert fitting.divergence(learner, exact) < 0.003
    assert family.with_coupled_chains(10**6) is None
    assert family_around(world, 1).with_coupled_chains(100) is None


@pytest.mark.parametrize("change", [coupled, beyond_the_family])
@pytest.mark.parametrize("name", ["ginc", "hmm_mixture"])
def test_a_planted_error_of_size_zero_leaves_the_true_world(name, change):
    world = WORLDS[name]()
    hmms = change(hmms_of(world), world, 0, np.random.default_rng(0))
    planted, true = (outputs_of(Rule(world, hmms=each), 20, 0) for each in (hmms, None))
    np.testing.assert_allclose(planted.probabilities, true.probabilities, atol=1e-6)


def test_the_fit_finds_a_planted_world_and_rule():
    world = small_world()
    planted = Rule(world, [0.5, 0.3, 0.2], 0.7, 0.9, hmms=smoothed(world, 0.19))
    family = family_around(world, 1)
    found = fitting.fit(family, outputs_of(planted, 200, 0), 60)
    learner = family.learner(found)
    chains = 0.81 * world.concepts.property_transitions + 0.19 / 5
    np.testing.assert_allclose(learner.inner_transitions, chains, atol=0.005)
    np.testing.assert_allclose(learner.prior, [0.5, 0.3, 0.2], atol=0.01)
    assert [learner.slope, learner.retention] == pytest.approx([0.7, 0.9], abs=0.005)
    assert fitting.divergence(learner, outputs_of(planted, 100, 1)) < 1e-5


def test_the_sampled_information_is_the_curvature_of_the_loss():
    world = small_world()
    family, outputs = family_around(world, 1), outputs_of(Rule(world), 500, 0)
    truth = family.true_parameters
    own = Outputs(outputs.tokens, family.learner(truth).read(outputs.tokens)[0].exp())
    information = uncertainty._information(family, truth, own.tokens).float()
    for name in ("inner_transitions", "prior", "slope", "log_retention"):
        step = torch.zeros_like(truth)
        family.groups(step)[name].view(-1)[0] = 0.02
        both_ways = [
            fitting.divergence(family.learner(truth + each), own) for each in (step, -step)
        ]
        assert np.mean(both_ways) == pytest.approx(step @ information @ step / 2, rel=0.25)


def test_intervals_cover_the_slope_of_a_far_larger_fit():
    """The predictor is outside the family, so only a sandwich estimate can be right."""
    world = small_world()
    hmms = beyond_the_family(hmms_of(world), world, 0.3, np.random.default_rng(0))
    planted, family = Rule(world, slope=0.7, hmms=hmms), family_around(world, 1)
    best = fitting.fit(family, outputs_of(planted, 8000, 0), 40)
    errors = []
    for seed in range(1, 13):
        rough = fitting.fit(family, outputs_of(planted, 200, seed), 15)
        blocks = list(outputs_of(planted, 400, 100 + seed).split(40))
        slopes, _ = uncertainty.estimate(family, rough, lambda each: each.slope[None], blocks)
        standard_error = slopes.std(ddof=1) / len(slopes) ** 0.5
        errors.append((slopes.mean() - family.learner(best).slope.item()) / standard_error)
    assert 0.4 < np.sqrt(np.mean(np.square(errors))) < 1.8


def test_a_fit_works_whatever_the_caller_has_set_and_leaves_it_so():
    world, random_state = small_world(), torch.get_rng_state()
    with torch.inference_mode():
        learner = fit_basis(Rule(world, slope=0.61), world, 100)
    assert learner.slope.item() == pytest.approx(0.61, abs=0.03)
    assert (torch.get_rng_state() == random_state).all()


def test_outputs_of_any_sharpness_match_any_power_of_a_guess():
    outputs = outputs_of(Rule(random_hmms(0)), 50, seed=0)
    powers = torch.tensor(np.random.default_rng(0).uniform(0.4, 2.5, (8, 1, 50))).float()
    guess = (powers * outputs.probabilities.log()).log_softmax(dim=1)
    free = fitting.OutputsOfAnySharpness(outputs.tokens, outputs.probabilities)
    assert outputs.divergence(guess).mean() > 0.01
    assert free.divergence(guess).abs().max() < 1e-5
    assert free.divergence(guess.roll(1, dims=1)).mean() > 0.01

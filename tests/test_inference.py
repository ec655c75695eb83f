import itertools

import numpy as np
import oracles
import pytest
import torch
from hmmlearn.hmm import CategoricalHMM
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp, softmax

import ginc
from ginc.hmm import keys
from ginc.hmm.filter import Filter
from ginc.hmm.mixture import Mixture
from ginc.hmm.sampler import Sampler


def hmmlearn_scores(hmms, tokens):
    scores = []
    for start, transitions, emissions in hmms:
        hmm = CategoricalHMM(len(start), n_features=emissions.shape[1], implementation="scaling")
        hmm.startprob_, hmm.transmat_, hmm.emissionprob_ = start, transitions, emissions
        scores.append(hmm.score(tokens[:, None].astype(int)))
    return np.array(scores)


@given(
    seed=st.integers(0, 1000),
    tokens=st.lists(st.integers(0, 3), min_size=1, max_size=4),
    n_concepts=st.sampled_from([1, 2, 9]),
    noise=st.sampled_from([0, 0, 0.1]),
)
def test_beliefs_equal_the_sum_over_all_paths(seed, tokens, n_concepts, noise):
    prior = np.arange(n_concepts) % 3 + (n_concepts == 1)  # skewed, with zeros
    world = oracles.tiny_world(seed, n_concepts=n_concepts, prior=prior.tolist())
    beliefs = ginc.infer(world, [tokens], emission_noise=noise)

    def joint(prefix):
        return oracles.document_joint(world, prefix, noise)

    for position in range(len(tokens)):
        prefix = tokens[: position + 1]
        expected = joint(prefix)
        posterior, prediction = (
            beliefs.concept_posterior[0, position],
            beliefs.next_token[0, position],
        )
        assert beliefs.possible[0, position] == expected.any()
        if expected.any():
            np.testing.assert_allclose(posterior, expected / expected.sum(), rtol=1e-10)
            np.testing.assert_allclose(prediction, oracles.next_token(joint, prefix, 4), rtol=1e-10)
        else:
            assert np.isnan(posterior).all() and np.isnan(prediction).all()
    np.testing.assert_allclose(np.exp(beliefs.log_likelihood[0]), expected.sum(), rtol=1e-10)
    # Asking for less takes a shorter route through the filter.
    less = ginc.infer(world, [tokens], next_token=False, emission_noise=noise)
    np.testing.assert_allclose(less.concept_posterior, beliefs.concept_posterior, rtol=1e-10)


@pytest.mark.parametrize("noise", [0, 0.01])
def test_likelihood_and_posterior_equal_hmmlearns(paper, noise):
    world = paper.with_floor(0.05)
    hmms = [oracles.dense(world, concept, noise) for concept in range(5)]
    tokens = ginc.sample_documents(world, 3, 400, seed=1).tokens
    beliefs = ginc.infer(world, tokens, positions=[5, -1], emission_noise=noise)
    for row, document in enumerate(tokens):
        scores = hmmlearn_scores(hmms, document)
        assert beliefs.log_likelihood[row] == pytest.approx(
            logsumexp(scores) - np.log(5), rel=1e-12
        )
        early = softmax(hmmlearn_scores(hmms, document[:6]))
        np.testing.assert_allclose(beliefs.concept_posterior[row, 0], early, rtol=1e-9)


def test_no_underflow_at_100_000_tokens(paper):
    documents = ginc.sample_documents(paper, 1, 100_000, seed=2)
    concept, beliefs = documents.concepts[0], ginc.infer(paper, documents.tokens)
    (score,) = hmmlearn_scores([oracles.dense(paper, concept)], documents.tokens[0])
    assert beliefs.log_likelihood[0] == pytest.approx(score - np.log(5), rel=1e-11)
    assert beliefs.possible.all() and beliefs.concept_posterior[0, -1, concept] == 1
    np.testing.assert_allclose(beliefs.next_token.sum(axis=-1), 1, rtol=1e-11)


def test_a_concept_far_behind_takes_over_when_the_leader_turns_impossible():
    chains = np.array([[[1, 0], [0, 1]], [[0.01, 0.99], [0.5, 0.5]]])
    start, emitted = np.array([[1.0, 0], [1, 0]]), np.array([[0], [1]])
    mixture = Mixture(np.full(2, 0.5), start, np.eye(1), chains, emitted, np.ones((2, 2, 1)), 2)
    tokens = np.array([[0] * 2001 + [1]])
    beliefs = Filter(mixture)(tokens, np.array([2000, 2001]), concept_posterior=True)
    assert beliefs.concept_posterior[0].tolist() == [[1, 0], [0, 1]]
    assert beliefs.log_likelihood[0] == pytest.approx(2000 * np.log(0.01) + np.log(0.99 / 2))


def test_sampler_and_filter_serve_hmms_with_random_emissions():
    random = np.random.default_rng(0)
    start, chains, emissions = (random.dirichlet([1] * 3, shape) for shape in (2, (2, 3), (2, 3)))
    emitted = np.tile(np.arange(3), (3, 1))
    mixture = Mixture(np.full(2, 0.5), start, np.eye(1), chains, emitted, emissions, 3)
    words = np.array(list(itertools.product(range(3), repeat=3)))
    hmms = list(zip(start, chains, emissions, strict=True))
    law = np.array([np.mean([oracles.by_paths(*hmm, word) for hmm in hmms]) for word in words])
    np.testing.assert_allclose(np.exp(Filter(mixture)(words, np.arange(0)).log_likelihood), law)
    walks = Sampler(mixture).walk(np.arange(200_000) % 2, keys.split(keys.stream(0), 200_000)[0], 3)
    np.testing.assert_allclose(np.bincount(walks.tokens @ [9, 3, 1]) / 200_000, law, atol=0.003)


@pytest.mark.parametrize(("n_offsets", "stride"), [(1, 1), (6, 1), (5, 3)])
def test_a_window_starts_from_the_mean_law_of_its_offsets(n_offsets, stride):
    world = oracles.tiny_world(3)
    start, transitions, _ = oracles.dense(world, 1)
    laws = [start @ np.linalg.matrix_power(transitions, stride * k) for k in range(n_offsets)]
    windows = world.document_mixture().windows(n_offsets, stride)
    np.testing.assert_allclose(windows.start[1], np.mean(laws, axis=0))


def test_positions_may_come_in_any_order_and_tokens_in_any_integer_form(paper):
    tokens = ginc.sample_documents(paper, 2, 9, seed=0).tokens
    expected = ginc.infer(paper, tokens).next_token[:, [8, 2, 2, 0]]
    for form in (tokens.tolist(), torch.tensor(tokens).long(), np.asfortranarray(tokens, ">i2")):
        found = ginc.infer(paper, form, positions=[-1, 2, 2, 0], concept_posterior=False)
        np.testing.assert_allclose(found.next_token, expected, rtol=1e-12)
        assert found.concept_posterior is None


@pytest.mark.parametrize(
    ("tokens", "options", "message"),
    [
        ([[0, 50]], {}, "from 0 to 49, and hold 50"),
        ([[-1]], {}, "hold -1"),
        ([[0.5]], {}, "should be integers"),
        (np.ones((1, 1, 1), int), {}, r"shape \(sequence, position\)"),
        ([[1, 2], 1], {}, r"sequence 1 should have shape \(position\)"),
        ([[1, 2], [True, 2]], {}, "not booleans"),
        ([[1, 2]], {"positions": [2]}, "positions should be from -2 to 1"),
        ([[1]], {"emission_noise": 2}, "emission_noise"),
    ],
)
def test_bad_input_is_refused(paper, tokens, options, message):
    with pytest.raises(ginc.GincError, match=message):
        ginc.infer(paper, tokens, **options)


def test_an_answer_that_cannot_fit_is_refused_with_the_way_round():
    world = ginc.load_world("paper", "world.vocab_size=50000")
    with pytest.raises(ginc.GincError, match="next_token=False"):
        ginc.infer(world, np.zeros((10_000, 10_000), np.uint8))

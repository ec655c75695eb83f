"""Rounded matrices, sequences of any lengths, masks, and whole numbers written as floats."""

import json
import os

import numpy as np
import oracles
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import ginc
from ginc import checks
from ginc.data.distributions import read_distribution
from ginc.data.world_file import parse_ginc_world, read_world, write_world

SEQUENCES = [[1, 2, 3], [0], [], [3, 1, 0, 2], [2, 2, 1]]
NOISE = 0.1  # so that all of them are possible


@pytest.fixture(scope="module")
def world():
    return oracles.tiny_world(0, prior=[1, 3])


@given(size=st.integers(2, 30), decimals=st.integers(2, 5), seed=st.integers(0, 1000))
def test_a_rounded_matrix_is_rescaled(size, decimals, seed):
    printed = np.random.default_rng(seed).dirichlet(np.ones(size), 4).round(decimals)
    chain = read_distribution("chain", printed.tolist(), printed.shape, by_row=True)
    np.testing.assert_allclose(chain, printed / printed.sum(axis=1, keepdims=True))


@pytest.mark.parametrize(
    "row",
    [
        [0.5, 0.4],
        [0.5, 0.48],
        [0.333, 0.333, 0.332],
        [0.51, 0.51, 0, 0, 0, 0],  # a zero cannot have been rounded up
        [0.9] + [0] * 49,
        [0.5] + [0.01] * 99,  # each could have been rounded up, but not all of them
        [0] * 300,
        [np.inf, 0],
        [1 / 3, 1 / 3, 0.333],
    ],
)
def test_a_row_that_rounding_cannot_explain_is_named(row):
    matrix = [[1] + [0] * (len(row) - 1), row]
    with pytest.raises(ginc.GincError, match="row 1 of chain sums to"):
        read_distribution("chain", matrix, (2, len(row)), by_row=True)


def test_rounded_numbers_may_have_been_through_single_precision():
    np.testing.assert_allclose(read_distribution("start", np.float32([0.33] * 3), (3,)), 1 / 3)


def test_a_rounded_world_gives_the_right_likelihood_and_is_then_stored_exactly(tmp_path):
    hmm = {
        "start": [0.33, 0.33, 0.33],
        "transitions": [[0.167, 0.167, 0.667], [0.13, 0.88, 0], [0.99, 0, 0]],
        "emissions": [[0.33, 0.67], [0.63, 0.38], [1, 0]],
    }
    content = {"kind": "hmm_mixture", "vocabulary": ["a", "b"], "concepts": [hmm]}
    (tmp_path / "typed.json").write_text(json.dumps(content))
    world = ginc.load_world(tmp_path / "typed.json")
    rescaled = [rows / np.sum(rows, axis=-1, keepdims=True) for rows in hmm.values()]
    likelihood = np.exp(ginc.infer(world, [0, 1, 1, 0]).log_likelihood)
    np.testing.assert_allclose(likelihood, [oracles.by_paths(*rescaled, [0, 1, 1, 0])])
    write_world(world, tmp_path / "stored.json")
    stored = read_world(tmp_path / "stored.json")
    assert all(map(np.array_equal, stored.concepts[0], world.concepts[0]))


@pytest.mark.parametrize("positions", [None, -1, [3, -2, 0, -4, 0], [], slice(-2, None)])
def test_sequences_of_different_lengths_equal_the_sum_over_all_paths(world, positions):
    def joint(tokens):
        return oracles.document_joint(world, tokens, NOISE) if tokens else world.prior

    beliefs = ginc.infer(world, SEQUENCES, positions=positions, emission_noise=NOISE)
    for row, tokens in enumerate(SEQUENCES):
        assert np.exp(beliefs.log_likelihood[row]) == pytest.approx(joint(tokens).sum())
        if positions is None:
            places = range(4)
        elif isinstance(positions, slice):
            places = [*range(len(tokens))[positions], 99, 99][:2]
        else:
            places = np.atleast_1d(positions)
        assert beliefs.possible.shape == (len(SEQUENCES), len(places))
        for column, place in enumerate(places):
            is_present = -len(tokens) <= place < len(tokens)
            posterior, prediction = np.nan, np.nan
            if is_present:
                prefix = tokens[: place % len(tokens) + 1]
                posterior = joint(prefix) / joint(prefix).sum()
                prediction = oracles.next_token(joint, prefix, 4)
            assert beliefs.possible[row, column] == is_present
            np.testing.assert_allclose(beliefs.concept_posterior[row, column], posterior)
            np.testing.assert_allclose(beliefs.next_token[row, column], prediction)


def test_every_form_of_the_same_sequences_gives_the_same_beliefs(world):
    masked = np.ma.masked_equal([[*row, -100, -100, -100, -100][:4] for row in SEQUENCES], -100)
    tensors = [torch.tensor(row) for row in SEQUENCES]
    flat = SEQUENCES[0]
    for plain, forms in (
        (SEQUENCES, [masked, list(masked), tensors, pd.Series(SEQUENCES)]),
        (np.array([flat]), [flat, np.array(flat), tensors[0], masked[0], range(1, 4)]),
    ):
        expected = ginc.infer(world, plain, emission_noise=NOISE)
        for form in forms:
            np.testing.assert_equal(ginc.infer(world, form, emission_noise=NOISE), expected)


def test_a_mask_is_never_ignored(world):
    holed = np.ma.masked_equal([[1, 2, 3], [1, 0, 3]], 0)
    with pytest.raises(ginc.GincError, match="position 1 of sequence 1 is masked"):
        ginc.infer(world, holed)
    for attempt in (
        lambda: checks.token_array(holed, 4),
        lambda: checks.token_array(list(holed), 4),
        lambda: ginc.infer(world, [1, np.ma.masked, 2]),
        lambda: ginc.infer(world, [1, 2, 3, 0], positions=holed[1]),
    ):
        with pytest.raises(ginc.GincError, match="are masked"):
            attempt()


def test_a_whole_float_is_a_whole_number_and_a_boolean_is_not(world, tmp_path):
    for three in (3.0, np.float32(3), np.uint8(3), torch.tensor(3.0)):
        assert ginc.sample_documents(world, three, three, three).tokens.shape == (3, 3)
    for value in (3.5, True, np.True_, np.nan, np.inf, "3"):
        with pytest.raises(ginc.GincError, match="should be a whole number"):
            checks.whole_number("length", value, 0)
    write_world(world, tmp_path / "world.json")
    content = json.loads((tmp_path / "world.json").read_text())
    content["memory"] = world.memory.astype(float).tolist()
    memory = parse_ginc_world(content).memory
    assert memory.dtype == np.int64 and (memory == world.memory).all()
    for value in (1.5, True, np.nan):
        content["memory"][0][1] = value
        with pytest.raises(ginc.GincError, match="memory should be integers"):
            parse_ginc_world(content)


def test_memory_is_measured_without_sysconf(monkeypatch):
    checks.fits_in_memory("a byte", 1, "")  # psutil's own Linux part needs it while it loads
    checks._physical_memory.cache_clear()
    monkeypatch.delattr(os, "sysconf", raising=False)
    with pytest.raises(ginc.GincError, match="over half"):
        checks.fits_in_memory("an exabyte", 10**18, "")

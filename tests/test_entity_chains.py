"""Worlds in which each concept has its own entity chain."""

from dataclasses import replace

import numpy as np
import oracles
import pytest
from in_process import TINY

import ginc
from ginc.bayes.sequences import sequence_filter
from ginc.config.loading import load_runs
from ginc.config.schema import CorpusConfig
from ginc.data.drawing import generalised
from ginc.data.world_file import read_world, write_world
from ginc.reporting.check_text import chains
from ginc.studies.check import _distinguishability

ENTITY_CHAINS = np.array([[[0.9, 0.1], [0.3, 0.7]], [[0.2, 0.8], [0.6, 0.4]]])
WORDS = np.array(list(np.ndindex(4, 4, 4)))


def with_entity_chains(world, entity_chains=ENTITY_CHAINS):
    return replace(world, concepts=replace(world.concepts, entity_transitions=entity_chains))


def under_one_chain(world, concept):
    """An ordinary world, which agrees with `world` on this one concept."""
    shared = replace(world, entity_transitions=ENTITY_CHAINS[concept])
    return with_entity_chains(shared, None).with_prior(np.eye(2)[concept])


@pytest.fixture(scope="module")
def world():
    return with_entity_chains(oracles.tiny_world(2, prior=[1, 3], transition_floor=0.1))


@pytest.mark.parametrize("floor", [0, 0.2])
def test_documents_and_beliefs_follow_the_sum_over_all_paths(world, floor):
    ordinary = [under_one_chain(world, concept).with_floor(floor) for concept in range(2)]
    joints = [[oracles.document_joint(part, word).sum() for part in ordinary] for word in WORDS]
    law, floored = joints @ world.prior, world.with_floor(floor)
    np.testing.assert_allclose(np.exp(ginc.infer(floored, WORDS).log_likelihood), law)
    tokens = ginc.sample_documents(floored, 100_000, 3).tokens
    shares = np.bincount(tokens @ [16, 4, 1], minlength=64) / len(tokens)
    np.testing.assert_allclose(shares, law, atol=0.004)


@pytest.mark.parametrize(
    "settings",
    [
        {"prompt_share": 0.5, "example_lengths": [3], "prompt_format": "channel"},
        {"prompt_share": 0.5, "example_lengths": [2], "noise": 0.1},
        {"packing": "concept", "piece_length": 2},
    ],
)
def test_other_corpora_are_mixtures_of_ordinary_worlds(world, settings):
    def likelihoods(of):
        read = sequence_filter(replace(of, corpus=CorpusConfig(**settings)), n_offsets=3)
        return np.exp(read(WORDS, np.arange(3)).log_likelihood)

    parts = [likelihoods(under_one_chain(world, concept)) for concept in range(2)]
    np.testing.assert_allclose(likelihoods(world), world.prior @ parts)


def test_switching_and_descriptions_do_not_depend_on_how_equal_chains_are_stored():
    named = oracles.tiny_world(2, description_share=0.5)
    shared = replace(named, corpus=CorpusConfig(switch_rate=0.2))
    copied = with_entity_chains(shared, np.array(shared.entity_chains))
    tokens = ginc.sample_documents(copied, 20, 6).tokens
    for ours, expected in zip(
        *(ginc.infer(of, tokens)[:4] for of in (copied, shared)), strict=True
    ):
        np.testing.assert_allclose(ours, expected)


def test_the_chains_are_stored_and_fingerprinted(world, tmp_path):
    write_world(world, tmp_path / "world.json")
    stored = read_world(tmp_path / "world.json")
    assert (stored.entity_chains == ENTITY_CHAINS).all() and stored.concepts.memory is None
    swapped = with_entity_chains(world, ENTITY_CHAINS[::-1])
    assert stored.fingerprint() == world.fingerprint() != swapped.fingerprint()
    assert with_entity_chains(world, np.stack([np.eye(2)] * 2)).has_zero_transitions


def test_check_draws_and_bounds_the_chain_of_each_concept(world):
    assert (chains(world)["entities 1"] == ENTITY_CHAINS[1]).all()
    rows = _distinguishability(world, 2, load_runs(TINY)[""])
    penalty = next(row["value"] for row in rows if row["metric"] == "condition_1_penalty")
    into = [oracles.dense(under_one_chain(world, c), c)[1][:, ::3] for c in range(2)]
    starts = world.concepts.start
    expected = (into[1].max() / into[0].min()) ** 2 * starts[..., 0].max() / starts[..., 0].min()
    assert penalty == pytest.approx(np.log(expected / starts[0].min()))


def test_concepts_that_differ_only_in_their_entity_chain_are_two_factors():
    paired = oracles.tiny_world(2, n_chains=1, n_memories=2, n_unseen_concepts=0)
    assert generalised(paired, 0).n_concepts == 2
    assert generalised(with_entity_chains(paired), 0).n_concepts == 4

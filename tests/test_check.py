"""`ginc check`, against enumeration on a tiny world."""

import itertools

import numpy as np
import oracles
import pytest

import ginc
from ginc.evaluation.results import read_results
from ginc.reporting import check_figures

SETTINGS = {"vocab_size": 4, "n_entities": 2, "n_properties": 3, "n_concepts": 2, "seed": 1}
SETTINGS |= {"transition_floor": 0.2, "start_temperature": 0.5}
CONFIG = {
    "world": SETTINGS,
    "corpus.document_length": 3,
    "train.context_length": 2,
    "prompts": {"example_lengths": 2, "n_examples": [0, 1]},
}


def test_each_figure_equals_its_definition(tmp_path):
    world, table = ginc.load_world(CONFIG), ginc.check(CONFIG, out=tmp_path)
    assert {path.name for path in tmp_path.glob("figures/*.png")} == {"world.png", "curves.png"}
    found = table.groupby("metric")["value"].agg(list)
    triples = np.array(list(np.ndindex(4, 4, 4)))
    joint = np.array([oracles.document_joint(world, each) for each in triples]).reshape(4, 4, 4, 2)

    def entropy(chances):
        return -(chances[chances > 0] * np.log(chances[chances > 0])).sum()

    for name, law in (("loss", joint.sum(axis=3, keepdims=True)), ("irreducible_loss", joint)):
        expected = (entropy(law) - entropy(law.sum(axis=(1, 2)))) / 2
        assert found[name][0] == pytest.approx(expected, abs=0.01)
    shares = sum(np.bincount(each, joint.sum(axis=3).ravel()) for each in triples.T) / 3
    np.testing.assert_allclose(found["token_share"], shares, atol=1e-12)
    pairs = 2 * joint.sum(axis=2).reshape(16, 2)
    pairs = pairs[pairs.any(axis=1)]
    expected = (pairs * np.log(pairs / pairs[:, ::-1])).sum(axis=0) / 2
    assert found["concept_divergence"] == pytest.approx([0, *expected, 0], abs=0.05)

    prompts = ginc.sample_prompts(world, 1000, 1, 2)
    odds = np.log(ginc.infer(world, prompts.tokens).concept_posterior[:, -1]) @ [-1, 1]
    assert found["rival_rate"][0] == pytest.approx((odds * (1 - 2 * prompts.concepts)).mean())

    hmms, is_delimiter = (
        [oracles.dense(world, each) for each in range(2)],
        world.memory.ravel() == 0,
    )
    starts = np.array([hmm[0][is_delimiter] for hmm in hmms])
    for concept, (own, rival) in enumerate(itertools.permutations(hmms)):
        ratio = rival[1][:, is_delimiter].max() / own[1][:, is_delimiter].min()
        penalty = 2 * np.log(ratio) + np.log(starts.max() / starts.min()) - np.log(own[0].min())
        assert found["condition_1_penalty"][concept] == pytest.approx(penalty)
        signals = []
        for start in (1, 2):
            chances = [
                (
                    oracles.example_probability(world, concept, start, each),
                    oracles.by_paths(*rival, each),
                )
                for each in np.ndindex(4, 4)
            ]
            signals.append(sum(p * np.log(p / q) for p, q in chances if p > 0))
        assert found["condition_1_signal"][concept] == pytest.approx(min(signals), abs=0.15)


def test_the_papers_world_has_its_known_faults(capsys):
    ginc.check("paper", "prompts.example_lengths=3", "prompts.n_prompts=50")
    text = capsys.readouterr().out
    assert (
        "Tokens that occur: 42 of 50" in text and "Vacuous here" in text and "impossible, %" in text
    )


@pytest.mark.parametrize(
    "change", ["world.n_concepts=1", "world.n_concepts=300", "world.n_entities=20"]
)
def test_edge_sizes_are_checked(change):
    assert ginc.check(CONFIG, change, "prompts.n_prompts=20")["value"].notna().all()


def test_a_grid_is_checked_once_for_each_distinct_variant(tmp_path, capsys, monkeypatch):
    drawn = []
    monkeypatch.setattr(check_figures, "save_check_figures", lambda *given: drawn.append(given[2]))
    monkeypatch.setattr("ginc.studies.check._TOKENS", 100)
    config = CONFIG | {"prompts.n_prompts": 20}
    variants = {"clean": {}, "noisy": {"corpus.noise": 0.5}, "three": {"world.n_concepts": 3}}
    grid = {"grid.model.kind": ["transformer", "lstm"], "grid.data": variants}

    table = ginc.check(config, grid, out=tmp_path / "grid")
    printed = capsys.readouterr().out
    assert list(table["run"].unique()) == list(variants)
    assert drawn == [tmp_path / "grid" / name / "figures" for name in variants]
    assert len(read_results(tmp_path / "grid" / "results.csv")) == len(table)

    ginc.check(config, variants["noisy"], out=tmp_path / "alone")
    assert f"== noisy ==\n\n{capsys.readouterr().out}" in printed
    alone, in_grid = (tmp_path / name / "results.csv" for name in ("alone", "grid/noisy"))
    assert alone.read_bytes() == in_grid.read_bytes()

    for overrides, folder, message in [
        (grid | {"world.seed": 2}, "grid", "world.seed is 1 there and 2 here"),
        (grid, "alone", "the check of one world"),
        ({}, "grid", "the check of a grid"),
        ({"grid.world.n_unseen_concepts": [1, 0]}, "new", "no unseen concepts"),
    ]:
        with pytest.raises(ginc.GincError, match=message):
            ginc.check(config, overrides, out=tmp_path / folder)
    assert not capsys.readouterr().out and not (tmp_path / "new").exists()

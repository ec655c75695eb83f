"""The `ordering` study, on planted predictors and through a run's folder."""

import shutil

import numpy as np
import pytest

import ginc
from ginc.studies.ordering.spread import _summarise

SMALL = ["prompts.example_lengths=3", "prompts.n_prompts=30"]


class Copier(ginc.Predictor):
    """Answers with the last output shown."""

    name = "copier"

    def predict(self, batch, positions):
        previous = batch.tokens[:, positions - batch.example_length]
        return np.log(0.5 * np.eye(50)[previous] + 0.01)


def test_each_order_is_scored_as_its_own_prompt_would_be(paper):
    table = ginc.study("ordering", Copier(), SMALL, world=paper)
    pools = ginc.sample_prompts(paper, 10, 33, 3)
    shown = pools.examples()[:, :4, -1]
    # (set, example): the accuracy of an order that ends with that example.
    expected = (pools.labels[:, None, 4:] == shown[..., None]).mean(axis=2)
    rows = table.query("predictor == 'copier' and metric == 'accuracy'")
    assert len(rows) == 240 == len(rows.drop_duplicates(["level", "variant"]))
    for row in rows.itertuples():
        assert row.value == expected[int(row.level), int(row.variant[-1])] and row.n == 30
    spread = table.query("metric == 'accuracy_spread'").set_index("predictor")["value"]
    assert spread["copier"] == pytest.approx(np.ptp(expected, axis=1).mean())
    assert spread["prompt_bayes"] == 0 < min(spread["bayes"], spread["copier"])


def test_the_held_out_gain_finds_a_planted_effect_and_none_in_noise():
    chances = np.random.default_rng(0).random((100, 200, 24))
    for planted in (0.0, 0.5):
        rates = 0.5 + planted * np.r_[0.5, -0.5, np.zeros(22)]
        spread, gain = list(_summarise(chances < rates))[-2:]
        assert gain["ci_low"] < planted < gain["ci_high"] and spread["value"] > 0.1


def test_a_study_joins_the_report_of_the_latest_evaluation(smoke, tmp_path):
    folder = shutil.copytree(smoke / "lstm", tmp_path / "run")
    rows = ginc.study("ordering", folder)
    direct = ginc.study(
        "ordering", ginc.load_model(folder), "prompts.example_lengths=3,5", "prompts.n_prompts=50"
    )
    np.testing.assert_allclose(rows["value"], direct["value"], atol=1e-12)
    assert (folder / "figures" / "ordering.png").exists()
    assert [path.name for path in (folder / "evaluations").iterdir()] == ["1"]


def test_a_study_names_what_it_lacks(smoke):
    with pytest.raises(ginc.GincError, match="needs world="):
        ginc.study("ordering", Copier())
    with pytest.raises(ginc.GincError, match=r"takes study\.\*, launch\.\*"):
        ginc.study("ordering", smoke, "prompts.seed=1")

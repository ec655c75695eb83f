"""Users' own HMMs, modules and predictors, and the scripts that show them."""

import json
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import oracles
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from in_process import TINY, run_here
from scipy import stats

import ginc
from ginc.data.world_file import read_world

ROOT = Path(__file__).parents[1]
FORMATS = ROOT / "docs" / "formats.md"


def hmms(seed):
    """Of different sizes, and with some emissions that are 0."""
    random, concepts = np.random.default_rng(seed), []
    for n_states in (1, 3, 2):
        emissions = random.random((n_states, 4)) * (random.random((n_states, 4)) < 0.6)
        emissions[np.arange(n_states), random.integers(4, size=n_states)] += 0.5
        concepts.append(
            {
                "start": random.dirichlet(np.ones(n_states)).tolist(),
                "transitions": random.dirichlet(np.ones(n_states), n_states).tolist(),
                "emissions": (emissions / emissions.sum(axis=1, keepdims=True)).tolist(),
            }
        )
    return {
        "kind": "hmm_mixture",
        "vocabulary": list("wxyz"),
        "prior": [1, 2, 1],
        "concepts": concepts,
    }


def saved(content, folder):
    (folder / "own.json").write_text(json.dumps(content))
    return folder / "own.json"


def joint(content, tokens):
    each = [oracles.by_paths(*map(np.array, hmm.values()), tokens) for hmm in content["concepts"]]
    return np.array([0.25, 0.5, 0.25]) * each


@given(seed=st.integers(0, 1000))
def test_inference_on_any_hmms_equals_enumeration(seed, tmp_path_factory):
    content = hmms(seed)
    world = read_world(saved(content, tmp_path_factory.getbasetemp()))
    tokens = ginc.sample_documents(world, 1, 4, seed).tokens
    beliefs, expected = ginc.infer(world, tokens), joint(content, tokens[0])
    assert beliefs.log_likelihood[0] == pytest.approx(np.log(expected.sum()))
    np.testing.assert_allclose(beliefs.concept_posterior[0, -1], expected / expected.sum())
    following = oracles.next_token(lambda each: joint(content, each), tokens[0], 4)
    np.testing.assert_allclose(beliefs.next_token[0, -1], following)


def test_documents_of_any_hmms_follow_their_law(tmp_path):
    content = hmms(0)
    tokens = ginc.sample_documents(ginc.load_world(saved(content, tmp_path)), 100_000, 3).tokens
    counts = np.bincount(tokens @ [16, 4, 1], minlength=64)
    expected = np.array([joint(content, each).sum() for each in np.ndindex(4, 4, 4)]) * len(tokens)
    assert not counts[expected == 0].any()
    assert stats.chisquare(counts[expected > 0], expected[expected > 0]).pvalue > 1e-3


def test_a_bad_row_is_named_with_its_concept_and_sum(tmp_path):
    content = hmms(0)
    content["concepts"][1]["emissions"][2] = [0.5, 0.25, 0, 0]
    with pytest.raises(ginc.GincError, match=r"row 2 of concept 1's emissions sums to 0\.75"):
        ginc.load_world(saved(content, tmp_path))


def test_a_run_on_any_hmms_reports_concentration_by_position(tmp_path, capsys):
    own = {"world.file": saved(hmms(0), tmp_path)}
    run = run_here(tmp_path / "run", own, "train.targets=exact", "model.style=gpt2")
    results = ginc.report(run.folder)
    assert set(results["condition"]) == {"documents", "positions"}
    masses = results.query("metric == 'true_concept_mass'").groupby("predictor")["value"].agg(list)
    assert masses["bayes"][0] < masses["bayes"][-1] and len(masses["transformer"]) == 8
    assert {path.stem for path in (run.folder / "figures").iterdir()} == {"loss", "positions"}
    assert run.world().fingerprint(whole=True) == read_world(own["world.file"]).fingerprint(
        whole=True
    )
    dataset = ginc.generate(TINY, own, out=tmp_path / "data")
    ginc.check(TINY, own)
    assert not dataset.prompts and "this world has neither" in capsys.readouterr().out
    for attempt in (
        lambda: ginc.sample_prompts(run.world(), 1, 1, 3),
        lambda: ginc.study("ordering", run.folder),
        lambda: ginc.export_dataset(dataset.folder, out=tmp_path / "export"),
    ):
        with pytest.raises(ginc.GincError, match="needs entities and a delimiter"):
            attempt()


@pytest.mark.parametrize("is_disjoint", [False, True])
def test_the_studies_of_documents_work_on_any_hmms(is_disjoint, tmp_path):
    content = json.loads(re.findall(r"```json\n(.*?)```", FORMATS.read_text(), re.DOTALL)[0])
    if is_disjoint:  # one token gives the concept away
        content["concepts"][0]["emissions"] = [[1, 0]]
        content["concepts"][1]["emissions"] = [[0, 1], [0, 1]]
    own = {"world.file": saved(content, tmp_path), "eval.n_progress_points": 2}
    run = run_here(tmp_path / "run", own, "report.studies=bayes,probes")
    results = ginc.report(run.folder)
    assert {"bayes", "probes-by-step"} <= {path.stem for path in (run.folder / "figures").iterdir()}
    best = results.query("metric == 'state_r_squared'").groupby("variant")["value"].max()
    assert best["model"] > best["shuffled targets"] + 0.1
    recent = results.query("metric == 'concept_r_squared' and variant == 'last tokens'")
    assert (recent["value"].item() > 0.99) == is_disjoint
    exact = ginc.study("bayes", "bayes", "prompts.n_prompts=100", world=run.world())
    assert "outside" not in set(exact["verdict"]) and "within" in set(exact["verdict"])


def test_fit_trains_special_tokens_away_under_exact_targets(tmp_path):
    settings = ["train.targets=exact", "train.learning_rate=0.5"]
    model = ginc.fit(torch.nn.Embedding(50, 53), TINY, settings, out=tmp_path)
    tokens = np.arange(50)[None]
    assert (
        model(tokens)[..., 50:].mean() < model.untrained()(tokens)[..., 50:].mean() - 0.05
    ).all()


def test_fit_trains_a_module_as_a_run_would_and_resumes(tmp_path):
    run = run_here(tmp_path / "run", "model.dropout=0.2", evaluates=False)
    trained, tokens = ginc.load_model(run.folder, "cpu"), np.arange(9)[None]
    for _ in range(2):
        own = ginc.fit(trained.untrained().module, TINY, out=tmp_path / "fit")
        np.testing.assert_allclose(own(tokens), trained(tokens), atol=1e-6)
    with pytest.raises(ginc.GincError, match="other settings: module"):
        ginc.fit(torch.nn.Embedding(50, 50), TINY, out=tmp_path / "fit")


def test_fit_refuses_a_module_that_looks_ahead_or_has_another_vocabulary(tmp_path):
    both_ways = torch.nn.TransformerEncoderLayer(50, 1, 8, batch_first=True)
    for module, message in (
        (torch.nn.Sequential(torch.nn.Embedding(50, 50), both_ways), "looks ahead"),
        (torch.nn.Embedding(50, 49), "should return logits of shape"),
    ):
        with pytest.raises(ginc.GincError, match=message):
            ginc.fit(module, TINY, out=tmp_path)


SCRIPTS = {
    "train/own_module.py": (["smoke", "launch.accelerator=cpu"], "GatedRecurrent"),
    "eval/own_function.py": (["prompts.n_prompts=100"], "outside"),
    "eval/hugging_face.py": ([], "true_concept_mass"),
}


@pytest.mark.parametrize(
    "path", sorted([*ROOT.glob("train/*.py"), *ROOT.glob("eval/*.py")]), ids=lambda path: path.name
)
def test_a_script_runs(path, tmp_path, monkeypatch, capsys):
    arguments, expected = SCRIPTS[path.relative_to(ROOT).as_posix()]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [path.name, *arguments])
    runpy.run_path(str(path), run_name="__main__")
    assert expected in capsys.readouterr().out and len(path.read_text().splitlines()) < 60

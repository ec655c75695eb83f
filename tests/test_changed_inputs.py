"""Change one input of a finished run: ginc refuses, or gives what a fresh run would."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from in_process import TINY
from test_settings import CASES

import ginc
from ginc import files, fingerprints
from ginc.config.loading import load_runs
from ginc.data import dataset as dataset_module
from ginc.experiment import preflight
from ginc.experiment.gathering import gather
from ginc.reporting import report
from ginc.reporting.pooling import sections

QUICK = {
    "model.kind": "lstm",
    "eval.n_read_out_prompts": 0,
    "eval.n_progress_points": 2,
    "study.n_prompts": 4,
    "study.n_examples": 1,
}
WITH_STUDY = QUICK | {"report.studies": "format"}


@pytest.fixture(scope="module", autouse=True)
def undrawn():
    def tables_alone(records, *_):
        return pd.concat([record.results for record in records], ignore_index=True)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(report, "write_report", tables_alone)
        yield


def import_into(folder, *overrides):
    """An imported dataset, by way of an export."""
    made, exported = (folder.with_name(f"{folder.name}-{step}") for step in ("made", "exported"))
    ginc.generate(TINY, *overrides, out=made)
    ginc.import_dataset(ginc.export_dataset(made, out=exported), out=folder)


def run_in(project, *overrides, out="runs/a"):
    on_dataset = {"corpus.dataset": project / "data"}
    return ginc.run(TINY, WITH_STUDY, on_dataset, *overrides, out=project / out)


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """Two projects, each with a dataset and a finished run, that differ in their documents."""
    projects = [tmp_path_factory.mktemp("project") for _ in range(2)]
    for seed, project in enumerate(projects):
        import_into(project / "data", {"corpus.seed": seed, "prompts.seed": seed})
        run_in(project)
    return projects


@pytest.fixture
def project(originals, tmp_path):
    return shutil.copytree(originals[0], tmp_path / "copy")


def flip_a_bit(content, _, share):
    changed = bytearray(content)
    changed[int(share * len(content))] ^= 1
    return changed


def cut_between_lines(content, _, share):
    return content[: content.rfind(b"\n", 0, int(share * len(content))) + 1]


def take_the_other_projects(_, other, share):
    return other


def everything_from(project):
    """What a user can ask of a finished run."""
    model = ginc.load_model(project / "runs/a", "cpu")
    tokens = np.arange(8)[None]
    outputs = [then(tokens) for _, then in [*model.history(), (None, model)]]
    return outputs, model.corpus().tokens.copy(), run_in(project), ginc.report(project / "runs/a")


@pytest.mark.parametrize("seed", [0])
def test_no_stored_file_can_change_a_result_in_silence(seed, project, originals):
    expected, random = everything_from(project), np.random.default_rng(seed)
    stored = sorted([*project.glob("runs/**/[!.]*.*"), *project.glob("data/**/[!.]*.*")])
    kept, outcomes = {path: path.read_bytes() for path in stored}, set()
    for path in stored:
        change = random.choice([flip_a_bit, cut_between_lines, take_the_other_projects])
        other = (originals[1] / path.relative_to(project)).read_bytes()
        path.write_bytes(change(kept[path], other, random.random()))
        try:
            outputs, corpus, *tables = everything_from(project)
        except ginc.GincError:
            outcomes.add("refused")
        else:
            outcomes.add("same")
            np.testing.assert_equal([outputs, corpus], expected[:2], err_msg=str(path))
            for table, right in zip(tables, expected[2:], strict=True):
                pd.testing.assert_frame_equal(table, right, obj=str(path))
        for file, content in kept.items():
            file.write_bytes(content)
        shutil.rmtree(project / "runs/a/evaluations/2", ignore_errors=True)
    assert outcomes == {"refused", "same"}


def test_every_setting_that_changes_a_result_is_refused(tmp_path):
    ginc.train(TINY, "eval.n_read_out_prompts=0", out=tmp_path)
    for key, value, affected, *needed in CASES:
        if affected:
            with pytest.raises(ginc.GincError, match="was made with other settings: .*" + key):
                ginc.run(TINY, "eval.n_read_out_prompts=0", needed, {key: value}, out=tmp_path)


def test_a_world_file_is_known_by_its_content(originals, tmp_path):
    path = Path(shutil.copy(originals[0] / "data" / "world.json", tmp_path / "first.json"))
    expected = ginc.run(TINY, QUICK, {"world.file": path}, out=tmp_path / "run")
    path = path.rename(tmp_path / "renamed.json")
    again = ginc.run(TINY, QUICK, {"world.file": path}, out=tmp_path / "run")
    pd.testing.assert_frame_equal(again, expected)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"prior": [5, 1, 1, 1, 1]}))
    with pytest.raises(ginc.GincError, match="the world has changed"):
        ginc.run(TINY, QUICK, {"world.file": path}, out=tmp_path / "run")


def test_a_dataset_replaced_at_its_path_is_refused(originals, tmp_path):
    import_into(tmp_path / "data")
    expected = run_in(tmp_path)
    shutil.rmtree(tmp_path / "data")
    shutil.copytree(originals[1] / "data", tmp_path / "data")
    for command in (lambda: run_in(tmp_path), lambda: ginc.eval(tmp_path / "runs/a")):
        with pytest.raises(ginc.GincError, match=r"data is not the dataset that .* was trained on"):
            command()
    pd.testing.assert_frame_equal(ginc.report(tmp_path / "runs/a"), expected)

    run_in(tmp_path, "train.seed=1", out="runs/b")
    records, _ = gather([tmp_path / "runs/a", tmp_path / "runs/b"])
    assert len(sections(records)) == 2  # one path, and yet they are not seeds of one experiment


def test_an_edited_config_does_not_relabel_old_results(project):
    path = project / "runs/a/config.yaml"
    content = yaml.safe_load(path.read_text())
    content["train"]["learning_rate"] = 0.5
    path.write_text(yaml.safe_dump(content))
    with pytest.raises(ginc.GincError, match=r"was edited: .* train\.learning_rate=0\.03"):
        ginc.run(path, out=path.parent)


def test_a_project_can_move_and_its_runs_still_pool(tmp_path):
    import_into(tmp_path / "before" / "data")
    expected = run_in(tmp_path / "before")
    project = (tmp_path / "before").rename(tmp_path / "after")
    run = project / "runs/a"
    assert set(ginc.eval(run, "prompts.n_prompts=5").query("n_examples == 2")["n"]) == {5}
    pd.testing.assert_frame_equal(ginc.run(run / "config.yaml", out=run), expected)
    run_in(project, "train.seed=1", out="runs/b")
    ((series,),) = (section.models for section in sections(gather([run, project / "runs/b"])[0]))
    assert len(series.records) == 2

    (project / "data").rename(tmp_path / "elsewhere")
    with pytest.raises(ginc.GincError, match=r"is missing; .* corpus\.dataset=ITS_NEW_PATH"):
        ginc.eval(run)
    ginc.eval(run, {"corpus.dataset": tmp_path / "elsewhere"})
    assert len(ginc.load_model(run).corpus()) == 50


def test_a_run_without_fingerprints_refuses_another_world_and_then_gains_them(project):
    run = project / "runs/a"
    for path in project.rglob(fingerprints.FINGERPRINTS):
        path.unlink()
    (run / "ginc.json").write_text('{"kind": "run", "version": 1}')
    import_into(project / "other", "world.seed=1")
    with pytest.raises(ginc.GincError, match="other is not the dataset"):
        ginc.eval(run, {"corpus.dataset": project / "other"})
    run_in(project)
    assert json.loads((run / "ginc.json").read_text())["dataset_from_here"] == "../../data"


def test_weights_that_were_trained_again_are_scored_again(project, monkeypatch):
    run = project / "runs/a"
    for name in ("model.safetensors", "checkpoint.safetensors"):
        (run / name).unlink()
    before = ginc.report(run).query("predictor == 'lstm' and condition == 'format'")
    monkeypatch.setattr("ginc.training.learner.Learner._update", lambda _: None)  # other weights
    after = run_in(project).query("predictor == 'lstm' and condition == 'format'")
    assert (run / "evaluations/2").exists() and after["value"].tolist() != before["value"].tolist()


def test_the_weights_of_another_run_are_not_taken_up(project):
    own, other = project / "runs/a", project / "runs/b"
    run_in(project, "train.seed=1", out="runs/b")
    shutil.copy(other / "snapshots/1.safetensors", own / "snapshots/3.safetensors")
    with pytest.raises(ginc.GincError, match=r"3\.safetensors was not written by the training"):
        ginc.load_model(own, step=3)
    (own / "model.safetensors").unlink()
    shutil.copy(other / "checkpoint.safetensors", own)
    with pytest.raises(ginc.GincError, match=r"another run, whose train\.seed differs"):
        run_in(project)


def test_a_datasets_settings_cannot_be_edited(project):
    path = project / "data/ginc.json"
    path.write_text(path.read_text().replace('"corpus.noise": 0.0', '"corpus.noise": 0.5'))
    with pytest.raises(ginc.GincError, match=r"ginc\.json: it was damaged, edited"):
        run_in(project, out="runs/b")


def test_a_new_evaluation_replaces_all_of_the_last_steps_scores(tmp_path):
    changes = ["prompts.example_lengths=4", "prompts.n_examples=0,3", "prompts.seed=1"]
    ginc.run(TINY, QUICK, out=tmp_path / "a")
    tables = ginc.eval(tmp_path / "a", changes), ginc.run(TINY, QUICK, changes, out=tmp_path / "b")
    scored_again, fresh = (table.query("step == 6").reset_index(drop=True) for table in tables)
    pd.testing.assert_frame_equal(scored_again, fresh)


def test_an_explicit_default_is_not_overridden_by_the_dataset(tmp_path):
    ginc.generate(TINY, "corpus.noise=0.5", out=tmp_path / "data")
    with pytest.raises(
        ginc.GincError, match=r"corpus\.noise is 0\.0, and corpus\.dataset has 0\.5"
    ):
        run_in(tmp_path, "corpus.noise=0")


def test_a_drawing_key_is_refused_beside_a_stored_world_even_at_its_default(originals):
    data = originals[0] / "data"
    for source in ({"corpus.dataset": data}, {"world.file": data / "world.json"}):
        with pytest.raises(ginc.GincError, match=r"world\.n_concepts cannot be set with"):
            ginc.load_world("smoke", source, "world.n_concepts=5")


def test_a_grid_of_datasets_takes_each_ones_settings(tmp_path):
    ginc.generate(TINY, "corpus.noise=0.5", out=tmp_path / "data")
    variants = {"noisy": {"corpus.dataset": str(tmp_path / "data")}, "drawn": {}}
    runs = load_runs("smoke", {"grid.data": variants})
    config = runs["transformer,noisy"]
    preflight.adopt_dataset(config)
    assert config.corpus.noise == 0.5


def test_fit_knows_its_dataset_by_content(originals, project):
    def fit(where):
        module = torch.nn.Sequential(torch.nn.Embedding(50, 4), torch.nn.Linear(4, 50))
        model = ginc.fit(module, TINY, QUICK, {"corpus.dataset": where / "data"}, out=where / "fit")
        return model(np.arange(8)[None])

    expected = fit(project)
    moved = project.rename(project.with_name("moved"))
    np.testing.assert_array_equal(fit(moved), expected)
    shutil.rmtree(moved / "data")
    shutil.copytree(originals[1] / "data", moved / "data")
    with pytest.raises(ginc.GincError, match="data is not the dataset that"):
        fit(moved)


def test_a_run_stored_under_an_older_spelling_is_resumed(tmp_path):
    grid = {"grid.size": {"café": {}}}
    ginc.train(TINY, QUICK, grid, out=tmp_path)
    (tmp_path / "café").rename(tmp_path / "caf%C3%A9")
    files.write_manifest(tmp_path, "grid", runs=["caf%C3%A9"])
    assert set(ginc.run(TINY, QUICK, grid, out=tmp_path)["run"]) == {"caf%C3%A9"}
    assert not (tmp_path / "café").exists()


def test_a_large_file_is_checked_when_it_is_used_and_not_on_opening(project, monkeypatch):
    path = project / "data/train/tokens.npy"
    path.write_bytes(flip_a_bit(path.read_bytes(), None, 0.9))
    with pytest.raises(ginc.GincError, match=r"cannot read .*tokens\.npy: it was damaged"):
        ginc.load_dataset(project / "data")
    monkeypatch.setattr(dataset_module, "_CHECKED_ON_OPENING", 10_000)
    dataset = ginc.load_dataset(project / "data")
    for use in (
        dataset.check,
        lambda: ginc.export_dataset(dataset.folder, out=project / "export"),
        lambda: run_in(project, out="runs/b"),
    ):
        with pytest.raises(ginc.GincError, match=r"cannot read .*tokens\.npy: it was damaged"):
            use()


def test_other_line_endings_are_no_change(project):
    expected = ginc.report(project / "runs/a")
    for path in project.rglob("*.*"):
        if path.suffix in (".csv", ".json", ".yaml"):
            path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    pd.testing.assert_frame_equal(run_in(project), expected)


@pytest.mark.parametrize("study", ["demonstrations", "format", "selection", "convergence"])
def test_a_study_that_must_fail_is_refused_before_training(study, tmp_path):
    short = ["model.style=gpt2", "prompts.n_examples=0,2", f"report.studies={study}"]
    with pytest.raises(ginc.GincError, match=f"the {study} study (would fail: GPT-2 reads|needs)"):
        ginc.run(TINY, short, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()

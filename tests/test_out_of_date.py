"""Rows that an earlier method made stay, are marked, are never pooled, and are made again."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from in_process import run_here

import ginc
from ginc.evaluation.results import read_results
from ginc.experiment.folders import read_config
from ginc.experiment.gathering import gather
from ginc.reporting.pooling import pooled_table, sections

STUDIED = Path(__file__).parent / "stored" / "version-1" / "studied"
MASS = "predictor == 'lstm' and condition == 'gold' and metric == 'true_concept_mass'"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(STUDIED, tmp_path / "run")


def page(folder):
    return (folder / "report.html").read_text()


def test_old_rows_stay_marked_until_their_command_makes_them_again(folder):
    stored = pd.read_csv(STUDIED / "evaluations" / "1" / "studies" / "bayes.csv")
    before = ginc.report(folder)
    old = before.query("condition == 'bayes'")
    assert old["value"].tolist() == stored["value"].tolist() and old["out_of_date"].all()
    assert before.query(MASS)["out_of_date"].all() and set(old["method_version"]) == {1}
    assert not before.query("metric == 'accuracy' or condition == 'format'")["out_of_date"].any()
    recognition = before.query("condition == 'recognition' and out_of_date")
    assert set(recognition["metric"]) == {"covered_chance"}
    assert "are out of date" in page(folder) and "Is lstm Bayesian?" not in page(folder)

    new = ginc.study("bayes", folder)
    assert set(new["method_version"]) == {2} and "calibration_error" in set(new["metric"])
    assert not new["out_of_date"].any() and "Is lstm Bayesian?" in page(folder)
    assert "changed: the positions study, the recognition study" in page(folder)
    for kept in ("1/studies/bayes.csv", "2/studies/bayes.method-1.csv"):
        pd.testing.assert_frame_equal(pd.read_csv(folder / "evaluations" / kept), stored)

    after = ginc.eval(folder)
    assert not after["out_of_date"].any() and "out of date" not in page(folder)
    assert set(after["condition"]) == set(before["condition"]) and "regret" in set(after["metric"])
    assert "covered_accuracy_excess" in set(after["metric"])
    assert set(after.query(MASS)["step"]) == set(before.query(MASS)["step"]) == {0, 1, 4}
    assert sorted(path.name for path in (folder / "evaluations").iterdir()) == ["1", "2"]


def test_old_rows_are_not_pooled_with_new_ones(folder, tmp_path):
    settings = read_config(folder / "config.yaml").flat() | {"report.studies": [], "train.seed": 1}
    other = run_here(tmp_path / "other", settings).folder
    pooled = pooled_table(sections(gather([folder, other])[0]))
    assert set(pooled["n_seeds"]) == {2} and "accuracy" in set(pooled["metric"])
    assert pooled.query(MASS).empty


def test_a_resumed_log_keeps_the_version_of_its_old_rows(folder):
    (folder / "model.safetensors").unlink()
    (folder / "log.csv").unlink()
    run_here(folder, read_config(folder / "config.yaml").flat(), evaluates=False)
    assert set(read_results(folder / "log.csv").query(MASS)["method_version"]) == {1}

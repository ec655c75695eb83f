from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from in_process import TINY, run_here
from scipy import stats

import ginc
from ginc.config.loading import load_runs
from ginc.experiment import worker
from ginc.experiment.gathering import gather
from ginc.experiment.job import Job
from ginc.reporting import figures, wording
from ginc.reporting.pooling import sections


def test_seeds_are_pooled_with_t_intervals_and_a_repeated_seed_is_not(tmp_path):
    folders = [
        run_here(tmp_path / f"{index}", {"train.seed": seed}).folder
        for index, seed in enumerate([0, 1, 2, 2])
    ]
    results = ginc.report(*folders[:3], out=tmp_path / "report")
    where = (
        "predictor == 'transformer' and metric == 'cross_entropy' and step == 6 and n_examples == 2"
    )
    values = results.query(where)["value"]
    (row,) = pd.read_csv(tmp_path / "report" / "pooled.csv").query(where).itertuples()
    assert len(values) == row.n_seeds == 3 and row.value == pytest.approx(values.mean())
    assert (row.ci_low, row.ci_high) == pytest.approx(
        stats.ttest_1samp(values, 0).confidence_interval()
    )
    assert (
        "t intervals over the 3 training seeds" in (tmp_path / "report" / "report.html").read_text()
    )
    (section,) = sections(gather(folders)[0])
    assert [len(series.records) for series in section.models] == [3, 1]


def test_other_worlds_get_sections_that_state_their_floor_and_targets(tmp_path):
    plain = run_here(tmp_path / "<b>$x$").folder
    other = run_here(tmp_path / "zero", "world.transition_floor=0", "train.targets=exact").folder
    first, second = sections(gather([plain, other])[0])
    assert (first.title, second.title) == (
        "world.transition_floor=0.1",
        "world.transition_floor=0.0",
    )
    assert [series.label for series in second.models + second.exact] == [
        "transformer (exact targets)",
        "bayes (floor 0.01)",
        "prompt_bayes",
    ]
    assert wording.exact_notes(first) == "" and "prompts are impossible" in wording.exact_notes(
        second
    )
    (tmp_path / "<b>$x$" / "figures").mkdir()
    (plain / "figures" / "mine.png").touch()
    ginc.report(plain, other)
    page = (plain / "report.html").read_text()
    assert "&lt;b&gt;$x$" in page and "<b>$x$" not in page
    assert {"mine.png", "2-accuracy.png"} <= {path.name for path in (plain / "figures").iterdir()}


def test_the_accuracy_figure_draws_the_results_and_marks_long_prompts(smoke):
    records, _ = gather([smoke])
    figure, caption = figures._accuracy(sections([replace(records[1], name="lstm")])[0])
    rows = records[1].results.query(
        "predictor == 'lstm' and step == 40 and metric == 'accuracy' "
        "and condition == 'unseen' and example_length == 5"
    )
    line, hollow = (each for each in figure.axes[3].lines if each.get_marker() == "s")
    np.testing.assert_allclose(line.get_xydata(), np.c_[[0, 2, 8], 100 * rows["value"]])
    assert hollow.get_xdata().tolist() == [8] and "Hollow points" in caption


def test_only_like_rows_are_pooled(tmp_path):
    for seed, length in enumerate((4, 5)):
        run = run_here(
            tmp_path / f"{seed}",
            {"train.seed": seed, "prompts.example_lengths": length},
            evaluates=False,
        )
        job = Job(run, load_runs(TINY, {"train.seed": seed})[""], True)
        worker._evaluate(job, ginc.load_model(run.folder, "cpu"))
    (section,) = sections(gather([tmp_path / "0", tmp_path / "1"])[0])
    (series,) = section.models
    assert len(series.records) == 2 and set(series.select(condition="gold")["example_length"]) == {
        3
    }


def test_a_stored_world_is_not_described_by_the_defaults(tmp_path):
    ginc.generate(TINY, "world.vocab_size=20", "world.transition_floor=0", out=tmp_path / "data")
    run = run_here(
        tmp_path / "run", {"corpus.dataset": tmp_path / "data", "eval.prompt_bayes": False}
    )
    results = ginc.report(run.folder)
    page = (run.folder / "report.html").read_text()
    assert "<td>world.vocab_size</td><td>20</td>" in page and "world.seed" not in page
    distances = results.query("metric == 'kl_to_bayes' and condition == 'gold'")
    assert set(distances["floor"]) == {0.01} and "prompt_bayes" not in set(results["predictor"])

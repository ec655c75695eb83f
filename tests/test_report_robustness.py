"""A report shows no seed as the pool, draws no empty panel, and outlives a figure that fails."""

import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from in_process import run_here

from ginc.evaluation import results
from ginc.experiment.gathering import gather
from ginc.reporting import FigureWarning, figures, report, style
from ginc.reporting.pooling import pooled_table, sections
from ginc.reporting.pretraining_figures import STUDY_FIGURES
from ginc.reporting.tables import print_tables

SMALL = ["study.n_prompts=4", "study.n_examples=1", "study.n_pool_concepts=5"]


@pytest.fixture(scope="module")
def one_concept(tmp_path_factory):
    """With only noise in its corpus, memorising and generalising agree, so there are no places."""
    studies = "report.studies=positions,generalisation"
    folder = tmp_path_factory.mktemp("one_concept")
    run_here(folder, "world.n_concepts=1", "corpus.noise=1", studies, *SMALL)
    return gather([folder])[0][0]


def variant(record, name, rows=None, **settings):
    """The same run under another name, with other rows and other settings of `train`."""
    changed = {f"train.{key}": value for key, value in settings.items()}
    rows = record.results if rows is None else rows
    return replace(
        record, name=name, results=rows.assign(run=name), settings=record.settings | changed
    )


def is_empty(axes):
    return not np.isfinite(axes.dataLim.get_points()).all()


def test_a_pooled_row_holds_no_cell_of_one_seed_alone(one_concept):
    row = {"predictor": "transformer", "condition": "recognition", "step": 6, "n": 4}
    seeds = [
        [
            {"metric": "a", "value": 0.2, "reference": 0.1, "basis": "true", "verdict": "within"},
            {"metric": "b", "value": 0.2, "reference": 0.1, "approximation": "a pool"},
            {"metric": "c", "value": 0.2, "reference": 0.7, "beyond_context": True},
        ],
        [
            {"metric": "c", "value": 0.4, "reference": 0.7, "beyond_context": True},
            {"metric": "b", "value": 0.4, "beyond_context": False},
            {"metric": "a", "value": 0.4, "reference": 0.5, "basis": "fitted", "verdict": "within"},
        ],
    ]
    records = [
        variant(one_concept, f"{seed}", results.table(row | cells for cells in rows), seed=seed)
        for seed, rows in enumerate(seeds)
    ]
    forwards, backwards = (
        pooled_table(sections(order)).set_index("metric").sort_index()
        for order in (records, records[::-1])
    )
    assert forwards.to_csv() == backwards.to_csv()
    np.testing.assert_allclose(forwards[["value", "reference"]].T, [[0.3] * 3, [0.3, np.nan, 0.7]])
    assert forwards["basis"].dropna().to_dict() == {"a": "both"}
    assert forwards["beyond_context"].dropna().to_dict() == {"c": True}
    assert forwards[["approximation", "verdict"]].isna().all(axis=None)


def test_a_study_that_only_a_later_seed_did_is_drawn(one_concept):
    unstudied = one_concept.results.query("condition != 'generalisation'")
    records = [variant(one_concept, "first", unstudied, seed=5), one_concept]
    assert STUDY_FIGURES["generalisation"](sections(records)) is not None


def test_each_context_brings_its_own_exact_curve(one_concept):
    shorter = one_concept.results.query("not level > 4")
    records = [
        variant(one_concept, "short", shorter, context_length=4),
        one_concept,
        variant(one_concept, "same windows", batch_size=2),
    ]
    (section,) = sections(records)
    figure, _ = figures.FIGURES["positions"](section)
    exact = [line for line in figure.axes[0].lines if line.get_marker() == "D"]
    assert sorted(max(line.get_xdata()) for line in exact) == [4, 16]
    assert set(section.exact[0].results["condition"]) == {"gold"}


def test_panels_with_nothing_to_show_are_left_out(one_concept):
    (section,) = sections([one_concept])
    assert figures.FIGURES["posterior"](section) is None
    positions, _ = figures.FIGURES["positions"](section)
    generalisation, caption = STUDY_FIGURES["generalisation"]([section])
    assert (len(positions.axes), len(generalisation.axes)) == (2, 4) and "no place" in caption
    assert not any(map(is_empty, positions.axes + generalisation.axes))


def test_probes_of_a_constant_posterior_are_left_out(one_concept):
    row = {"predictor": "transformer", "condition": "probes", "variant": "model", "level": 1}
    rows = results.table(
        row | {"example_length": length, "metric": metric, "value": value}
        for length in (None, 3)
        for metric, value in (("concept_r_squared", np.nan), ("state_r_squared", 0.5))
    )
    record = variant(one_concept, "probed", pd.concat([one_concept.results, rows]))
    figure, _ = figures.FIGURES["probes"](sections([record])[0])
    assert len(figure.axes) == 2 and not any(map(is_empty, figure.axes))


@pytest.mark.parametrize("name", ["x", "y"])
@pytest.mark.parametrize(
    ("values", "scale"),
    [([], "linear"), ([np.nan], "linear"), ([-1e-9, 0], "linear"), ([0, 3], "log")],
)
def test_an_axis_is_logarithmic_only_if_it_has_a_positive_value(name, values, scale):
    _, ((empty, drawn),) = style.panels(1, 2, sharex=True, sharey=True)
    drawn.plot(values, values)
    style.log_axis(empty, name)
    axis = getattr(empty, f"{name}axis")
    assert axis.get_scale() == scale and len(axis.get_majorticklocs())


def small_figure(title="fine"):
    figure, _ = style.panels(1, 1)
    figure.set_size_inches(1, 1)
    figure.suptitle(title)
    return figure, "A caption."


@pytest.mark.pdf
def test_a_failed_figure_is_named_and_costs_nothing_else(
    one_concept, tmp_path, monkeypatch, capsys
):
    def fails_when_rendered(_):
        figure, caption = small_figure()
        figure.text(0, 0, r"$\nonsense$", parse_math=True)
        return figure, caption

    drawers = {"accuracy": fails_when_rendered, "loss": lambda _: small_figure()}
    monkeypatch.setattr(figures, "FIGURES", drawers)
    monkeypatch.setattr(report, "comparisons", lambda *_: {"by-runs": lambda: 1 / 0})
    (tmp_path / "figures").mkdir()
    for stale in ("accuracy.png", "by-runs.png", "by-runs.pdf"):
        (tmp_path / "figures" / stale).touch()
    with pytest.warns(FigureWarning) as caught:
        report.write_report([variant(one_concept, "größe-λ")], [], tmp_path)
    assert sum(warning.category is FigureWarning for warning in caught) == 2
    assert {path.name for path in (tmp_path / "figures").iterdir()} == {"loss.png", "loss.pdf"}
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    for text in (page, capsys.readouterr().out):
        assert "figure by-runs (ZeroDivisionError: division by zero)" in text
        assert "figure accuracy (ValueError" in text and "Accuracy (%)" in text
    assert "größe-λ" in page and set(pd.read_csv(tmp_path / "results.csv")["run"]) == {"größe-λ"}


@pytest.mark.parametrize(("encoding", "label"), [("utf-8", "größe-λ"), ("cp1252", r"größe-\u03bb")])
def test_a_name_is_printed_as_far_as_the_terminal_can(one_concept, monkeypatch, encoding, label):
    terminal = io.TextIOWrapper(io.BytesIO(), encoding=encoding)
    monkeypatch.setattr("sys.stdout", terminal)
    print_tables(sections([one_concept, variant(one_concept, "größe-λ")]))
    terminal.seek(0)
    assert f"transformer ({label})" in terminal.read()

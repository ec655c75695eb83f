"""Published curves stand beside the runs that they match, and figures compare across runs."""

import numpy as np
import pandas as pd
import pytest
from in_process import TINY, run_here

import ginc
from ginc.config.loading import load_runs
from ginc.data.world_file import configured_world, pretraining_world
from ginc.experiment.gathering import gather
from ginc.reporting.comparisons import comparisons
from ginc.reporting.pooling import sections
from ginc.reporting.published import paper_corpus, read_published, with_published

# Made-up points in the layout of the real ones.
CURVES = """model,corpus,prompt_concepts,vocab_size,example_length,n_examples,accuracy_pct,ci95_pct
transformer-4,standard,seen,50,3,8,11.5,1
transformer-16,standard,seen,50,3,0,21.5,2
transformer-16,standard,seen,50,3,8,22.5,2
transformer-16,standard,seen,100,3,8,33.5,3
transformer-4,one-concept,seen,50,3,8,44.5,4
lstm-6,standard,seen,50,3,8,55.5,5
"""


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("published")
    (folder / "curves.csv").write_text(CURVES)
    for name in (
        "model.width=32",
        "model.width=16",
        "world.vocab_size=100",
        "corpus.prior=1,0,0,0,0",
    ):
        run_here(folder / name, name, "world.transition_floor=0")
    return folder


def drawn(runs, axis, *names):
    found = sections(gather([runs / name for name in names])[0])
    found = with_published(found, read_published(runs / "curves.csv"))
    figure, _ = comparisons(found, [axis])[f"by-{axis}"]()
    return figure


def points(axes, style):
    return [line.get_xydata().tolist() for line in axes.lines if line.get_linestyle() == style]


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ([], "standard"),
        (["world.vocab_size=150", "world.n_unseen_concepts=1"], "standard"),
        (["corpus.prior=1,0,0,0,0"], "one-concept"),
        (["corpus.noise=1"], "random-tokens"),
        (["world.entity_persistence=0"], "fast-entities"),
        (["world.seed=1"], None),
        (["world.transition_floor=0.01"], None),
        (["world.prior=1,0,0,0,0"], None),
        (["corpus.prior=0,1,0,0,0"], None),
        (["corpus.noise=0.5"], None),
    ],
)
def test_only_the_papers_own_corpora_are_matched(settings, name):
    config = load_runs("paper", settings)[""]
    world = configured_world(config)
    assert paper_corpus(world, pretraining_world(world, config)) == name


def test_each_case_gets_its_own_published_curve(runs):
    figure = drawn(runs, "n_examples", "model.width=32", "corpus.prior=1,0,0,0,0")
    standard, one_concept, *exact = (points(axes, "--") for axes in figure.axes)
    np.testing.assert_allclose(standard, [[[8, 11.5]]])  # the model that has both corpora
    np.testing.assert_allclose(one_concept, [[[8, 44.5]]])
    assert exact == [[], []]


@pytest.mark.parametrize(
    ("axis", "other", "places", "published"),
    [
        ("parameters", "model.width=16", None, [[29e6, 11.5], [115e6, 22.5]]),
        ("model.width", "model.width=16", [16, 32], [[16, 22.5], [32, 22.5]]),
        ("world.vocab_size", "world.vocab_size=100", [100, 50], [[50, 22.5], [100, 33.5]]),
    ],
)
def test_a_line_joins_runs_along_an_axis(runs, axis, other, places, published):
    names = [other, "model.width=32"]
    accuracy, loss = drawn(runs, axis, *names).axes
    np.testing.assert_allclose(points(accuracy, "--"), [published])
    places = places or [
        sum(each.numel() for each in ginc.load_model(runs / name).module.parameters())
        for name in names
    ]
    where = "predictor == 'transformer' and metric == 'loss' and step == 6"
    values = [pd.read_csv(runs / name / "log.csv").query(where)["value"].item() for name in names]
    bayes, ours = points(loss, "-")
    np.testing.assert_allclose(ours, sorted(zip(places, values, strict=True)))
    assert len(bayes) == 2 and bayes[0][1] < ours[0][1]


def test_each_model_has_the_bayes_loss_of_its_own_windows(runs):
    run_here(runs / "short", "world.transition_floor=0", "train.context_length=4")
    names, where = ("short", "model.width=32"), "predictor == 'bayes' and step == 6"
    values = [pd.read_csv(runs / name / "log.csv").query(where)["value"].item() for name in names]
    bayes, _ = points(drawn(runs, "train.context_length", *names).axes[1], "-")
    np.testing.assert_allclose(bayes, np.c_[[4, 16], values])


def test_unlike_recipes_are_not_joined_by_their_size(runs):
    run_here(runs / "exact", "world.transition_floor=0", "train.targets=exact", "model.width=64")
    figure = drawn(runs, "parameters", "exact", "model.width=16", "model.width=32")
    labels = [text.get_text() for text in figure.legends[0].get_texts()]
    assert labels[:2] == ["transformer, exact targets", "transformer"]
    assert [len(each) for each in points(figure.axes[1], "-")] == [2, 2, 1, 1]


def test_a_report_keeps_the_curves_and_credits_them(runs, tmp_path, capsys):
    asked = {"published": runs / "curves.csv", "against": "example_length"}
    ginc.report(runs / "model.width=32", out=tmp_path, **asked)
    results = ginc.report(runs / "model.width=32", out=tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "<td>published transformer, 16 layers</td><td>21.5 </td><td></td><td>22.5 </td>" in page
    assert (
        "Published figures are those of Xie et al." in page
        and "55.5" not in capsys.readouterr().out
    )
    assert "By example_length" in page
    assert not (results["value"] == 0.225).any()


def test_a_file_from_a_spreadsheet_gives_the_same_curves(runs, tmp_path):
    saved = CURVES.replace(",", ", ").replace("\n", "\r\n") + ",,,,,,,\r\n\r\n"
    (tmp_path / "saved.csv").write_bytes(saved.encode("utf-8-sig"))
    assert read_published(tmp_path / "saved.csv").equals(read_published(runs / "curves.csv"))


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        (CURVES.replace(",", ";"), "utf-8-sig"),
        (CURVES.replace(",", ";").replace(".", ","), "utf-8"),
        (CURVES.replace(",", "\t"), "utf-8"),
        (CURVES.replace(",", "\t").replace("\n", "\r\n"), "utf-16"),
        (CURVES.upper(), "utf-8"),
        ("\n" + CURVES.replace("_", " ").title(), "utf-8"),
        (CURVES.replace(",3,", ",3.0,").replace(",1\n", ",1.0\n"), "utf-8"),
        ("\n".join(f'"{line}"'.replace(",", '"; "') for line in CURVES.splitlines()), "utf-8"),
    ],
    ids=["semicolons", "decimal commas", "tabs", "utf-16", "upper", "spaced", "3.0", "quoted"],
)
def test_every_usual_spelling_of_a_file_gives_the_same_table(content, encoding, tmp_path):
    (tmp_path / "clean.csv").write_text(CURVES)
    (tmp_path / "saved.csv").write_bytes(content.encode(encoding))
    pd.testing.assert_frame_equal(
        read_published(tmp_path / "saved.csv"), read_published(tmp_path / "clean.csv")
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CURVES.replace("ci95_pct", "ci"), "one column ci95_pct"),
        (CURVES.replace("lstm-6", "gru"), "model should be one of .* not 'gru'"),
        (CURVES.replace("11.5", "111"), "accuracy_pct should be from 0 to 100"),
        (CURVES.replace("11.5", "11,5"), "cannot read"),
        (CURVES.replace(",3,0,", ",3,0.5,"), "n_examples should be a whole number"),
        (CURVES.replace(",3,0,", ",3,8,"), "gives this point twice"),
        (CURVES.splitlines()[0], "no rows"),
        ("", "cannot read"),
        (CURVES.replace(",", " "), "commas, semicolons or tabs"),
        (CURVES.replace("corpus", "Model"), "one column model"),
        (CURVES.replace(",", ";").replace("11.5", "11,5"), "both '11,5' and '21.5'"),
        (CURVES.replace(",", ";").replace(".5", "").replace("100", "1,000"), "or thousands"),
    ],
)
def test_a_bad_file_is_refused_before_training(content, message, tmp_path):
    (tmp_path / "curves.csv").write_text(content)
    with pytest.raises(ginc.GincError, match=message):
        ginc.run(TINY, out=tmp_path / "run", published=tmp_path / "curves.csv")
    assert not (tmp_path / "run").exists()


def test_the_real_file_is_read_whole(reference):
    assert len(read_published(reference / "published_accuracy.csv")) == 768

"""The studies of demonstrations, on planted predictors."""

from dataclasses import replace

import numpy as np
import pytest
from in_process import run_here
from scipy.special import log_softmax
from sklearn.metrics import f1_score
from test_methods import Planted

import ginc
from ginc.evaluation import metrics
from ginc.experiment.gathering import gather
from ginc.reporting.figures import FIGURES
from ginc.reporting.pooling import sections
from ginc.studies import METHOD_STUDIES
from ginc.studies.resampling import Bootstrap
from ginc.studies.retrieval import knowledge_effect

SMALL = [
    "study.n_prompts=100",
    "study.n_examples=16",
    "prompts.n_prompts=4",
    "prompts.example_lengths=5",
]


@pytest.fixture(scope="module")
def world():
    return ginc.load_world("quickstart")


def steady(n_entities):
    """Outputs nearly always equal their labels, and a task has one label for each entity."""
    settings = {"transition_temperature": 0, "entity_persistence": 1, "transition_floor": 0.01}
    return ginc.load_world({"world": settings | {"n_entities": n_entities}})


def values(name, predictor, world, *settings, **options):
    table = ginc.study(name, predictor, SMALL, settings, world=world, **options)
    assert not ((table["ci_low"] > table["value"]) | (table["ci_high"] < table["value"])).any()
    return table.set_index(["predictor", "metric", "variant"]).sort_index()


def voting(weights):
    """Each example votes for its output."""
    return Planted(
        lambda examples, query: np.einsum(
            "se,set->st", weights(examples, query), np.eye(50)[examples[..., 4]]
        )
    )


COPIER = voting(
    lambda examples, _: np.ones(examples.shape[:2]) * (np.arange(examples.shape[1])[::-1] == 0)
)
MAJORITY = voting(lambda examples, _: np.ones(examples.shape[:2]))
LOOK_UP = voting(
    lambda examples, query: (
        9.0 * (examples[..., :4] == query[:, None, :4]).all(axis=2)
        if query.shape[1] == 4
        else 0 * examples[..., 0]
    )
)


def test_each_planted_bias_is_found_and_calibration_removes_a_constant_one():
    world = ginc.load_world("quickstart", "world.n_concepts=2", "world.n_properties=5")
    found = values("bias", COPIER, world).xs("uncalibrated", level="variant").loc["model"]
    assert found["ci_low"]["recency_bias_excess"].item() > 0.8
    assert (
        found["ci_low"]["majority_bias_excess"].item()
        < 0
        < found["ci_high"]["majority_bias_excess"].item()
    )
    found = values("bias", MAJORITY, world).xs("uncalibrated", level="variant").loc["model"]
    assert found["value"]["majority_bias"].item() == 1
    assert found["ci_low"]["recency_bias"].item() < 0 < found["ci_high"]["recency_bias"].item()

    def fond_of_the_delimiter(tokens):
        return log_softmax(
            np.log(ginc.infer(world, tokens).next_token + 0.5) + 9 * np.eye(50)[0], axis=2
        )

    table = values("bias", fond_of_the_delimiter, world, "study.n_prompts=30")
    found = table.loc["fond_of_the_delimiter", "value"]
    before, after = (
        found["common_token_bias_excess", each].item() for each in ("uncalibrated", "calibrated")
    )
    assert before > 0.5 > after and found["accuracy", "calibrated"].item() > 0.8


def test_a_look_up_learner_learns_tasks_and_bayes_only_recognises_them():
    found = values("recognition", LOOK_UP, steady(6))["value"]
    for name in ("abstract, other outputs", "abstract, unused tokens"):
        assert found["model", "covered_accuracy", name] > 0.9
        assert found["model", "covered_accuracy_excess", name] > 0.5
        assert (
            found["bayes", "covered_accuracy", name] < 0.2 < found["bayes", "covered_chance", name]
        )
    assert found["model", "accuracy", "random"] < 0.06 < 0.9 < found["bayes", "accuracy", "random"]
    covered = found["bayes", "covered_share", "abstract, other outputs"]
    assert covered == pytest.approx(1 - (5 / 6) ** 16, abs=0.04)


def test_names_matter_to_bayes_and_not_to_a_look_up_learner(world):
    ratios = knowledge_effect(np.array([0.1, 0.4, 0, 0.1]), np.array([0.4, 0.2, 0, 0]))
    assert ratios.tolist() == pytest.approx([0.75, -1, 0, -np.inf])

    class Matching(ginc.Predictor):
        """Votes for what followed the last token before, whatever the length of inputs."""

        def predict(self, batch, positions):
            tokens = batch.tokens
            ends = np.arange(
                batch.example_length - 2, tokens.shape[1] - 1, batch.example_length + 1
            )
            votes = (tokens[:, ends] == tokens[:, -1:])[..., None] * np.eye(50)[tokens[:, ends + 1]]
            return log_softmax(9 * votes.sum(axis=1, keepdims=True), axis=2)

    table = ginc.study("retrieval", Matching(), SMALL, "study.n_prompts=12", world=world)
    found = (
        table.query("metric == 'knowledge_effect_ratio'").groupby("predictor")["value"].agg(list)
    )
    assert found["model"] == [0] * 4 and found["bayes"][-1] > 90 and len(found["prompt_bayes"]) == 1


def test_wrong_outputs_hurt_only_a_predictor_that_reads_them():
    class Votes(ginc.Predictor):
        """The commonest token at the places of outputs."""

        def predict(self, batch, positions):
            counts = np.eye(50)[batch.tokens[:, 4::6]].sum(axis=1, keepdims=True)
            return log_softmax(counts, axis=2).repeat(len(positions), axis=1)

    table = values(
        "demonstrations",
        Votes(),
        steady(1),
        "study.n_prompts=30",
    )
    found = table["value"]
    kept = [found["model", "accuracy", name] for name in ("gold", "25% kept", "0% kept")]
    assert (
        kept == sorted(kept, reverse=True)
        and table["ci_high"]["model", "accuracy_gain", "0% kept"] < -0.2
    )
    assert found["prompt_bayes", "accuracy", "0% kept"] > 0.95
    assert table["emission_noise"]["bayes", "accuracy"].idxmax() in (
        "marker",
        "other separator",
        "unused outputs",
    )
    applies = {variant for _, variant in table.loc["prompt_bayes"].index}
    assert not applies & {
        "inputs only",
        "outputs only",
        "marker",
        "no separator",
        "other separator",
    }
    assert ("prompt_bayes", "channel_accuracy") not in table.index


def test_orders_matter_to_a_copier_and_not_to_prompt_bayes():
    table = values("ordering", COPIER, steady(1).with_floor(0.3), "study.n_prompts=200")
    assert (table.loc[("prompt_bayes", "chosen_accuracy_gain"), "value"] == 0).all()
    assert table["ci_low"]["model", "chosen_accuracy_gain", "genetic"].item() > 0
    assert table["ci_low"]["model", "transfer_gain", "from model"].item() > 0.1
    assert table["ci_low"]["model", "transfer_gain", "from bayes"].item() < 0.1
    assert table["value"]["model", "forward_passes", "GlobalE"].item() == 24 * (4 + 24)


def test_nearest_neighbours_help_a_look_up_learner_and_a_user_adds_a_selector():
    def worst(pool, lab):
        assert not {"labels", "concepts"} & {*vars(pool), *vars(lab)} and pool.queries.base is None
        return replace(pool.first(lab.n_shown), outputs=np.ones((len(pool), 4), dtype=int))

    table = values(
        "selection",
        LOOK_UP,
        steady(10),
        "study.n_prompts=48",
        "eval.prompt_bayes=false",
        methods={"worst": worst},
    )
    assert table["ci_low"]["model", "accuracy_gain", "nearest"] > 0.1
    assert table["value"]["model", "accuracy", "worst"] < 0.1
    assert table["value"]["model", "forward_passes", "retriever, all tasks"] == 64 * 32


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (lambda shown, _: shown.inputs, "should return Demonstrations"),
        (lambda shown, _: replace(shown, outputs=shown.outputs + 50), "should be from 0 to 49"),
    ],
)
def test_a_bad_method_is_named(world, method, message):
    with pytest.raises(ginc.GincError, match=message):
        values("recognition", "bayes", world, "study.n_prompts=2", methods={"mine": method})


def test_the_bootstrap_agrees_with_closed_forms():
    random, bootstrap = np.random.default_rng(0), Bootstrap(61, 0)
    scores, (answers, labels) = random.normal(size=(61, 3)), random.integers(5, size=(2, 61, 3))
    (expected,) = metrics.estimates(scores.mean(axis=1, keepdims=True))
    assert bootstrap.cells(bootstrap.mean(scores)) == pytest.approx(expected, abs=0.01)
    assert bootstrap.cells(bootstrap.mean(scores < 99))["ci_low"] == pytest.approx(0.9408, abs=1e-4)
    assert bootstrap.median(scores)[0] == np.median(scores)
    assert bootstrap.macro_f1(answers, labels)[0] == pytest.approx(
        f1_score(labels.ravel(), answers.ravel(), average="macro")
    )


def test_the_studies_of_two_runs_are_drawn_and_orders_cross_between_them(tmp_path):
    settings = ["study.n_prompts=4", "study.n_examples=1,2", "eval.prompt_bayes=false"]
    first = run_here(tmp_path / "a", settings, {"report.studies": METHOD_STUDIES})
    second = run_here(
        tmp_path / "b", settings, "model.width=16", "report.studies=ordering,recognition"
    )
    records, _ = gather([first.folder, second.folder])
    assert set(
        records[0].results.query("metric == 'transfer_gain' and predictor == 'transformer'")[
            "variant"
        ]
    ) == {"from transformer", "from bayes", "from run b/transformer"}
    names = {*METHOD_STUDIES, "demonstration-effects", "recognition-by-size", "orderers"}
    (section,) = sections(records)
    assert all(FIGURES[name](section) for name in names)

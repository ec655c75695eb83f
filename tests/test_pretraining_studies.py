"""The studies of pretraining on planted predictors, and the other objectives."""

import numpy as np
import pytest
import torch
from in_process import TINY, run_here
from planted import Rule, small_world

import ginc
from ginc.config.loading import load_runs
from ginc.data.drawing import generalised
from ginc.experiment.gathering import gather
from ginc.experiment.trained import new_network
from ginc.reporting.pooling import sections
from ginc.reporting.pretraining_figures import STUDY_FIGURES, by_runs
from ginc.studies.descriptions import examples_worth
from ginc.training.engine import count_parameters

SMALL = [
    "study.n_prompts=60",
    "study.n_examples=2,4",
    "eval.prompt_bayes=false",
    "study.n_pool_concepts=200",
]


def test_a_planted_blend_is_placed_at_its_weight():
    world = small_world()
    ends = Rule(world), Rule(generalised(world, 200, "generalising"))

    class Blend(ginc.Predictor):
        def predict(self, batch, positions):
            seen, wide = (np.exp(each.predict(batch, positions)) for each in ends)
            return np.log(0.7 * seen + 0.3 * wide)

    table = ginc.study("generalisation", Blend(), SMALL, "study.n_prompts=10", world=world)
    assert table.query("metric == 'generalising_share' and predictor == 'model'")[
        "value"
    ].tolist() == pytest.approx([0.3] * 2)


def test_a_perfect_model_of_documents_is_at_their_end_of_the_format_study():
    table = ginc.study("format", Rule(small_world()), SMALL)
    table = table.query("predictor == 'planted'").set_index("metric")["value"]
    assert table["prompt_bayes_share"] == pytest.approx(0, abs=1e-9)
    assert table["distance_to_prompt_bayes"].min() > 0.01


def test_a_predictor_that_knows_only_the_common_concept_has_a_frequency_gap():
    world = small_world(transition_floor=0.1)
    planted = Rule(world, [1, 1e-300, 1e-300])
    planted.pretraining = world.with_prior([6, 3, 1])
    rows = ginc.study("frequency", planted, SMALL, "study.n_prompts=300")
    rows = rows.query("variant == 'concept' and n_examples == 4 and predictor == 'planted'")
    assert rows.query("metric == 'accuracy'")["level"].tolist() == pytest.approx([0.1, 0.3, 0.6])
    assert rows.query("metric == 'accuracy_gap_excess'")["ci_low"].item() > 0.3


def test_a_description_helps_bayes_and_a_wrong_one_misleads_it():
    world = small_world(description_share=0.5, transition_floor=0.1)
    rows = ginc.study("descriptions", "bayes", SMALL, "study.example_length=3", world=world)
    gains = rows.query("metric == 'accuracy_gain' and n_examples == 0").set_index("variant")
    assert gains["ci_low"]["right"] > 0 > gains["ci_high"]["wrong"]
    curves = np.tile([[0.5], [0.7], [0.9]], 3)
    assert examples_worth([0, 2, 6], curves, [0.4, 0.8, 0.95]).tolist() == pytest.approx(
        [0, 4, np.inf]
    )


@pytest.mark.parametrize("objective", ["masked", "encoder-decoder"])
def test_a_denoiser_is_as_large_and_sees_neither_its_answer_nor_later_examples(objective, paper):
    causal, network = (
        new_network(load_runs(TINY, f"model.objective={each}")[""], paper)
        for each in ("causal", objective)
    )
    assert count_parameters(network.module) == count_parameters(causal.module) + 2 * 32  # the mask
    torch.manual_seed(0)
    for parameter in network.module.parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    tokens = torch.randint(50, (1, 12)).repeat(3, 1)
    tokens[1, 6], tokens[2, 7] = (tokens[0, 6] + 1) % 50, (tokens[0, 7] + 1) % 50
    answers = network(tokens)
    assert (answers[0, :6] == answers[1:, :6]).all() and (answers[0, 6] != answers[1, 6]).all()
    logits = network.module(tokens, torch.tensor([2, 6, 11])).detach()
    changes = ((logits[1:] - logits[0]).abs().amax(dim=2) > 1e-5).tolist()
    assert changes == [[objective == "encoder-decoder", False, False], [True] * 3]


@pytest.mark.parametrize("objective", ["masked", "encoder-decoder"])
def test_a_denoiser_learns_the_next_token(objective, tmp_path):
    settings = ["train.steps=120", "train.batch_size=32", "corpus.n_validation_documents=2"]
    cycles = ["world.transition_temperature=0", "world.n_entities=1", "world.n_concepts=1"]
    run = run_here(tmp_path, settings, cycles, f"model.objective={objective}")
    table = gather([run.folder])[0][0].results
    assert (
        table.query("predictor == 'transformer' and metric == 'accuracy' and step == 120")[
            "value"
        ].min()
        > 0.7
    )


def test_all_settings_together_train_and_draw_their_figures(tmp_path):
    settings = {
        "world": {"n_chains": 3, "n_memories": 2, "n_unseen_concepts": 1, "description_share": 0.5},
        "corpus": {
            "document_length": 17,
            "validation_length": 17,
            "switch_rate": 0.1,
            "concept_zipf": 1,
        },
        "corpus.prompt_share": 0.5,
        "corpus.packing": "random",
        "corpus.packed_share": 0.5,
        "train.targets": "exact",
        "study": {"n_prompts": 6, "n_examples": [2]},
        "report.studies": "generalisation,format,frequency,descriptions,positions",
    }
    runs = [
        run_here(tmp_path / str(count), settings, {"world.n_concepts": count})
        for count in (3, 4, 5)
    ]
    found = sections(gather([run.folder for run in runs])[0])
    assert all(draw(found) for draw in (by_runs, *STUDY_FIGURES.values()))
    assert len(ginc.check(TINY, settings))


def test_results_name_the_approximation_that_they_rest_on(tmp_path):
    fresh = ["corpus.fresh_concepts=true", "eval.n_pool_concepts=8", "study.n_pool_concepts=8"]
    records, _ = gather(
        [run_here(tmp_path, fresh, "report.studies=generalisation,positions").folder]
    )
    assert STUDY_FIGURES["generalisation"](sections(records))  # with no ends, and so no place
    rows = records[0].results
    rests = (rows["predictor"] == "bayes") | rows["metric"].str.contains("to_bayes|to_generalising")
    assert rows.loc[rests, "approximation"].str.startswith("a pool of 8").all()
    assert set(rows.query("metric == 'true_concept_mass'")["predictor"]) == {"prompt_bayes"}
    assert ginc.check(TINY, fresh).query("metric == 'loss'")["approximation"].notna().all()

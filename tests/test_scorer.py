from dataclasses import replace
from functools import partial

import numpy as np
import oracles
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import log_softmax

import ginc
from ginc.config.loading import load_runs
from ginc.data.prompts import query_positions
from ginc.evaluation import metrics, scorer
from ginc.evaluation.exact import Bayes, PromptBayes, TrueConcept
from ginc.evaluation.losses import HeldOut
from ginc.experiment.trained import new_network

MODELS = {
    "modern": {},
    "narrow window": {"model.attention_window": 5},
    "pure attention": {"model.mixing": False},
    "gpt2": {"model.style": "gpt2", "train.context_length": 200},
    "lstm": {"model.kind": "lstm"},
}


def build(name, prompts):
    world = prompts.world
    if name in MODELS:
        network = new_network(load_runs({"model.width": 16}, MODELS[name])[""], world)
        torch.manual_seed(0)
        for parameter in network.module.parameters():  # some start at 0, which would hide faults
            torch.nn.init.normal_(parameter, std=0.3)
        return network
    return {
        "true_concept": lambda: TrueConcept(world),
        "prompt_bayes": lambda: PromptBayes(prompts.world, prompts, 0.001),
        "bayes": lambda: Bayes(world, prompts, 0.01, 0.001),
    }[name]()


def value(table, metric):
    return table.loc[table["metric"] == metric, "value"].to_numpy()


@pytest.mark.parametrize("name", [*MODELS, "true_concept", "prompt_bayes", "bayes"])
def test_one_pass_equals_each_prefix_alone_and_ignores_later_tokens(paper, name):
    prompts = ginc.sample_prompts(paper, 6, 40, 3, seed=1)
    predictor, positions = build(name, prompts), query_positions(np.array([0, 1, 2, 17, 40]), 3)
    batch = ginc.Batch(prompts.tokens.astype(int), 3, (prompts.concepts, prompts.start_properties))
    whole = predictor.predict(batch, positions)
    for query, position in enumerate(positions):
        alone = predictor.predict(batch.up_to(position), positions[query : query + 1])
        np.testing.assert_allclose(alone[:, 0], whole[:, query], atol=1e-4)
        changed = batch.tokens.copy()
        changed[:, position + 1 :] = np.roll(changed[:, position + 1 :], 1, axis=0)
        after = predictor.predict(replace(batch, tokens=changed), positions)
        np.testing.assert_allclose(after[:, : query + 1], whole[:, : query + 1], atol=1e-6)
        assert position == positions[-1] or not np.allclose(after[:, -1], whole[:, -1])
    if name in MODELS:
        np.testing.assert_allclose(predictor(prompts.tokens)[:, positions], whole, atol=1e-4)


@pytest.mark.parametrize("condition", ["gold", "unseen"])
@pytest.mark.parametrize("length", [2, 3, 10])
def test_true_concept_scores_exactly_one(paper, condition, length):
    prompts = ginc.sample_prompts(paper, 300, 8, length, condition=condition)
    assert value(ginc.evaluate("true_concept", prompts), "accuracy").tolist() == [1.0] * 9


@given(seed=st.integers(0, 1000), condition=st.sampled_from(["gold", "unseen"]))
def test_prompt_bayes_equals_enumeration(seed, condition):
    world = oracles.tiny_world(seed, prior=[1, 2])
    prompts = ginc.sample_prompts(world, 2, 2, 3, seed, condition=condition)
    predictor, positions = (
        PromptBayes(prompts.world, prompts, 0.05),
        query_positions(np.arange(3), 3),
    )
    joint = partial(oracles.prompt_joint, world, example_length=3)
    is_possible = all(joint(tokens).any() for tokens in prompts.tokens.tolist())
    assert predictor.emission_noise == (0 if is_possible else 0.05)
    joint = partial(joint, noise=predictor.emission_noise)
    guess, posterior = predictor.infer(ginc.Batch(prompts.tokens, 3), positions)
    for query, position in enumerate(positions):
        prefix = prompts.tokens[0, : position + 1].tolist()
        np.testing.assert_allclose(np.exp(guess[0, query]), oracles.next_token(joint, prefix, 4))
        np.testing.assert_allclose(posterior[0, query], joint(prefix) / joint(prefix).sum())


def test_metrics_equal_their_definitions():
    world = oracles.tiny_world(1, transition_floor=0.2)
    prompts = ginc.sample_prompts(world, 12, 1, 2)
    fixed = np.array([0.1, 0.2, 0.4, 0.3])
    expected = []
    for tokens, label, concept, start in zip(
        prompts.tokens.tolist(),
        prompts.labels[:, 1],
        prompts.concepts,
        prompts.start_properties,
        strict=True,
    ):
        truth = oracles.next_token(
            partial(oracles.example_probability, world, concept, start), tokens[3:], 4
        )
        bayes = oracles.next_token(partial(oracles.document_joint, world), tokens, 4)
        posterior = oracles.document_joint(world, tokens)
        expected.append(
            {
                ("constant", "accuracy"): label == 2,
                ("constant", "regret"): truth.max() - truth[2],
                ("bayes", "regret"): truth.max() - truth[bayes.argmax()],
                ("constant", "cross_entropy"): -truth @ np.log(fixed),
                ("constant", "kl_to_bayes"): stats.entropy(bayes, fixed),
                ("bayes", "true_concept_mass"): posterior[concept] / posterior.sum(),
                ("bayes", "posterior_entropy"): stats.entropy(posterior),
            }
        )

    def constant(tokens):
        return np.broadcast_to(np.log(fixed), (*tokens.shape, 4))

    table = ginc.evaluate([constant, "bayes"], prompts, n_examples=[1])
    found = table.set_index(["predictor", "metric"])["value"]
    for key, mean in pd.DataFrame(expected).mean().items():
        assert found[key] == pytest.approx(mean)
    assert (table.query("predictor == 'bayes'")[["floor", "emission_noise"]] == 0).all(axis=None)


def test_intervals_equal_scipys():
    numbers = np.random.default_rng(0).normal(size=(7, 1))
    expected = stats.ttest_1samp(numbers[:, 0], 0).confidence_interval()
    assert np.ravel(metrics.summarise(numbers)[1:]) == pytest.approx(expected)
    for hits in (0, 3, 20):
        expected = stats.binomtest(hits, 20).proportion_ci(method="wilson")
        assert metrics.summarise(np.arange(20) < hits)[1:] == pytest.approx(expected)


def test_impossible_prompts_are_counted_and_never_dropped(paper):
    prompts = ginc.sample_prompts(paper, 200, 16, 5, condition="unseen")
    table = ginc.evaluate(["bayes", "prompt_bayes"], prompts, n_examples=[16])
    assert table["value"].notna().all() and (table["n"] == 200).all()
    assert "true_concept_mass" not in set(table["metric"])
    stated = table[table["metric"] == "impossible_share"].set_index("predictor")
    impossible = ~ginc.infer(paper, prompts.tokens, positions=[-1]).possible
    assert stated.loc["bayes", "value"] == impossible.mean() > 0.5
    assert stated.loc["prompt_bayes", "value"] > 0.5
    assert stated.loc["bayes", ["floor", "emission_noise"]].tolist() == [0.01, 0]
    assert stated.loc["prompt_bayes", "emission_noise"] == 0.001


def test_bayes_at_each_floor_equals_a_dense_filter(paper):
    prompts = ginc.sample_prompts(paper, 1000, 16, 3)
    table = ginc.evaluate("bayes", prompts, n_examples=[16])
    for floor, suffix in ((0.01, ""), (1e-8, "_at_floor_1e-08"), (0.1, "_at_floor_0.1")):
        hmms = [oracles.dense(paper.with_floor(floor), concept) for concept in range(5)]
        start, transitions, emissions = map(np.stack, zip(*hmms, strict=True))
        belief = start[:, None]  # (concept, prompt, state)
        for tokens in prompts.tokens.T:
            belief = belief * emissions[0].T[tokens]
            belief = belief / belief.sum(axis=(0, 2), keepdims=True) @ transitions
        answers = (belief.sum(axis=0) @ emissions[0]).argmax(axis=1)
        assert value(table, f"accuracy{suffix}") == (answers == prompts.labels[:, 16]).mean()


def test_chunks_change_nothing(paper, monkeypatch):
    run = partial(ginc.evaluate, ["bayes", "prompt_bayes"], ginc.sample_prompts(paper, 30, 4, 3))
    whole = run()
    monkeypatch.setattr(scorer, "_NUMBERS_AT_ONCE", 9000)
    pd.testing.assert_frame_equal(run(), whole)


def test_a_function_that_looks_ahead_cannot_read_the_answers(paper):
    def peeking(tokens):
        following = np.pad(tokens[:, 1:], ((0, 0), (0, 1)), constant_values=7)
        return log_softmax(9 * np.eye(50)[following], axis=-1)

    prompts = ginc.sample_prompts(paper, 100, 4, 5)
    accuracy = value(ginc.evaluate(peeking, prompts), "accuracy")
    np.testing.assert_allclose(accuracy, (prompts.labels == 7).mean(axis=0))


def test_a_torch_module_with_special_tokens_is_scored_without_dropout(paper):
    layers = torch.nn.Embedding(50, 52), torch.nn.Dropout(0.5), torch.nn.LogSoftmax(dim=-1)
    module, prompts = torch.nn.Sequential(*layers), ginc.sample_prompts(paper, 20, 2, 3)
    pd.testing.assert_frame_equal(ginc.evaluate(module, prompts), ginc.evaluate(module, prompts))
    assert module.training


def test_faulty_predictors_are_refused(paper):
    prompts = ginc.sample_prompts(paper, 4, 64, 5)
    stranger = build("lstm", ginc.sample_prompts(paper.with_floor(0.1), 1, 1, 3))
    for predictor, message in (
        (lambda tokens: np.zeros((*tokens.shape, 50)), "apply log_softmax"),
        (lambda tokens: np.full((*tokens.shape, 50), np.nan), "returned NaN"),
        (lambda tokens: np.zeros((*tokens.shape, 1)), "should return shape"),
        (lambda tokens: np.zeros(3), "should return shape"),
        ("bays", "the nearest is bayes"),
        (build("gpt2", prompts), "reads at most 200 tokens"),
        (stranger, "another world"),
        (["bayes", "bayes"], "two predictors are named bayes"),
    ):
        with pytest.raises(ginc.GincError, match=message):
            ginc.evaluate(predictor, prompts)
    table = ginc.evaluate(stranger, prompts, n_examples=[20, 21], other_world=True)
    assert table.query("metric == 'accuracy'")["beyond_context"].tolist() == [False, True]


def test_held_out_loss_of_the_exact_model_is_the_bayes_loss(paper):
    class Exact(ginc.Predictor):
        def predict(self, batch, positions):
            return ginc.infer(paper, batch.tokens, positions=positions).log_next_token()

    documents = ginc.sample_documents(paper, 20, 33).tokens
    loss, bayes_loss, distance = (
        row["value"] for row in HeldOut(paper, documents, 32).score(Exact())
    )
    whole, first = (
        ginc.infer(paper, part).log_likelihood for part in (documents, documents[:, :1])
    )
    assert loss == pytest.approx(-(whole - first).mean() / 32) == bayes_loss
    assert distance == pytest.approx(0, abs=1e-12)

"""Agreement with the files that Xie et al. released, and with an independent implementation."""

import json

import numpy as np
import pytest

import ginc
from ginc.data.prompts import most_probable, true_outputs


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def encode(world, words):
    return [world.vocabulary.index(word) for word in words]


def test_the_papers_world_is_redrawn_from_its_seed(paper, reference):
    theirs = ginc.load_world(reference / "world-vocab50.json")
    assert paper.vocabulary == theirs.vocabulary and (paper.memory == theirs.memory).all()
    for ours, stored in (
        (paper.entity_transitions, theirs.entity_transitions),
        (paper.concepts.start, theirs.concepts.start),
        (paper.concepts.property_transitions, theirs.concepts.property_transitions),
    ):
        np.testing.assert_allclose(ours, stored, rtol=0, atol=1e-15)


def test_log_likelihood_of_the_papers_validation_documents(paper, reference):
    documents = lines(reference / "dataset-vocab50" / "val.json")
    tokens = [encode(paper, document["text"].split()) for document in documents]
    log_likelihood = ginc.infer(paper, tokens, positions=[]).log_likelihood
    assert log_likelihood.sum() == pytest.approx(-135416.053059, abs=1e-6)
    assert log_likelihood[0] == pytest.approx(-1694.597261, abs=1e-6)


@pytest.mark.parametrize("length", [3, 10])
def test_labels_equal_the_papers(paper, reference, length):
    prompts = lines(reference / "dataset-vocab50" / f"id_prompts_randomsample_{length}.json")
    inputs = np.array([[encode(paper, prompt["x"])] for prompt in prompts])
    concepts = np.array([prompt["hmm_id"] for prompt in prompts])
    starts = np.array([prompt["slot_pattern"][0] for prompt in prompts])
    labels = np.full(len(prompts), -1)
    for rows, outputs in true_outputs(paper, concepts, starts, inputs):
        labels[rows] = most_probable(outputs)[:, 0]
    assert labels.tolist() == encode(paper, [prompt["label"] for prompt in prompts])


# From a dense implementation on 10,000 other prompts: accuracy and true-concept mass of
# prompt_bayes, the same of bayes at floor 0.01, and the share impossible at floor 0.
DENSE = {
    3: {
        0: (0.570, 0.51, 0.568, 0.51, 0),
        1: (0.950, 0.94, 0.632, 0.68, 0.051),
        4: (0.999, 1.00, 0.667, 0.74, 0.395),
        16: (1.000, 1.00, 0.673, 0.75, 0.881),
    },
    5: {0: (0.960, 0.95, 0.955, 0.94, 0), 16: (1.000, 1.00, 0.993, 1.00, 0.952)},
}


@pytest.mark.parametrize("length", DENSE)
def test_exact_predictors_agree_with_a_dense_implementation(paper, length):
    prompts = ginc.sample_prompts(paper, 40_000, 16, length, seed=0)
    table = ginc.evaluate(["prompt_bayes", "bayes"], prompts, n_examples=list(DENSE[length]))
    values = table.set_index(["n_examples", "predictor", "metric"])["value"]
    columns = [
        (name, metric)
        for name in ("prompt_bayes", "bayes")
        for metric in ("accuracy", "true_concept_mass")
    ]
    for n_examples, expected in DENSE[length].items():
        found = [values[n_examples, *key] for key in (*columns, ("bayes", "impossible_share"))]
        assert found == pytest.approx(expected, abs=0.015)  # their sampling error is about 0.01

"""The method studies read a few prompts at a time, and get what they would get all at once."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import ginc
from ginc.config.parsing import validate
from ginc.prompting import chain, learners, orderers, reader, selectors, transforms
from ginc.studies import trials as trials_module
from ginc.studies.trials import Trials

CONFIG = validate({"study.n_prompts": 3, "eval.prompt_bayes": False})


def peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def read_prompt_by_prompt(monkeypatch):
    monkeypatch.setattr(reader, "_NUMBERS_AT_ONCE", 1)
    monkeypatch.setattr(trials_module, "_MOST_SCORES_HELD", 0)


@pytest.mark.parametrize(
    ("method", "channel"),
    [
        (chain(transforms.relabel_as_unused, transforms.calibrate), False),
        (chain(selectors.nearest, transforms.relabel), False),
        (transforms.relabel, True),
        (orderers.global_entropy, False),
        (orderers.local_entropy, False),
        (selectors.vote_k, False),
        (selectors.self_generated, False),
    ],
)
def test_pieces_give_the_same_outcome(paper, monkeypatch, method, channel):
    trials = Trials("bayes", paper, CONFIG, n_examples=6, n_queries=2)
    at_once = trials.run(trials.readers[0], method, channel=channel)
    read_prompt_by_prompt(monkeypatch)
    in_pieces = trials.run(trials.readers[0], method, channel=channel)
    assert in_pieces.scores.shape == (3, 2, 50) and in_pieces.n_passes == at_once.n_passes
    np.testing.assert_allclose(in_pieces.scores, at_once.scores, rtol=0, atol=1e-12)
    np.testing.assert_array_equal(in_pieces.answers, at_once.answers)


def test_bias_does_not_hold_every_prompts_answers(monkeypatch):
    world, n_prompts = ginc.load_world({"world": {"vocab_size": 500}}), 24
    settings = {"study.n_prompts": n_prompts, "eval.prompt_bayes": False}
    tables = [ginc.study("bias", "bayes", settings, world=world)]
    read_prompt_by_prompt(monkeypatch)
    peak = peak_bytes(lambda: tables.append(ginc.study("bias", "bayes", settings, world=world)))
    assert peak < 8 * n_prompts * 128 * world.vocab_size / 2  # calibration asks 128 questions
    pd.testing.assert_frame_equal(*tables)


def test_a_learner_makes_no_one_hot_vectors_of_the_whole_vocabulary(paper):
    shown = Trials("bayes", paper, CONFIG, n_examples=64).shown
    answer_bytes = learners.majority(shown, 50_000).nbytes
    assert peak_bytes(lambda: learners.majority(shown, 50_000)) < 2 * answer_bytes

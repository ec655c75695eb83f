import subprocess
import sys
from pathlib import Path

import numpy as np
import oracles
import pytest
import torch
from in_process import TINY, run_here
from safetensors.torch import load_file

import ginc
from ginc.config.loading import load_runs
from ginc.config.parsing import parse_overrides
from ginc.evaluation.results import read_results
from ginc.training import engine
from ginc.training.batches import Batches
from ginc.training.learner import Learner
from ginc.training.optimizers import plateau_factor, set_rates
from ginc.training.shards import count_shards

PLATEAUS = ["train.plateau_steps=1", "train.learning_rate=1"]  # so high that the loss rises


def log(run, metric):
    rows = read_results(run.folder / "log.csv")
    rows = rows[(rows["metric"] == metric) & (rows["condition"] == "documents")]
    return rows[rows["predictor"] == run.name]["value"].to_numpy()


@pytest.mark.parametrize("fresh", [False, True])
def test_exact_targets_are_the_law_of_the_sampled_ones(fresh):
    world = oracles.tiny_world(2, start_temperature=0.02, entity_persistence=0.9)
    corpus = ginc.sample_documents(world, 100_000, 6).tokens
    settings = {
        "corpus": {"fresh": fresh, "document_length": 6},
        "train": {"batch_size": 100_000, "context_length": 2},
    }
    inputs, sampled = Batches(world, corpus, load_runs(settings)[""])[0]
    same, exact = Batches(world, corpus, load_runs(settings, "train.targets=exact")[""])[0]
    assert (same == inputs).all() and (inputs[:, 1] == sampled[:, 0]).all()
    for token in np.unique(inputs[:, 0]):
        rows = inputs[:, 0] == token
        frequencies = np.bincount(sampled[rows, 0], minlength=4) / rows.sum()
        np.testing.assert_allclose(frequencies, exact[rows, 0][0], atol=2.5 / rows.sum() ** 0.5)


@pytest.mark.parametrize("fresh", [False, True])
def test_ranks_split_the_batch_of_one_process(paper, fresh):
    config, corpus = (
        load_runs(TINY, {"corpus.fresh": fresh})[""],
        ginc.sample_documents(paper, 9, 99).tokens,
    )
    whole = Batches(paper, corpus, config)
    first, second = (Batches(paper, corpus, config, rank, 2)[3][0] for rank in range(2))
    assert (np.concatenate([first, second]) == whole[3][0]).all()
    assert (first != second).any() and (whole[3][0] != whole[4][0]).any()


def test_rates_rise_stay_and_fall():
    config = load_runs({"train": {"steps": 10, "warmup_steps": 2, "decay_share": 0.5}})[""].train
    optimizer, rates = torch.optim.SGD([torch.zeros(1)], lr=4.0), []
    for step in range(10):
        set_rates([optimizer], config, step)
        rates.append(optimizer.param_groups[0]["lr"])
    assert rates == [2, 4, 4, 4, 4, 4, 4, 3, 2, 1]


@pytest.mark.parametrize("kind", ["transformer", "lstm"])
def test_a_model_learns(kind, tmp_path):
    run = run_here(tmp_path, {"model.kind": kind, "train.steps": 200, "train.batch_size": 16})
    start, end = log(run, "kl_to_bayes")
    assert start > 1.8 and end < 1.1


@pytest.mark.parametrize(
    "recipe",
    [
        ["train.compile=false"],
        pytest.param(["train.compile=true"], marks=pytest.mark.slow),
        ["model.kind=lstm"],
        ["model.kind=lstm", "train.carry_state=true", *PLATEAUS],
    ],
    ids=" ".join,
)
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_resumed_run_equals_an_unbroken_one(recipe, device, tmp_path, monkeypatch):
    settings = parse_overrides(recipe) | {"model.dropout": 0.2, "eval.n_progress_points": 6}
    settings |= {"launch.checkpoint_seconds": 0, "launch.accelerator": device}
    unbroken, steps, take_step = (
        run_here(tmp_path / "unbroken", settings),
        [],
        Learner.training_step,
    )

    def dies_once(self, batch):
        steps.append(self.step)
        if len(steps) == 4:
            raise OSError("power cut")
        take_step(self, batch)

    monkeypatch.setattr(Learner, "training_step", dies_once)
    with pytest.raises(OSError, match="power cut"):
        run_here(tmp_path / "broken", settings)
    resumed = run_here(tmp_path / "broken", settings)
    assert steps == [0, 1, 2, 3, 3, 4, 5]
    if device == "cpu":
        for name in (
            "model.safetensors",
            "checkpoint.safetensors",
            "log.csv",
            "evaluations/1/results.csv",
        ):
            assert (resumed.folder / name).read_bytes() == (unbroken.folder / name).read_bytes()
    else:  # GPU kernels add in no fixed order
        np.testing.assert_allclose(log(resumed, "loss"), log(unbroken, "loss"), atol=0.03)


@pytest.mark.slow
def test_a_machine_with_no_compiler_or_bfloat16_units_trains_all_the_same(tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    script = """
import sys, pathlib, pytest, ginc, in_process
from ginc.training import engine
engine._COMPILE_ABOVE = 0
run = in_process.run_here(pathlib.Path(sys.argv[1], "a"), "train.precision=auto", evaluates=False)
assert run.weights.exists()
with pytest.raises(ginc.GincError, match="cannot run an LSTM in bfloat16"):
    settings = "model.kind=lstm", "train.precision=bfloat16"
    in_process.run_here(pathlib.Path(sys.argv[1], "b"), *settings)
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], cwd=Path(__file__).parent, check=True)


def test_a_diverged_run_stops_with_no_results(tmp_path):
    with pytest.raises(ginc.GincError, match="training diverged"):
        run_here(
            tmp_path, "train.learning_rate=1e30", "model.style=gpt2", "train.context_length=40"
        )
    assert not (tmp_path / "model.safetensors").exists() and not (tmp_path / "evaluations").exists()


@pytest.mark.parametrize("kind", ["transformer", "lstm"])
def test_shards_on_threads_match_the_whole_batch(kind, tmp_path, monkeypatch):
    settings = {"model.kind": kind, "train.optimizer": "adamw", "train.gradient_clip": 0.5}
    whole = run_here(tmp_path / "whole", settings, evaluates=False)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 5)
    assert count_shards(torch.nn.Linear(1, 1), whole.config()) == 4
    first, again = (run_here(tmp_path / name, settings, evaluates=False) for name in "ab")
    assert first.weights.read_bytes() == again.weights.read_bytes() != whole.weights.read_bytes()
    torch.testing.assert_close(
        load_file(first.weights), load_file(whole.weights), atol=1e-4, rtol=0
    )


def test_two_processes_match_one_at_the_same_global_batch(tmp_path):
    settings = {"train.steps": 12, "train.optimizer": "adamw", "train.plateau_steps": 1}
    settings |= {"train.learning_rate": 0.1, "model.kind": "lstm", "train.batch_size": 2}
    one = run_here(tmp_path / "one", settings)
    assert plateau_factor(log(one, "loss")[1:-2].tolist(), 0) < 1  # the ranks must agree on a cut
    ginc.train(TINY, settings, "launch.devices=2", out=tmp_path / "two")
    alone, shared = (read_results(tmp_path / name / "log.csv") for name in ("one", "two"))
    np.testing.assert_allclose(shared["value"], alone["value"], atol=1e-4)
    torch.testing.assert_close(
        load_file(tmp_path / "two" / one.weights.name), load_file(one.weights), atol=1e-3, rtol=0
    )


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_compiled_blocks_match_eager_ones(device, tmp_path, monkeypatch):
    monkeypatch.setattr(engine, "_LAUNCH_BOUND_BELOW", 0)  # as for a large model
    torch.compiler.reset()
    compiled_before = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    compiled, eager = (
        run_here(tmp_path / flag, f"train.compile={flag}", f"launch.accelerator={device}")
        for flag in ("true", "false")
    )
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == compiled_before + 1
    np.testing.assert_allclose(log(compiled, "train_loss"), log(eager, "train_loss"), atol=1e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    "model",
    [
        "model.kind=lstm",
        "model.style=gpt2",
        "train.compile=false",
        "train.compile=true",
        "train.targets=exact",
    ],
)
def test_the_gpu_agrees_with_the_cpu(model, precision, tmp_path):
    settings = [model, "train.steps=20", "train.context_length=40"]
    cpu = run_here(tmp_path / "cpu", settings, "train.compile=false")
    gpu = run_here(
        tmp_path / "gpu", settings, {"launch.accelerator": "cuda", "train.precision": precision}
    )
    np.testing.assert_allclose(log(gpu, "train_loss"), log(cpu, "train_loss"), atol=0.05)
    tokens = ginc.sample_documents(gpu.world(), 4, 40).tokens
    here, there = (ginc.load_model(gpu.folder, device)(tokens) for device in ("cpu", "cuda"))
    np.testing.assert_allclose(there, here, atol=1e-4)

import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from in_process import TINY, InProcessPool, run_here

import ginc
from ginc import files
from ginc.config.schema import LaunchConfig
from ginc.experiment import local
from ginc.experiment.folders import Run, open_runs
from ginc.experiment.job import Job

GINC = str(Path(sys.executable).with_name("ginc"))


def command(*arguments):
    return subprocess.run([GINC, *map(str, arguments)], capture_output=True, text=True)


def test_a_run_leaves_its_whole_record(smoke):
    results = pd.read_csv(smoke / "results.csv")
    keys = ["run", "predictor", "step", "condition", "example_length", "n_examples", "metric"]
    assert list(results)[:10] == [*keys, "value", "ci_low", "ci_high"]
    assert not results.duplicated(keys).any() and results["value"].notna().all()
    assert set(results["predictor"]) == {
        "transformer",
        "lstm",
        "bayes",
        "prompt_bayes",
        "true_concept",
    }
    assert set(results.query("predictor == 'lstm'")["targets"]) == {"sampled"}
    assert (
        len(list((smoke / "figures").glob("*.png")))
        == len(list((smoke / "figures").glob("*.pdf")))
        == 5
    )
    page = (smoke / "report.html").read_text()
    assert page.count("data:image/png") == 5 and "://" not in page
    assert yaml.safe_load((smoke / "lstm" / "config.yaml").read_text())["model"]["width"] == 32


def test_a_loaded_model_gives_the_numbers_of_its_run(smoke):
    model, world = ginc.load_model(smoke / "transformer", "cpu"), ginc.load_world(smoke)
    prompts = ginc.sample_prompts(world, 50, 8, 5)
    stored = pd.read_csv(smoke / "results.csv").query(
        "predictor == 'transformer' and step == 40 and condition == 'gold' and example_length == 5"
    )
    for predictor in (model, lambda tokens: model(torch.as_tensor(tokens))):
        table = ginc.evaluate(predictor, prompts, n_examples=[0, 2, 8])
        np.testing.assert_allclose(table["value"], stored["value"], atol=1e-5)
    assert set(ginc.evaluate(model, prompts)["run"]) == {str(smoke / "transformer")}
    with pytest.raises(ginc.GincError, match="holds 2 runs; name one"):
        ginc.load_model(smoke)


def test_finished_runs_are_skipped_and_other_settings_refused(smoke, tmp_path, monkeypatch):
    folder = shutil.copytree(smoke, tmp_path / "moved")
    monkeypatch.setattr(InProcessPool, "start", None)
    ginc.run("smoke", "launch.workers=1", out=folder)
    assert (folder / "results.csv").read_bytes() == (smoke / "results.csv").read_bytes()
    with pytest.raises(ginc.GincError, match=r"train\.steps is 40 there and 50 here"):
        ginc.run("smoke", "train.steps=50", out=folder)
    with files.locked(folder):
        refused = command("run", "smoke", "--out", folder)
    assert refused.returncode == 1 and "another ginc command is writing" in refused.stderr


def test_eval_scores_other_prompts_and_keeps_the_earlier_scores(smoke, tmp_path):
    folder = shutil.copytree(smoke / "lstm", tmp_path / "lstm")
    done = command("eval", folder, "prompts.example_lengths=4", "prompts.n_examples=1,3")
    assert done.returncode == 0 and "Accuracy (%)" in done.stdout
    exact = pd.read_csv(folder / "results.csv").query("predictor == 'prompt_bayes'")
    assert set(exact["example_length"]) == {4} and set(exact["n_examples"]) == {1, 3}
    assert sorted(path.name for path in (folder / "evaluations").iterdir()) == ["1", "2"]
    with pytest.raises(ginc.GincError, match=r"world\.seed cannot change here"):
        ginc.eval(folder, "world.seed=1")
    (folder / "model.safetensors").write_bytes(b"damaged")
    with pytest.raises(ginc.GincError, match=r"cannot read .*model\.safetensors"):
        ginc.load_model(folder)


def test_a_failed_run_is_reported_and_the_rest_go_on(tmp_path):
    config = tmp_path / "grid.yaml"
    variants = {"bad": {"train.learning_rate": 1e38}, "good": {}}
    config.write_text(yaml.safe_dump(TINY | {"grid": {"rate": variants}}))
    done = command("run", config, "model.kind=lstm", "--out", tmp_path / "out")
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "1 of 2 runs failed. bad: training diverged" in done.stderr
    assert set(pd.read_csv(tmp_path / "out" / "results.csv")["run"]) == {"good"}
    assert "left out: bad" in (tmp_path / "out" / "report.html").read_text()


def test_a_killed_or_terminated_command_resumes_to_the_same_bits(tmp_path):
    settings = ["train.steps=100", "launch.checkpoint_seconds=0", "launch.threads=1"]
    (tmp_path / "tiny.yaml").write_text(yaml.safe_dump(TINY))
    arguments = ["train", tmp_path / "tiny.yaml", *settings, "--out", tmp_path / "out"]
    checkpoint = tmp_path / "out" / "checkpoint.safetensors"

    def written():
        return checkpoint.stat().st_mtime_ns if checkpoint.exists() else None

    for number in (signal.SIGKILL, signal.SIGTERM):
        time.sleep(0.2)
        before, process = written(), subprocess.Popen([GINC, *arguments])
        while written() == before and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(number)
        assert process.wait() != 0
    assert not (tmp_path / "out" / "model.safetensors").exists()
    assert command(*arguments).returncode == 0
    unbroken = run_here(tmp_path / "unbroken", settings[0], evaluates=False)
    for name in ("model.safetensors", "log.csv"):
        assert (tmp_path / "out" / name).read_bytes() == (unbroken.folder / name).read_bytes()


def test_generate_prints_a_sample_and_mistakes_print_one_line(tmp_path):
    done = command("generate", "smoke", "--out", tmp_path)
    dataset = ginc.load_dataset(tmp_path)
    assert dataset.world.decode(dataset.train.tokens[0, :20]) in done.stdout
    failed = command("generate", "smoke", "world.sead=1", "--out", tmp_path)
    assert failed.returncode == 1
    assert failed.stderr == "ginc: unknown key world.sead; the nearest is world.seed\n"


def test_generation_and_inference_load_no_heavy_library(tmp_path):
    script = """
import sys, ginc, ginc.cli
assert "numpy" not in sys.modules
dataset = ginc.generate("smoke", out=sys.argv[1])
ginc.infer(ginc.load_world("paper"), dataset.train.tokens)
ginc.evaluate("bayes", dataset.prompts["gold", 3])
print(sorted({"torch", "lightning", "wandb"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True) == "[]\n"


@pytest.mark.parametrize(
    ("launch", "n_gpus", "n_runs", "expected"),
    [
        ({}, 0, 1, [(None, "8")]),
        ({}, 0, 2, [(None, "4")] * 2),
        ({}, 0, 20, [(None, "1")] * 8),
        ({"threads": 4}, 0, 20, [(None, "4")] * 2),
        ({"workers": 1}, 0, 20, [(None, "8")]),
        ({}, 2, 20, [("5", "4"), ("6", "4")]),
        ({"workers": 4}, 2, 20, [("5", "2"), ("6", "2")] * 2),
        ({"devices": 2}, 4, 20, [("5,6", "2")] * 2 + [("7,8", "2")] * 2),
    ],
)
def test_cores_and_gpus_are_shared_out(
    launch, n_gpus, n_runs, expected, smoke, tmp_path, monkeypatch
):
    monkeypatch.setattr(local, "available_cores", lambda: 8)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: n_gpus)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if n_gpus:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,6,7,8")
    pool = local.LocalPool(LaunchConfig(**launch), n_runs)
    with mock.patch.object(subprocess, "Popen") as start:
        for _ in range(pool.capacity):
            pool.start(Job(Run("a", tmp_path), open_runs(smoke)[0].config(), True))
    given = [call.kwargs["env"] for call in start.call_args_list]
    assert [
        (each.get("CUDA_VISIBLE_DEVICES"), each["OMP_NUM_THREADS"]) for each in given
    ] == expected


def wandb_records(path):
    """An offline run's file is a LevelDB log: fragments with 7-byte headers, in 32 KiB blocks."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, at, pending = path.read_bytes(), 7, b""
    while at + 7 <= len(content):
        size, kind = int.from_bytes(content[at + 4 : at + 6], "little"), content[at + 6]
        pending += content[at + 7 : at + 7 + size]
        at += 7 + size
        at += -at % 32768 if -at % 32768 < 7 else 0
        if kind in (1, 4):  # whole, or last
            yield Record.FromString(pending)
            pending = b""


def test_wandb_mirrors_config_curves_table_and_figures(tmp_path, real_workers):
    results = ginc.run(
        TINY, "wandb.mode=offline", "wandb.project=lab", "wandb.entity=team", out=tmp_path
    )
    (path,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    records = list(wandb_records(path))
    (run,) = (record.run for record in records if record.HasField("run"))
    assert (run.project, run.entity) == ("lab", "team")
    assert {item.key: json.loads(item.value_json) for item in run.config.update}["train"][
        "steps"
    ] == 6
    history = pd.DataFrame(
        {
            item.key or ".".join(item.nested_key): json.loads(item.value_json)
            for item in record.history.item
        }
        for record in records
        if record.HasField("history")
    )
    for metric in ("loss", "train_loss"):
        logged = results[(results["metric"] == metric) & (results["predictor"] == "transformer")]
        assert (
            history[["step", metric]].dropna().to_numpy().tolist()
            == logged[["step", "value"]].to_numpy().tolist()
        )
    assert {"bayes_loss", "accuracy/length_3_examples_8"} <= set(history)
    (table,) = path.parent.glob("files/media/table/*.json")
    assert len(json.loads(table.read_text())["data"]) == len(results)
    assert len(list(path.parent.glob("files/media/images/figures/*.png"))) == 5

"""Full disks, damaged files, edge sizes and odd names: a right result, or a clear error."""

import resource
import shutil
import time

import numpy as np
import pytest
import torch
from in_process import TINY, run_here

import ginc
from ginc import progress
from ginc.experiment.gathering import gather


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return run_here(tmp_path_factory.mktemp("faults") / "run", "eval.n_progress_points=2").folder


def test_a_write_that_fails_names_its_file_and_keeps_the_last_checkpoint(tmp_path, monkeypatch):
    from ginc.training.recorder import Recorder

    save, limits = Recorder._save, resource.getrlimit(resource.RLIMIT_FSIZE)

    def save_and_run_out(*arguments):
        save(*arguments)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))

    with (
        monkeypatch.context() as patch,
        pytest.raises(OSError, match=r"File too large: .*/checkpoint\.safetensors"),
    ):
        patch.setattr(Recorder, "_save", save_and_run_out)
        try:
            run_here(tmp_path / "broken", "launch.checkpoint_seconds=0")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.name for path in (tmp_path / "broken").glob("*safetensors")] == [
        "checkpoint.safetensors"
    ]
    resumed, unbroken = (run_here(tmp_path / name, evaluates=False) for name in ("broken", "whole"))
    assert resumed.weights.read_bytes() == unbroken.weights.read_bytes()


def cut_at_a_line(content):
    return content[: content.index(b"\n", len(content) // 2) + 1]


def overwritten(content):
    return content[:-12] + b"\xff" * 8 + content[-4:]


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("config.yaml", cut_at_a_line),
        ("evaluations/1/config.yaml", cut_at_a_line),
        ("evaluations/1/results.csv", lambda content: content[:-30]),
        ("log.csv", lambda content: content[:-30]),
        ("world.json", overwritten),
        ("model.safetensors", overwritten),
        ("snapshots/1.safetensors", overwritten),
        ("checkpoint.safetensors", overwritten),
        ("corpus/train/tokens.npy", overwritten),
        ("corpus/validation/tokens.npy", lambda content: content[:-1]),
    ],
)
def test_a_damaged_file_is_named(finished, tmp_path, name, damage):
    folder = shutil.copytree(finished, tmp_path / "run")
    (folder / name).write_bytes(damage((folder / name).read_bytes()))
    with pytest.raises(ginc.GincError, match=f"^cannot read {folder / name}: (?!cannot)"):
        list(ginc.load_model(folder).history())
        gather([folder])
        (folder / "model.safetensors").unlink()
        run_here(folder, "eval.n_progress_points=2")


@pytest.mark.parametrize(
    "settings",
    [
        "corpus.n_documents=0 corpus.fresh=true corpus.n_validation_documents=0",
        "world.n_concepts=1 world.n_entities=1 world.n_properties=2 world.vocab_size=2",
        "world.prior=0,1,1,1,1 corpus.prior=1,0,1,1,1",
        "world.vocab_size=50000 prompts.n_prompts=2 corpus.validation_length=3",
        "world.transition_temperature=0 world.start_temperature=0 world.transition_floor=0",
        "train.context_length=1 train.batch_size=1 train.steps=1",
        "prompts.n_prompts=1 prompts.n_examples=0",
    ],
)
def test_edge_sizes_give_whole_results(settings, tmp_path):
    results = gather([run_here(tmp_path, settings.split()).folder])[0][0].results
    assert results["value"].notna().all()
    assert set(results.query("predictor == 'true_concept' and metric == 'accuracy'")["value"]) == {
        1
    }


def test_tokens_may_be_of_any_integer_type_and_of_no_other(finished):
    model = ginc.load_model(finished, "cpu")
    tokens = ginc.sample_documents(model.world, 2, 5).tokens
    forms = [tokens.tolist(), np.asfortranarray(tokens), torch.tensor(tokens.astype(np.int16))]
    forms += [tokens.astype(each) for each in ("i1", "u8", ">i4")]
    for read in (lambda each: ginc.infer(model.world, each).next_token, model):
        assert all(np.array_equal(read(form), read(tokens)) for form in forms)
        for bad, message in [
            ([[0, 50]], "from 0 to 49"),
            ([[-1]], "from 0 to 49"),
            ([[1.0]], "should be integers"),
            ([[True]], "should be integers"),
            (torch.ones(1, 1, dtype=torch.bfloat16, requires_grad=True), "should be integers"),
        ]:
            with pytest.raises(ginc.GincError, match=message):
                read(bad)
    np.testing.assert_array_equal(model(tokens[0]), model(tokens[:1]))
    with pytest.raises(ginc.GincError, match="equal lengths"):
        model([[1, 2], [3]])


def test_a_name_stays_text(finished, tmp_path):
    folders = [shutil.copytree(finished, tmp_path / name) for name in ("=1+1", "<i>$x^$")]
    results = ginc.report(*folders, out=tmp_path / "report", against="runs")
    assert set(results["run"]) == {"./=1+1/transformer", "./<i>$x^$/transformer"}
    page = (tmp_path / "report" / "report.html").read_text()
    assert "&lt;i&gt;$x^$" in page and "<i>" not in page


def test_an_output_below_a_file_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match=r"Not a directory.*file/out"):
        ginc.generate(TINY, out=tmp_path / "file" / "out")


def test_long_work_speaks_ever_more_rarely_and_short_work_not_at_all(monkeypatch, capsys):
    with progress.working("short"):
        pass
    monkeypatch.setattr(progress, "FIRST_GAP_SECONDS", 0.01)
    with progress.working("long") as note:
        note("half")
        time.sleep(0.5)
    lines = capsys.readouterr().err.splitlines()
    assert 1 <= len(lines) < 10 and lines[-1].startswith("long: half (")

import errno
import json
import os
import re
import shutil
from unittest import mock

import numpy as np
import pytest
from in_process import TINY

import ginc
from ginc import files
from ginc.data import dataset as dataset_module
from ginc.data.world_file import write_world


def test_a_dataset_holds_what_the_samplers_give(tmp_path, monkeypatch):
    monkeypatch.setattr(dataset_module, "_TOKENS_AT_ONCE", 4000)  # several pieces
    dataset = ginc.generate("smoke", "corpus.hidden_states=true", out=tmp_path)
    world = ginc.load_world("smoke")
    assert (dataset.world.concepts.start == world.concepts.start).all()
    for stored, drawn in (
        (dataset.train, ginc.sample_documents(world, 50, 512, hidden_states=True)),
        (
            dataset.validation,
            ginc.sample_documents(world, 10, 129, split="validation", hidden_states=True),
        ),
        (
            dataset.prompts["unseen", 5],
            ginc.sample_prompts(world, 50, 8, 5, condition="unseen", hidden_states=True),
        ),
    ):
        assert stored.tokens.dtype == np.uint8
        for name, array in vars(drawn).items():
            assert name == "world" or np.array_equal(getattr(stored, name), array)
    gold = dataset.prompts["gold", 3]
    assert (gold.states[:, :, 0] % 10 == gold.start_properties[:, None]).all()
    assert (world.memory.ravel()[gold.states[:, 1]] == gold.tokens[:, 4:7]).all()


def test_an_unfinished_or_damaged_dataset_is_named_and_generation_resumes(tmp_path):
    tokens = ginc.generate(TINY, out=tmp_path).validation.tokens.copy()
    shutil.rmtree(tmp_path / "validation")
    with pytest.raises(ginc.GincError, match="validation is missing"):
        ginc.load_dataset(tmp_path)
    assert (ginc.generate(TINY, out=tmp_path).validation.tokens == tokens).all()
    path = tmp_path / "train" / "tokens.npy"
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(ginc.GincError, match=r"cannot read .*tokens\.npy"):
        ginc.load_dataset(tmp_path)


def test_nothing_is_overwritten(tmp_path):
    ginc.generate(TINY, out=tmp_path / "data")
    with pytest.raises(ginc.GincError, match=r"corpus\.seed is 0 there and 3 here"):
        ginc.generate(TINY, "corpus.seed=3", out=tmp_path / "data")
    with pytest.raises(ginc.GincError, match="holds a dataset, not a run"):
        ginc.run(TINY, out=tmp_path / "data")
    with pytest.raises(ginc.GincError, match="files that ginc did not make"):
        ginc.generate(TINY, out=tmp_path)


def test_a_corpus_larger_than_the_disk_is_refused_and_leaves_the_folder_free(tmp_path):
    with pytest.raises(ginc.GincError, match=r"corpus\.fresh=true"):
        ginc.generate(TINY, "corpus.n_documents=1e12", out=tmp_path)
    assert len(ginc.generate(TINY, out=tmp_path).train) == 50


def test_a_folder_does_not_silently_stand_in_for_the_config_of_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ginc.generate(TINY, "world.vocab_size=9", out="paper")
    with pytest.raises(ginc.GincError, match="a folder of another world"):
        ginc.load_world("paper")
    assert ginc.load_world("./paper").vocab_size == 9


def test_a_failed_write_keeps_the_old_file(tmp_path):
    files.write_text(tmp_path / "a", "old")
    with pytest.raises(OSError, match="full"), files.atomic(tmp_path / "a") as scratch:
        scratch.write_text("half")
        raise OSError("full")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_files_are_flushed_while_open_for_writing_as_windows_demands(tmp_path, monkeypatch):
    flushed = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: flushed.append(os.write(descriptor, b"")))
    files.write_text(tmp_path / "a", "whole")
    assert flushed and (tmp_path / "a").read_text() == "whole"


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_without_flock_a_live_writer_holds_a_folder_and_a_dead_one_does_not(
    code, tmp_path, monkeypatch
):
    monkeypatch.setattr("fcntl.flock", mock.Mock(side_effect=OSError(code, os.strerror(code))))
    monkeypatch.setattr(files, "_LEASE_SECONDS", 0.3)
    monkeypatch.setattr(files, "_LOCK_WAIT_SECONDS", 0.15)
    (tmp_path / ".lock").touch()  # as a folder has that was copied from another file system
    marker = tmp_path / ".lock.lease"
    with files.locked(tmp_path):
        record = marker.read_text()
        if code == errno.ENOSYS:  # once is enough, since it waits out the lease
            with pytest.raises(ginc.GincError, match="another ginc"), files.locked(tmp_path):
                pass
    # What a job leaves that is killed on another node, where its process cannot be looked up.
    marker.write_text(re.sub("host=.*", "host=another-node", record))
    monkeypatch.setattr(files, "_LOCK_WAIT_SECONDS", 5)
    with files.locked(tmp_path):
        assert "another-node" not in marker.read_text()


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (
            ("concepts", 2, "property_transitions", 3),
            [0.2] * 10,
            "row 3 of concept 2's .* sums to 2",
        ),
        (("concepts", 1, "start"), [[1.0]], "concept 1's start should have shape"),
        (("entity_transitions", 0, 0), -1, "numbers of 0 or more"),
        (("memory", 0, 1), 50, "memory should be from 0 to 49"),
        (("memory", 0, 0), 1, "token 0 in the first"),
        (("vocabulary", 1), "/", "distinct strings"),
        (("prior",), [1, 1], "2 weights for 5 concepts"),
        (("priors",), [1], "has no key priors"),
        (("version",), 2, "format version is 2"),
    ],
)
def test_a_bad_world_file_names_its_fault(paper, tmp_path, path, value, message):
    write_world(paper, tmp_path / "world.json")
    content = inner = json.loads((tmp_path / "world.json").read_text())
    for part in path[:-1]:
        inner = inner[part]
    inner[path[-1]] = value
    (tmp_path / "world.json").write_text(json.dumps(content), encoding="utf-8-sig")
    with pytest.raises(ginc.GincError, match=message):
        ginc.load_world(tmp_path / "world.json")

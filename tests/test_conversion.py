"""`ginc import` and `ginc export`."""

import json
import pickle
import shutil
from dataclasses import replace

import numpy as np
import oracles
import pytest
from hmmlearn.hmm import CategoricalHMM
from in_process import READ_OUT, TINY, run_here

import ginc
from ginc.config.loading import load_runs
from ginc.data.world_file import write_world
from ginc.evaluation.results import read_results
from ginc.experiment import preflight

DATA = {"prompts.conditions": "gold,unseen,reference-ood", "prompts.example_lengths": "3,10"}
DATA |= {"world.transition_floor": 0, "corpus.hidden_states": True}


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def as_released(dataset, folder, protocol=4):
    """An export, with its world in pickles like the reference's in place of ginc's own files."""
    ginc.export_dataset(dataset.folder, out=folder)
    world = dataset.world
    contents = {"fixed_params": world.memory.astype(float)}
    for prefix, concepts in (("id", world.concepts), ("ood", world.unseen_concepts)):
        chains = concepts.property_transitions
        entity_chains = world.with_concepts(concepts).entity_chains
        contents[f"{prefix}_params"] = list(zip(chains, entity_chains, strict=True))
        contents[f"{prefix}_hmms"] = [CategoricalHMM(100) for _ in chains]
        for hmm, start in zip(contents[f"{prefix}_hmms"], concepts.start, strict=True):
            hmm.startprob_ = start.ravel()
    for name, content in contents.items():
        (folder / f"{name}.pkl").write_bytes(pickle.dumps(content, protocol))
    for name in ("ginc.json", "world.json"):
        (folder / name).unlink()
    return folder


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return ginc.generate(TINY, DATA, out=tmp_path_factory.mktemp("data"))


@pytest.fixture
def source(dataset, tmp_path):
    return as_released(dataset, tmp_path / "source é")


def assert_same(found, dataset):
    assert found.world.fingerprint(whole=True) == dataset.world.fingerprint(whole=True)
    for split in ("train", "validation"):
        for name, array in vars(getattr(dataset, split)).items():
            np.testing.assert_array_equal(getattr(getattr(found, split), name), array)
    assert found.imported_prompts.keys() == dataset.prompts_by_count().keys()
    for key, prompts in dataset.prompts_by_count().items():
        for name in ("tokens", "labels", "concepts", "start_properties"):
            assert (getattr(found.imported_prompts[key], name) == getattr(prompts, name)).all()


def test_tokens_and_labels_survive_a_round_trip(dataset, tmp_path):
    ginc.export_dataset(dataset.folder, out=tmp_path / "export")
    assert_same(ginc.import_dataset(tmp_path / "export", out=tmp_path / "back"), dataset)


@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_a_world_is_read_from_pickles(dataset, protocol, tmp_path):
    source = as_released(dataset, tmp_path / "source", protocol)
    assert_same(ginc.import_dataset(source, out=tmp_path / "data"), dataset)


def test_hugging_face_loads_an_export(dataset, source, tmp_path):
    import datasets
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(source / "tokenizer.json"))

    def ids(name, column):
        table = datasets.Dataset.from_json(str(source / name), cache_dir=str(tmp_path / "cache"))
        return [[each - 1 for each in tokenizer.encode(text).ids] for text in table[column]]

    assert ids("train.json", "text") == dataset.train.tokens.tolist()
    prompts, name = dataset.prompts["gold", 10], "id_prompts_randomsample_10.json"
    assert ids(name, "text")[-20:] == prompts.tokens.tolist()
    assert ids(name, "label")[-20:] == prompts.labels[:, -1:].tolist()


def test_the_papers_own_dataset_is_imported_and_exported(paper, reference, tmp_path):
    source = reference / "dataset-vocab50"
    found = ginc.import_dataset(source, out=tmp_path / "data")
    assert found.world.fingerprint() == paper.fingerprint() and len(found.imported_prompts) == 32
    log_likelihood = ginc.infer(found.world, found.validation.tokens, positions=[]).log_likelihood
    assert log_likelihood.sum() == pytest.approx(-135416.053059, abs=1e-6)
    for prompts in found.imported_prompts.values():
        assert (
            ginc.evaluate("true_concept", prompts).query("metric == 'accuracy'").value == 1
        ).all()
    ginc.export_dataset(found.folder, out=tmp_path / "export")
    for path in {*source.glob("*.json")} - {source / "tokenizer.json"}:
        for ours, theirs in zip(lines(tmp_path / "export" / path.name), lines(path), strict=True):
            assert all(ours[key] == theirs[key] for key in ours.keys() - {"slot_pattern"})
    assert lines(tmp_path / "export" / "tokenizer.json") == lines(source / "tokenizer.json")


def test_a_run_scores_the_imported_prompts(dataset, source, tmp_path):
    path = source / "id_prompts_randomsample_3.json"
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-13]))
    found = ginc.import_dataset(source, out=tmp_path / "data")
    run = run_here(tmp_path / "run", {"corpus.dataset": found.folder}, READ_OUT)
    rows = read_results(run.latest_evaluation() / "results.csv").query("n_examples == 8")
    prompts = dataset.prompts["gold", 3].cut(7, 8)
    expected = ginc.evaluate([ginc.load_model(run.folder), "bayes"], prompts, n_examples=[8])
    both = expected.merge(rows, on=["predictor", "metric", "n"])
    assert len(both) == len(expected) and np.allclose(both["value_x"], both["value_y"])
    for change, message in {
        "prompts.example_lengths=4": "no gold prompts of example length 4",
        "prompts.seed=1": "cannot change imported prompts",
    }.items():
        with pytest.raises(ginc.GincError, match=message):
            ginc.eval(run.folder, change)


def test_a_silent_config_takes_the_counts_that_all_lengths_have(source, tmp_path):
    path = source / "id_prompts_randomsample_10.json"
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-20]))
    folder = ginc.import_dataset(source, out=tmp_path / "data").folder
    for given, counts in (({}, [0, 2]), ({"prompts.example_lengths": 3}, [0, 2, 8])):
        config = load_runs("paper", {"corpus.dataset": folder}, given)[""]
        preflight.adopt_dataset(config)
        preflight.check_training(config, ginc.load_world(folder))
        assert config.prompts.n_examples == counts and len(config.prompts.conditions) == 3


@pytest.mark.parametrize(("key", "value"), [("corpus.prior", [1, 0, 0, 0, 0]), ("corpus.noise", 1)])
def test_an_ablated_corpus_is_recognised(key, value, tmp_path):
    dataset = ginc.generate(TINY, DATA, {key: value}, out=tmp_path / "made")
    found = ginc.import_dataset(as_released(dataset, tmp_path / "source"), out=tmp_path / "data")
    for name in ("corpus.prior", "corpus.noise"):
        assert found.settings[name] == dataset.settings[name]


@pytest.mark.parametrize("floor", [0.5, 1])
@pytest.mark.parametrize("noise", [0, 1])
def test_random_tokens_are_recognised_where_concepts_are_nearly_alike(floor, noise, tmp_path):
    """Every text is possible here, and none tells the concepts apart."""
    alike = {"world.vocab_size": 10, "world.transition_floor": floor, "corpus.noise": noise}
    dataset = ginc.generate(TINY, alike, {"corpus.document_length": 500}, out=tmp_path / "made")
    imported = ginc.import_dataset(as_released(dataset, tmp_path / "source"), out=tmp_path / "data")
    assert imported.settings["corpus.noise"] == noise


@pytest.mark.parametrize("floor", [0, 0.9])
@pytest.mark.parametrize("condition", ["unseen", "reference-ood"])
def test_the_condition_of_an_ood_file_is_told_from_its_prompts(condition, floor, tmp_path):
    settings = {"prompts.conditions": condition, "world.transition_floor": floor}
    dataset = ginc.generate(TINY, DATA, settings, out=tmp_path / "made")
    source = as_released(dataset, tmp_path / "source")
    for path in source.glob("unseen_*.json"):
        path.write_text(path.read_text().replace("UNSEEN_sample", "OOD_sample"))
        path.rename(source / path.name.replace("unseen", "ood"))
    assert_same(ginc.import_dataset(source, out=tmp_path / "data"), dataset)


def test_two_files_of_the_same_prompts_are_refused(source, tmp_path):
    shutil.copy(*(source / f"{name}_prompts_randomsample_3.json" for name in ("unseen", "ood")))
    with pytest.raises(ginc.GincError, match="both hold unseen prompts"):
        ginc.import_dataset(source, out=tmp_path / "data")


def test_a_dataset_with_an_entity_chain_for_each_concept_is_imported_and_run(tmp_path):
    world, random = oracles.tiny_world(2, n_unseen_concepts=2), np.random.default_rng(0)
    seen, unseen = (
        replace(concepts, entity_transitions=random.dirichlet([1, 1], (2, 2)))
        for concepts in (world.concepts, world.unseen_concepts)
    )
    world = replace(
        world, entity_transitions=seen.entity_transitions[0], concepts=seen, unseen_concepts=unseen
    )
    write_world(world, tmp_path / "world.json")
    settings = {"world.file": tmp_path / "world.json", "prompts.example_lengths": 3}
    dataset = ginc.generate(TINY, DATA, settings, out=tmp_path / "made")
    imported = ginc.import_dataset(as_released(dataset, tmp_path / "source"), out=tmp_path / "data")
    assert_same(imported, dataset)
    run = run_here(tmp_path / "run", {"corpus.dataset": imported.folder}, "train.targets=exact")
    assert run.world().fingerprint(whole=True) == world.fingerprint(whole=True)
    assert "bayes" in set(read_results(run.latest_evaluation() / "results.csv")["predictor"])


def test_whole_numbers_may_be_written_as_floats(dataset, source, tmp_path):
    for path in {*source.glob("*.json")} - {source / "tokenizer.json"}:
        rows = (json.loads(line, parse_int=float) for line in path.read_text().splitlines())
        path.write_text("\n".join(map(json.dumps, rows)))
    assert_same(ginc.import_dataset(source, out=tmp_path / "data"), dataset)


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize("name", ["fixed_params", "id_params", "ood_hmms"])
def test_a_pickle_runs_no_code(source, name, tmp_path):
    marker = tmp_path / "touched"
    for content in (Touches(marker), np.array([Touches(marker)]), np.array([None]), "text"):
        (source / f"{name}.pkl").write_bytes(pickle.dumps(content))
        with pytest.raises(ginc.GincError, match=f"cannot read .*{name}"):
            ginc.import_dataset(source, out=tmp_path / "data")
    assert not marker.exists() and not (tmp_path / "data").exists()


def test_files_as_an_editor_saves_them_give_the_same_dataset(dataset, source, tmp_path):
    for path in source.glob("*.json"):
        path.write_bytes(path.read_text().replace("\n", "\r\n\r\n").encode("utf-8-sig"))
    assert_same(ginc.import_dataset(source, out=tmp_path / "data"), dataset)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("val", lambda row: {"text": row["text"] + " zz"}, "line 2 has the unknown token 'zz'"),
        ("val", lambda row: {"text": row["text"] + " a"}, "documents need one length"),
        ("val", lambda row: {"hmm_idx": 5}, "hmm_idx should be from 0 to 4"),
        ("val", lambda row: {"hmm_idx": 1.5}, "hmm_idx should be from 0 to 4, not 1.5"),
        ("val", lambda row: {"hmm_idx": True}, "hmm_idx should be from 0 to 4, not True"),
        ("train", lambda row: {"hmm_idx": (row["hmm_idx"] + 1) % 5}, "document 2 .* is impossible"),
        ("id_prompts_randomsample_3", lambda row: {"label": "b"}, "label on line 2"),
        ("id_prompts_randomsample_3", lambda row: {"n_examples": 1}, "is not 1 examples"),
    ],
)
def test_a_fault_is_named(source, name, change, message, tmp_path):
    rows = lines(path := source / f"{name}.json")
    rows[1] |= change(rows[1])
    path.write_text("\n".join(map(json.dumps, rows)))
    with pytest.raises(ginc.GincError, match=message):
        ginc.import_dataset(source, out=tmp_path / "data")


def test_nothing_is_overwritten(dataset, source, smoke, tmp_path):
    ginc.import_dataset(source, out=tmp_path / "data")
    ginc.import_dataset(source, out=tmp_path / "data")  # the same again is no conflict
    shutil.copy(source / "val.json", source / "train.json")
    for attempt, message in (
        (lambda: ginc.import_dataset(source, out=tmp_path / "data"), "holds another dataset"),
        (lambda: ginc.import_dataset(source, out=dataset.folder), "holds another dataset"),
        (lambda: ginc.generate(TINY, out=tmp_path / "data"), "holds an imported dataset"),
        (lambda: ginc.export_dataset(dataset.folder, out=source), "ginc did not make"),
        (lambda: ginc.export_dataset(smoke / "lstm", out=tmp_path / "new"), "ginc generate"),
        (lambda: ginc.import_dataset(tmp_path, out=tmp_path / "new"), "no fixed_params.pkl"),
    ):
        with pytest.raises(ginc.GincError, match=message):
            attempt()

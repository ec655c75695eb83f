"""Each key changes what it should, and nothing else."""

import json

import numpy as np
import pytest
from in_process import TINY, run_here

import ginc
from ginc.config.parsing import KEYS
from ginc.evaluation.results import read_results

TRAINED = {"weights", "log", "model scores"}
PROMPTED = {"log", "model scores", "exact scores"}
ALL = {"world", "documents", "validation"} | TRAINED | PROMPTED

PAIRED = ("world.n_chains=4", "world.n_memories=2", "world.n_unseen_concepts=1")

# A key, another value, what that changes, and any setting that the key needs to matter.
CASES = [
    ("world.seed", 1, ALL),
    ("world.vocab_size", 20, ALL),
    ("world.n_entities", 4, ALL),
    ("world.n_properties", 4, ALL),
    ("world.n_concepts", 2, ALL),
    ("world.n_unseen_concepts", 2, {"world"}),
    ("world.n_permutations", 100, ALL),
    ("world.transition_temperature", 1, ALL),
    ("world.start_temperature", 0.1, ALL, "corpus.document_length=17"),
    ("world.entity_persistence", 0.2, ALL),
    ("world.transition_floor", 0.5, ALL),
    ("world.prior", "1,1,1,1,9", ALL),
    ("world.entity_zipf", 1, ALL),
    ("world.n_chains", 5, ALL, *PAIRED),
    ("world.n_memories", 3, ALL, *PAIRED),
    ("world.description_share", 0.5, ALL, "corpus.document_length=17"),
    ("corpus.concept_zipf", 2, ALL - {"world"}),
    ("corpus.fresh_concepts", True, ALL - {"world"}, "eval.n_pool_concepts=4"),
    ("corpus.switch_rate", 0.2, ALL - {"world"}),
    ("corpus.prompt_share", 0.5, TRAINED | PROMPTED),
    ("corpus.prompt_format", "channel", TRAINED | PROMPTED, "corpus.prompt_share=0.5"),
    ("corpus.example_lengths", 4, TRAINED | PROMPTED, "corpus.prompt_share=0.5"),
    ("corpus.relabelled_share", 0.5, TRAINED | PROMPTED, "corpus.prompt_share=0.5"),
    ("corpus.packing", "concept", TRAINED | PROMPTED),
    ("corpus.pack_into", "batch", TRAINED | PROMPTED, "corpus.packing=concept"),
    ("corpus.packed_share", 0.5, TRAINED | PROMPTED, "corpus.packing=concept"),
    ("corpus.piece_length", 3, TRAINED | PROMPTED, "corpus.packing=concept"),
    ("model.objective", "masked", TRAINED),
    ("train.mask_share", 0.5, TRAINED, "model.objective=masked"),
    ("eval.n_pool_concepts", 3, PROMPTED, "corpus.fresh_concepts=true", "eval.n_pool_concepts=4"),
    ("corpus.seed", 1, {"documents", "validation"} | TRAINED),
    ("corpus.fresh", True, {"documents"} | TRAINED),
    ("corpus.n_documents", 7, {"documents"} | TRAINED),
    ("corpus.document_length", 99, {"documents"} | TRAINED),
    ("corpus.n_validation_documents", 0, {"validation", "log"}),
    ("corpus.validation_length", 9, {"validation", "log"}),
    ("corpus.prior", "1,0,0,0,0", ALL - {"world"}),
    ("corpus.noise", 0.3, ALL - {"world"}),
    ("corpus.hidden_states", True, {"states"}),
    ("prompts.seed", 1, PROMPTED),
    ("prompts.n_prompts", 9, PROMPTED),
    ("prompts.example_lengths", 4, PROMPTED),
    ("prompts.n_examples", "0,3", PROMPTED),
    ("prompts.conditions", "unseen", PROMPTED - {"log"}),
    ("model.kind", "lstm", TRAINED),
    ("model.n_layers", 1, TRAINED),
    ("model.width", 16, TRAINED),
    ("model.dropout", 0.3, TRAINED),
    ("model.style", "gpt2", TRAINED, "train.context_length=40"),
    ("model.n_heads", 4, TRAINED),
    ("model.mixing", False, TRAINED),
    ("model.attention_window", 3, TRAINED),
    ("train.seed", 1, TRAINED),
    ("train.steps", 5, TRAINED),
    ("train.batch_size", 2, TRAINED),
    ("train.context_length", 9, TRAINED),
    ("train.targets", "exact", TRAINED),
    ("train.optimizer", "adamw", TRAINED),
    ("train.learning_rate", 0.1, TRAINED),
    ("train.muon_learning_rate", 0.1, TRAINED),
    ("train.weight_decay", 0.5, TRAINED),
    ("train.warmup_steps", 3, TRAINED),
    ("train.decay_share", 0, TRAINED),
    ("train.plateau_steps", 1, TRAINED, "train.learning_rate=1"),
    ("train.plateau_patience", 9, TRAINED, "train.learning_rate=1", "train.plateau_steps=1"),
    ("train.carry_state", True, TRAINED, "model.kind=lstm"),
    ("train.gradient_clip", 0.01, TRAINED),
    ("train.precision", "bfloat16", TRAINED),
    ("eval.bayes_floor", 0.2, PROMPTED, "world.transition_floor=0"),
    (
        "eval.emission_noise",
        0.2,
        {"exact scores"},
        "world.transition_floor=0",
        "prompts.conditions=unseen",
    ),
    ("eval.prompt_bayes", False, {"exact scores"}),
    ("eval.n_read_out_prompts", 10, {"log", "model scores"}),
    ("eval.n_progress_points", 0, {"log"}),
    ("eval.n_progress_prompts", 5, {"log"}),
    ("eval.progress_n_examples", 1, {"log"}),
    ("report.against", "parameters", set()),
    ("report.studies", "ordering", set()),
    ("launch.checkpoint_seconds", 0, set()),
    ("launch.accelerator", "auto", set()),
]
TESTED_ELSEWHERE = (
    "world.file",
    "corpus.dataset",
    "prompts.imported",
    "train.compile",
    "study.",
    "launch.",
    "wandb.",
)


def outcome(run):
    corpus = ginc.load_dataset(run.folder / "corpus")
    scores = read_results(run.latest_evaluation() / "results.csv")
    is_model = scores["predictor"] == run.name
    return {
        "world": (run.folder / "world.json").read_bytes(),
        "documents": corpus.train.tokens.tobytes(),
        "validation": corpus.validation.tokens.tobytes(),
        "states": corpus.train.states is None,
        "weights": run.weights.read_bytes(),
        "log": (run.folder / "log.csv").read_bytes(),
        "model scores": scores["value"][is_model].tolist(),
        "exact scores": scores["value"][~is_model].tolist(),
    }


@pytest.fixture(scope="module")
def baselines():
    return {}


def test_every_key_has_a_case():
    untested = set(KEYS) - {case[0] for case in CASES}
    assert [key for key in untested if not key.startswith(TESTED_ELSEWHERE)] == []


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_a_key_changes_what_it_should(case, baselines, tmp_path, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    key, value, expected, *given = case
    given.append("eval.n_read_out_prompts=0")  # its fit would be most of these runs' time
    if str(given) not in baselines:
        baselines[str(given)] = outcome(run_here(tmp_path / "before", given))
    before, after = (
        baselines[str(given)],
        outcome(run_here(tmp_path / "after", given, {key: value})),
    )
    assert {name for name in before if before[name] != after[name]} == expected


def test_world_keys_mean_what_they_say(paper):
    def world(**settings):
        return ginc.load_world({"world": settings})

    assert world(n_entities=3, n_properties=4).memory.shape == (3, 4)
    assert world(vocab_size=700).vocabulary[26:29] == ("z", "ab", "ac")
    assert (world(entity_persistence=1).entity_transitions == np.eye(10)).all()
    assert set(world(transition_temperature=0).concepts.property_transitions.flat) == {0, 1}
    assert world(transition_floor=0.3).concepts.property_transitions.min() == pytest.approx(0.03)
    assert paper.has_zero_transitions and not world(n_permutations=200).has_zero_transitions
    more = world(n_concepts=9)
    assert (more.concepts.start[:5] == paper.concepts.start).all()
    assert (more.unseen_concepts.start == paper.unseen_concepts.start).all()


def test_a_stored_dataset_trains_the_same_model_and_brings_its_prior(tmp_path):
    skewed = "corpus.prior=5,1,1,1,1"
    ginc.generate(TINY, skewed, out=tmp_path / "data")
    direct = run_here(tmp_path / "direct", skewed)
    stored = run_here(tmp_path / "stored", {"corpus.dataset": tmp_path / "data"})
    for name in ("model.safetensors", "log.csv", "evaluations/1/results.csv"):
        assert (direct.folder / name).read_bytes() == (stored.folder / name).read_bytes()
    assert ginc.load_model(stored.folder).pretraining.prior[0] == pytest.approx(5 / 9)
    assert ginc.load_model(stored.folder).world.prior[0] == pytest.approx(1 / 5)  # prompts' own


def test_a_world_file_replaces_the_inherited_world(paper, tmp_path):
    path = ginc.generate(TINY, "world.transition_floor=0", out=tmp_path).folder / "world.json"
    assert json.loads(path.read_text())["kind"] == "ginc"
    found = ginc.load_world("quickstart", f"world.file={path}")
    assert found.fingerprint(whole=True) == paper.fingerprint(whole=True)
    on_axis = ginc.load_world("quickstart", {"grid.world.file": [path]})
    assert on_axis.fingerprint() == paper.fingerprint()
    assert not ginc.load_world(path, "world.transition_floor=0.1").has_zero_transitions

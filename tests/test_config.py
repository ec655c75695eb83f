import numpy as np
import pytest
from in_process import TINY

import ginc
from ginc import files
from ginc.config.loading import load_runs, named_configs
from ginc.config.parsing import WHOLE_NUMBER_KEYS
from ginc.experiment import commands, preflight


@pytest.mark.parametrize("name", named_configs())
def test_every_named_config_can_run(name):
    configs = load_runs(name).values()
    for config, world in zip(configs, preflight.worlds(configs), strict=True):
        preflight.check_training(config, world)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("world.vocab_sise=5", "unknown key world.vocab_sise; the nearest is world.vocab_size"),
        ("steps=5", "the nearest is train.steps"),
        ("model.batch_size=5", "the nearest is train.batch_size"),
        ("train.steps=many", "train.steps should be a valid integer, not 'many'"),
        ("train.steps=true", "train.steps should be a valid integer"),
        ("train.steps=1.5", "train.steps should be a valid integer"),
        ("train.steps=", "train.steps should be a valid integer, not None"),
        ("train.steps=0", "train.steps should be greater than or equal to 1"),
        ("train.steps", "expected KEY=VALUE"),
        ("train.learning_rate=nan", "train.learning_rate should be a finite number"),
        ("world.transition_floor=2", "world.transition_floor should be less than or equal to 1"),
        ("model.kind=lsmt", "model.kind should be .*; the nearest is lstm"),
        ("prompts.example_lengths=[1]", "prompts.example_lengths should be greater"),
        ("prompts.n_examples=[]", "prompts.n_examples should have at least 1 item"),
        ("prompts.n_examples=[1", "prompts.n_examples: cannot read the value"),
        ("world.prior=1,2", "world.prior has 2 weights for 5 concepts"),
        ("corpus.prior=0,0,0,0,0", "corpus.prior needs a weight above 0"),
        ("model.n_heads=5", r"model.width \(64\) must be a multiple"),
        ("model.style=gpt2", "the longest prompt has 713 tokens, and GPT-2 reads only"),
        ("corpus.document_length=100", "must be above train.context_length"),
        ("corpus.n_documents=0", "corpus.fresh=true"),
        ("world.n_unseen_concepts=0", "no unseen concepts"),
        ("world.n_concepts=100000 world.n_properties=100", "the limit is 50,000,000"),
        ("model.width=16384 model.n_layers=256", "lower model.width"),
        ("launch.devices=3", "train.batch_size .* must be a multiple"),
        ("launch.nodes=2", "needs launch.slurm"),
        ("grid.train.sead=0,1", "the nearest is train.seed"),
        ("grid.train.seed=0,0", "lists a value twice"),
        ("grid.launch.threads=1,2", "cannot vary the launch"),
    ],
)
def test_a_mistake_gets_one_line_before_any_work(override, message, tmp_path):
    with pytest.raises(ginc.GincError, match=message) as error:
        ginc.run("paper", override.split(), out=tmp_path / "run")
    assert "\n" not in str(error.value) and not (tmp_path / "run").exists()


def test_a_file_as_people_save_it_equals_a_clean_one(tmp_path):
    typed = (
        "# é\r\n\r\ntrain:\r\n  learning_rate: 1e-3\r\n  steps: 1e4\r\n  seed: 010\r\nmodel:\r\n"
    )
    expected = load_runs({"train": {"learning_rate": 0.001, "steps": 10_000, "seed": 10}})
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        (tmp_path / "my config.yaml").write_bytes(typed.encode(encoding))
        assert load_runs(tmp_path / "my config.yaml") == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: {seed: 1, seed: 2}", "seed is set twice"),
        ("train: {seed: 1}\ntrain.seed: 2", "train.seed is set twice"),
        ("train:\n\tseed: 1", "cannot read"),
        ("", "it is empty"),
        ("extends: QUICKSTART", "the nearest name is quickstart"),
        ("- 1", "a mapping of sections"),
        ("extends: quikstart", "the nearest name is quickstart"),
        ("extends: b.yaml", "in a circle"),
        ("train: !!python/object/apply:os.getcwd []", "cannot read"),
        ("world: {file: w.json, vocab_size: 9}", "world.vocab_size cannot be set with world.file"),
        ("grid: {train: {seed: [0, 1]}}", "should list values or name variants"),
    ],
)
def test_a_bad_file_is_refused(text, message, tmp_path):
    (tmp_path / "a.yaml").write_text(text)
    (tmp_path / "b.yaml").write_text("extends: a.yaml")
    with pytest.raises(ginc.GincError, match=message):
        load_runs(tmp_path / "a.yaml")


def test_a_grid_expands_and_overrides_win():
    sizes = {"small": {"model.width": 16}, "large": {"model": {"width": 256}}}
    config = {"extends": "smoke", "grid": {"size": sizes, "train.seed": [0, 1]}}
    runs = load_runs(config)
    assert len(runs) == 8
    chosen = runs["lstm,large,train.seed=1"]
    assert (chosen.model.kind, chosen.model.width, chosen.train.seed) == ("lstm", 256, 1)
    assert (chosen.world.transition_floor, chosen.train.steps) == (0.1, 40)  # both inherited
    fixed = load_runs(config, "model.kind=lstm", "grid.train.seed=null")
    assert {name: run.model.width for name, run in fixed.items()} == {"small": 16, "large": 256}
    assert list(load_runs(config, "model.kind=lstm", "train.seed=3", "grid.size=large")) == [
        "large"
    ]
    with pytest.raises(ginc.GincError, match="have the same settings"):
        load_runs(config, {"model.width": 8})
    with pytest.raises(ginc.GincError, match="1,000,000 runs"):
        load_runs({"grid": {"train.seed": range(1000), "corpus.seed": range(1000)}})


def test_every_whole_number_may_be_written_with_a_point_or_an_exponent():
    assert {"train.steps", "model.width", "prompts.n_examples"} < WHOLE_NUMBER_KEYS
    for key in WHOLE_NUMBER_KEYS - {"world.n_memories"}:  # which needs world.n_chains
        base = {"launch.slurm": True, "model.kind": "lstm", "world.n_unseen_concepts": 0}
        if key == "world.n_chains":
            base["world.n_concepts"] = 4
        expected = load_runs(base, f"{key}=4")
        for spelling in ("4.0", "4.", "4e0", "0.4E+1", "40e-1"):
            assert load_runs(base, f"{key}={spelling}") == expected
        assert load_runs(base, {key: np.float32(4)}) == expected


@pytest.mark.parametrize("counts", ["1.0, 1e1", [1.0, "10."], np.array([1.0, 10.0])])
def test_whole_numbers_in_lists_and_grids_have_one_spelling(counts):
    assert load_runs({"prompts.n_examples": counts})[""].prompts.n_examples == [1, 10]
    assert list(load_runs({"grid.train.seed": counts})) == ["train.seed=1", "train.seed=10"]
    with pytest.raises(ginc.GincError, match="lists a value twice"):
        load_runs({"grid.train.seed": [3, 3.0]})


def test_a_variant_keeps_a_name_in_any_script():
    labels = ["été", "小" * 30, "छोटा", "cafe\N{COMBINING ACUTE ACCENT}", "é/b,c"]
    variants = {label: {"train.seed": seed} for seed, label in enumerate(labels)}
    assert list(load_runs({"grid.name": variants})) == [*labels[:3], "café", "é%2Fb%2Cc"]
    for label in ("..", "", "小" * 70):
        with pytest.raises(ginc.GincError, match="cannot be its folder"):
            load_runs({"grid.name": {label: {}}})


def test_a_grid_with_quoted_names_is_resumed_under_them(tmp_path, monkeypatch):
    """Version 0.1.0 quoted every letter outside ASCII, and kept the point of `1.0`."""
    monkeypatch.setattr(commands, "_finish", lambda *_: None)  # lay the grid out, and train nothing
    stored = ["caf%C3%A9,train.seed=1.0"]
    files.write_manifest(tmp_path, "grid", runs=stored)
    grid = {"grid.name": {"café": {}}, "grid.train.seed": [1.0, 2.0]}
    ginc.train(TINY, grid, out=tmp_path)
    assert files.read_manifest(tmp_path)["runs"] == [*stored, "café,train.seed=2"]
    assert (tmp_path / stored[0] / "config.yaml").exists()

"""Models as people write them, and how `fit` knows that a module is the one it has trained."""

import runpy
import shutil
import sys
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from in_process import TINY
from torch import nn
from torch.nn import functional

import ginc
from ginc.evaluation.network import cudnn_in_float32
from ginc.experiment.modules import trial

QUICK = {"eval.n_read_out_prompts": 0, "eval.n_progress_points": 0}
TOKENS = np.arange(16)[None]


class Block(nn.Module):
    """Its branch starts at 0, so its untrained outputs show nothing of the activation."""

    def __init__(self, activation=torch.relu, scale=1.0, dropout=0.1, temperature=1.0, gain=1.0):
        super().__init__()
        self.activation, self.scale, self.dropout = activation, scale, dropout
        self.embedding, self.branch, self.head = (
            nn.Embedding(50, 8),
            nn.Linear(8, 8),
            nn.Linear(8, 50),
        )
        nn.init.zeros_(self.branch.weight)
        self.branch.bias.requires_grad_(False)  # random, frozen and small
        self.norm = nn.BatchNorm1d(8)
        self.register_buffer("temperature", torch.tensor(temperature))
        self.register_buffer("random_features", gain * torch.randn(50, 8))

    def extra_repr(self):
        return f"made at {id(self):#x}"

    def forward(self, tokens):
        hidden = self.embedding(tokens) + self.random_features[tokens]
        hidden = hidden + self.scale * self.branch(self.activation(hidden))
        hidden = functional.dropout(self.norm(hidden.mT).mT, self.dropout, self.training)
        return self.head(hidden) / self.temperature


class Packed(nn.Module):
    """Returns its logits in whatever way `pack` says. It has `n_positions` learned positions."""

    def __init__(self, pack=lambda logits: logits, n_positions=64):
        super().__init__()
        torch.manual_seed(0)
        self.pack = pack
        self.table, self.positions = nn.Embedding(50, 50), nn.Embedding(n_positions, 50)

    def forward(self, tokens):
        return self.pack(self.table(tokens) + self.positions(torch.arange(tokens.shape[1])))


def fit(module, out, *overrides):
    return ginc.fit(module, TINY, QUICK, *overrides, out=out)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


def evaluate(predictors, prompts):
    return ginc.evaluate(predictors, prompts, n_read_out_prompts=0)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fitted")
    torch.manual_seed(0)
    model = fit(Block(), folder)
    return SimpleNamespace(folder=folder, model=model, outputs=model(TOKENS))


@pytest.fixture(scope="module")
def prompts(fitted):
    return ginc.sample_prompts(fitted.model.world, 10, 2, 3)


def edited(forward):
    return type("Block", (Block,), {"forward": forward})()


def with_frozen_head():
    module = Block()
    module.head.requires_grad_(False)
    return module


def half_detached(self, tokens):
    logits = Block.forward(self, tokens)
    return (logits + logits.detach()) / 2


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: Block(activation=torch.sigmoid), "activation is relu there and sigmoid here"),
        (lambda: Block(scale=1.01), r"scale is 1\.0 there and 1\.01 here"),
        (lambda: Block(dropout=0.2), r"dropout is 0\.1 there and 0\.2 here"),
        (lambda: Block(temperature=2.0), "temperature, which is not trained"),
        (lambda: Block(gain=1.5), "random_features, which is not trained"),
        (lambda: edited(lambda self, tokens: 2 * Block.forward(self, tokens)), "code has changed"),
        (lambda: edited(half_detached), "other gradients"),
        (with_frozen_head, r"head\.weight is a float32 trainable .* frozen"),
    ],
)
def test_another_module_is_refused_with_the_cause_and_nothing_changes(build, cause, fitted):
    module = build()
    weights = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    stored, random_state = contents(fitted.folder), torch.get_rng_state()
    with pytest.raises(ginc.GincError, match=cause):
        fit(module, fitted.folder)
    torch.testing.assert_close(module.state_dict(), weights, rtol=0, atol=0)
    assert module.training and contents(fitted.folder) == stored
    assert torch.equal(torch.get_rng_state(), random_state)


class Quiet(nn.Module):
    """Has settings that no short trial shows, and reaches its layer through a closure."""

    def __init__(self, layer_drop=0.0, window=16, activation=nn.ReLU):
        super().__init__()
        self.config, self.window = SimpleNamespace(layer_drop=layer_drop), window
        self.table, self.head, self.activation = nn.Embedding(50, 8), nn.Linear(8, 50), activation()
        self.read_out = lambda hidden: self.head(self.activation(hidden))
        self.n_calls = 0

    def forward(self, tokens):
        self.n_calls += 1
        return self.read_out(self.table(tokens)).clamp(max=LARGEST_LOGIT)


LARGEST_LOGIT = 100


def test_a_difference_that_no_trial_shows_is_refused(tmp_path, monkeypatch):
    first = fit(Quiet(), tmp_path)
    for module, cause in [
        (Quiet(layer_drop=0.1), r"config\.layer_drop is 0\.0 there and 0\.1 here"),
        (Quiet(window=64), "window is 16 there and 64 here"),
        (Quiet(activation=nn.ReLU6), "activation is a ReLU there and a ReLU6 here"),
    ]:
        with pytest.raises(ginc.GincError, match=cause):
            fit(module, tmp_path)
    for again in (Quiet(), first.module.inner):
        np.testing.assert_array_equal(fit(again, tmp_path)(TOKENS), first(TOKENS))
    monkeypatch.setitem(globals(), "LARGEST_LOGIT", 200)
    with pytest.raises(ginc.GincError, match=r"LARGEST_LOGIT in Quiet\.forward is 100 there"):
        fit(Quiet(), tmp_path)


def test_edited_code_is_refused_and_a_new_comment_is_not(tmp_path):
    def module(name, line):
        source = "import torch\nclass Net(torch.nn.Embedding):\n    def forward(self, tokens):\n"
        (tmp_path / name).write_text(f"{source}        return super().forward(tokens).{line}\n")
        return runpy.run_path(str(tmp_path / name))["Net"](50, 50)

    fit(module("first.py", "clamp(max=100)"), tmp_path / "out")
    fit(module("same.py", "clamp(max = 100)  # rarely reached"), tmp_path / "out")
    with pytest.raises(ginc.GincError, match=r"the code of Net\.forward is \w+ there"):
        fit(module("other.py", "clamp(max=200)"), tmp_path / "out")


def test_the_untrained_control_of_a_module_with_a_closure_has_no_trained_weights(tmp_path):
    module = Quiet()
    before = module(torch.tensor(TOKENS)).log_softmax(-1).detach()
    np.testing.assert_allclose(fit(module, tmp_path).untrained()(TOKENS), before, atol=1e-6)


def test_the_checkpoint_of_another_fit_is_refused(fitted, tmp_path):
    fit(Block(), tmp_path)
    shutil.copy(fitted.folder / "checkpoint.safetensors", tmp_path)
    with pytest.raises(ginc.GincError, match="checkpoint of another run"):
        fit(Block(), tmp_path)


def test_the_trained_instance_and_a_fresh_one_load_the_stored_weights(fitted, capsys):
    trained = fit(fitted.model.module.inner, fitted.folder)
    assert "replace" not in capsys.readouterr().out
    fresh = fit(Block(), fitted.folder)
    assert "replace those that Block came with" in capsys.readouterr().out
    for model in (trained, fresh):
        np.testing.assert_array_equal(model(TOKENS), fitted.outputs)
        np.testing.assert_array_equal(model.untrained()(TOKENS), fitted.model.untrained()(TOKENS))


def test_on_a_machine_with_other_masks_dropout_is_known_by_its_rate(fitted, monkeypatch):
    monkeypatch.setattr(trial, "random_source", lambda device: "another machine")
    np.testing.assert_array_equal(fit(Block(), fitted.folder)(TOKENS), fitted.outputs)
    with pytest.raises(ginc.GincError, match=r"dropout is 0\.1 there and 0\.2 here"):
        fit(Block(dropout=0.2), fitted.folder)


def test_a_folder_that_has_only_the_repr_is_checked_by_its_logged_loss(fitted, tmp_path):
    folder = shutil.copytree(fitted.folder, tmp_path / "old")
    (folder / "module.json").unlink()
    with pytest.raises(ginc.GincError, match="held-out loss of"):
        fit(Block(activation=torch.sigmoid), folder)
    np.testing.assert_array_equal(fit(Block(), folder)(TOKENS), fitted.outputs)


def test_a_module_in_evaluation_mode_trains_with_dropout_and_from_a_thread(fitted, tmp_path):
    torch.manual_seed(0)
    with ThreadPoolExecutor(1) as pool:
        model = pool.submit(fit, Block().eval(), tmp_path).result()
    np.testing.assert_allclose(model(TOKENS), fitted.outputs, atol=1e-6)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Packed(n_positions=15), r"at most 15 tokens, and train\.context_length is 16"),
        (lambda: Packed(n_positions=16), r"have 34; lower eval\.progress_n_examples"),
        (lambda: Packed(lambda logits: (logits[:, -1:], None)), "the last position alone"),
        (lambda: Packed(lambda logits: logits.softmax(-1)), "returned probabilities"),
        (lambda: Packed(lambda logits: logits.detach()), "no gradient"),
        (lambda: Packed(lambda logits: {"last_hidden_state": logits}), "name its logits"),
        (lambda: Packed().requires_grad_(False), "no parameter to train"),
        (lambda: nn.Embedding(49, 50), "each of the world's 50 tokens"),
        (lambda: Packed, "an instance of torch.nn.Module"),
    ],
)
def test_fit_refuses_before_it_writes(build, message, tmp_path):
    with pytest.raises(ginc.GincError, match=message):
        fit(build(), tmp_path / "out", "eval.n_progress_points=1")
    assert not (tmp_path / "out").exists()


def test_fit_takes_logits_from_an_object_in_bfloat16_and_loads_them_again(tmp_path):
    def build():
        return Packed(lambda logits: SimpleNamespace(logits=logits), n_positions=16).bfloat16()

    model = fit(build(), tmp_path, "train.learning_rate=0.1")
    assert not np.allclose(model(TOKENS), model.untrained()(TOKENS))
    again = fit(build(), tmp_path, "train.learning_rate=0.1")
    np.testing.assert_array_equal(again(TOKENS), model(TOKENS))
    with pytest.raises(ginc.GincError, match="reads 16 tokens, and fails on sequences of 22"):
        evaluate(model, ginc.sample_prompts(model.world, 2, 5, 3))


PACKINGS = {
    "logits": lambda logits: logits,
    "with no loss": lambda logits: (logits, None),
    "after a loss": lambda logits: [logits.sum(), logits],
    "with a state": lambda logits: (logits, logits[:, -1].repeat(1, 2), (logits[None, :, -1],)),
    "after hidden states": lambda logits: (-logits.repeat(1, 1, 2), logits[:, -1]),
    "named tuple": lambda logits: namedtuple("Output", "hidden logits")(-logits, logits),
    "dict": lambda logits: {"hidden": -logits, "logits": logits},
    "last position": lambda logits: (logits[:, -1:], None),
    "last position, squeezed": lambda logits: logits[:, -1],
}


@pytest.mark.parametrize("packing", PACKINGS)
def test_every_way_to_return_logits_gives_the_same_scores(packing, prompts):
    expected = evaluate(Packed(lambda logits: logits.log_softmax(-1)), prompts)
    table = evaluate(Packed(PACKINGS[packing]), prompts)
    pd.testing.assert_frame_equal(table, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("pack", "message"),
    [
        (lambda logits: (logits, -logits), r"returned a tuple of \(shape \(3, 10, 50\), shape"),
        (lambda logits: (logits[:, -1], -logits), "names its `logits`"),
        (lambda logits: (-logits, logits[:, -1]), "names its `logits`"),
        (lambda logits: logits.mT, r"returned shape \(3, 50, 10\)"),
        (lambda logits: None, "returned None"),
        (lambda logits: logits.softmax(-1), "returned probabilities"),
        (lambda logits: {"last_hidden_state": logits}, "should return log-probabilities"),
    ],
)
def test_an_ambiguous_output_is_described(pack, message, prompts):
    with pytest.raises(ginc.GincError, match=message):
        evaluate(Packed(pack), prompts)


def test_the_last_position_alone_is_read_at_a_length_equal_to_the_vocabulary(fitted):
    prompts = ginc.sample_prompts(fitted.model.world, 4, 12, 3)
    assert prompts.tokens.shape[1] == 50
    table = evaluate(Packed(PACKINGS["last position, squeezed"]), prompts)
    pd.testing.assert_frame_equal(table, evaluate(Packed(), prompts), atol=1e-5)


def test_masks_are_not_dropped(prompts):
    labels = np.ma.masked_equal(prompts.labels, prompts.labels[0, 0])
    for call in (
        lambda: evaluate("bayes", replace(prompts, labels=labels)),
        lambda: prompts.world.with_prior(np.ma.masked_equal([1, 2, 3, 4, 5], 2)),
        lambda: prompts.world.decode(labels[0]),
    ):
        with pytest.raises(ginc.GincError, match="are masked"):
            call()


def test_log_probabilities_in_bfloat16_over_a_large_vocabulary_are_renormalised(prompts):
    def uniform(tokens):  # the logarithm of 1 / 51,100 rounds by 3%
        return torch.zeros(*tokens.shape, 51_100, dtype=torch.bfloat16).log_softmax(-1)

    table = evaluate(uniform, prompts.cut(2, 1)).query("metric == 'cross_entropy'")
    np.testing.assert_allclose(table["value"], np.log(51_100))


def test_documents_get_the_losses_of_the_log(fitted):
    documents = ginc.load_dataset(fitted.folder / "corpus").validation
    log = pd.read_csv(fitted.folder / "log.csv").query("metric != 'train_loss'")
    table = ginc.evaluate([fitted.model, "bayes"], documents)
    scored, logged = (
        rows.set_index(["predictor", "metric"])["value"].to_dict() for rows in (table, log)
    )
    assert scored == pytest.approx(logged) and len(table) == 3


def test_a_function_on_documents_is_scored_in_the_world_that_they_came_from(fitted):
    def uniform(tokens):
        return np.full((*tokens.shape, 50), -np.log(50))

    world = fitted.model.world
    documents = ginc.sample_documents(world, 4, 9)
    table = ginc.evaluate(uniform, documents).query("metric == 'loss'")
    whole, first = (ginc.infer(world, documents.tokens[:, :end]).log_likelihood for end in (9, 1))
    assert table["value"].tolist() == pytest.approx([np.log(50), (first - whole).mean() / 8])
    with pytest.raises(ginc.GincError, match="do not know their world"):
        ginc.evaluate(uniform, ginc.load_dataset(fitted.folder / "corpus").validation)
    with pytest.raises(ginc.GincError, match="trained on another world"):
        ginc.evaluate(fitted.model, ginc.sample_documents(world.with_floor(0.5), 4, 9))
    with pytest.raises(ginc.GincError, match="probability 0"):
        ginc.evaluate(uniform, documents, world=ginc.load_world("smoke", "world.seed=7"))


def test_two_steps_of_one_run_are_scored_together():
    folder = Path(__file__).parent / "stored" / "version-1" / "studied"
    early, final = ginc.load_model(folder, "cpu", step=1), ginc.load_model(folder, "cpu")
    prompts = ginc.sample_prompts(final.world, 4, 1, 3)
    apart = pd.concat([evaluate(model, prompts) for model in (early, final)], ignore_index=True)
    pd.testing.assert_frame_equal(evaluate([early, final], prompts), apart)
    assert apart["step"].nunique() == 2


def test_the_advice_on_another_world_suits_the_caller(fitted):
    world = fitted.model.world.with_floor(0.1)
    with pytest.raises(ginc.GincError, match="leave out world=") as refusal:
        ginc.study("ordering", fitted.model, world=world)
    assert "other_world" not in str(refusal.value)
    with pytest.raises(ginc.GincError, match="other_world=True"):
        evaluate(fitted.model, ginc.sample_prompts(world, 2, 1, 3))


def test_cudnn_flags_can_be_read_during_scoring_and_are_restored():
    cudnn = torch.backends.cudnn

    def flags():
        return cudnn.allow_tf32, cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision

    before = flags()
    with cudnn_in_float32():
        assert flags() == (False, "ieee", "ieee")
    assert flags() == before


@pytest.mark.parametrize(
    ("vocab_size", "first_id", "initial_size", "outcome"),
    [
        (51, None, 0.02, "it is scored"),
        (64, 1, 0.02, "it is scored"),
        (64, None, 0.02, "lacks the tokenizer"),
        (51, 0, 0.02, "lacks the tokenizer"),
        (51, 1, 1.0, "trained on another world"),  # sure of the wrong tokens
    ],
)
def test_the_hugging_face_script_needs_a_model_of_the_export(
    vocab_size, first_id, initial_size, outcome, paper, tmp_path, monkeypatch
):
    from tokenizers import Tokenizer, models
    from transformers import GPT2Config, GPT2LMHeadModel

    sizes = {"n_layer": 1, "n_embd": 4, "n_head": 1, "bos_token_id": 0, "eos_token_id": 0}
    config = GPT2Config(vocab_size=vocab_size, initializer_range=initial_size, **sizes)
    GPT2LMHeadModel(config).save_pretrained(tmp_path)
    if first_id is not None:
        ids = {name: token for token, name in enumerate(paper.vocabulary, first_id)}
        Tokenizer(models.WordLevel(ids, "<unk>")).save(str(tmp_path / "tokenizer.json"))
    monkeypatch.setattr(sys, "argv", ["hugging_face.py", str(tmp_path)])
    monkeypatch.setattr(ginc, "sample_prompts", lambda *_, **__: sys.exit("it is scored"))
    with pytest.raises(SystemExit, match=outcome):
        runpy.run_path(str(Path(__file__).parents[1] / "eval" / "hugging_face.py"))

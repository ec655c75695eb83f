"""Seconds to reach KL 0.05 to `bayes` on held-out documents of the paper's world."""

import json
import tempfile
import time
from pathlib import Path

import numpy as np
import peers
import torch
from measuring import command_seconds, lone_row, time_row

import ginc
from ginc.config.loading import load_runs
from ginc.evaluation.losses import HeldOut
from ginc.evaluation.results import read_results
from ginc.training.batches import Batches
from ginc.training.engine import training_dtype

TARGET = 0.05
SEARCH_SEED, REPORT_SEEDS = 100, (1, 2, 3)
# Layers, width and learning rate: a grid, then neighbours of its best, which lay on its edge.
SEARCHED = [
    (*size, rate) for size in ((3, 64), (6, 64), (3, 96), (4, 128)) for rate in (0.001, 0.003, 0.01)
] + [(3, 64, 0.02), (3, 96, 0.02), (2, 64, 0.01), (2, 96, 0.01), (2, 128, 0.01)]
PEERS = [(2, 96, 0.01), (3, 96, 0.01)]
"""The best of `python eval/benchmark search`, and the best deeper one, for longer runs."""
PEER_BUDGETS = (90, 135, 200, 300, 450, 600)


class _Wrapped(ginc.Predictor):
    def __init__(self, model, device):
        self.model, self.device = model.eval(), device

    @torch.no_grad()
    def predict(self, batch, positions):
        logits = self.model(torch.tensor(batch.tokens, device=self.device))
        return logits[:, positions].log_softmax(dim=-1).cpu().numpy()


def peer_distance(options, seed, budget, n_layers, width, rate):
    """The KL after `budget` seconds of training, on ginc's own batches and held-out documents.

    The schedule follows the clock, so that the rate has decayed just as the time runs out.
    """
    world, config = ginc.load_world("paper"), load_runs("paper", {"train.seed": seed})[""]
    corpus, context = config.corpus, config.train.context_length
    documents = ginc.sample_documents(world, corpus.n_documents, corpus.document_length).tokens
    batches = Batches(world, documents, config)
    torch.manual_seed(seed)
    model = peers.HuggingFace(n_layers, width, width // 32, context, 0.0, "eager").to(
        options.device
    )
    precision = str(training_dtype(config, torch.device(options.device))).removeprefix("torch.")
    loss = peers.plain_loss(model, precision)
    optimizer = torch.optim.AdamW(model.parameters(), rate, (0.9, 0.99), fused=True)
    optimizer.register_step_pre_hook(lambda *_: _clip(model))
    started, step = time.perf_counter(), 0
    while (share := (time.perf_counter() - started) / budget) < 1:
        optimizer.param_groups[0]["lr"] = rate * min(share / 0.05, 1, (1 - share) / 0.7)
        batch = (torch.from_numpy(part).to(options.device) for part in batches[step])
        peers.take_step(loss, [optimizer], *batch)
        step += 1
    shape = options.size(corpus.n_validation_documents, 2), corpus.validation_length
    held_out = HeldOut(
        world, ginc.sample_documents(world, *shape, split="validation").tokens, context
    )
    return held_out.score(_Wrapped(model, options.device))[-1]["value"]


def _clip(model):
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)


def _peer_row(options, seed, budget, peer):
    distance = peer_distance(options, seed, budget, *peer)
    name = "HF GPT-2 {}x{}, rate {}".format(*peer)
    return distance, lone_row(f"{name}, seed {seed}", f"KL {distance:.4f} in {budget} s")


def search(options):
    for peer in options.size(SEARCHED, SEARCHED[:1]):
        yield _peer_row(options, SEARCH_SEED, options.size(60, 0.1), peer)[1]


def _ginc_distance(options, recipe, seed):
    """The KL, the seconds in the trainer, and those of the whole command."""
    settings = [
        f"grid.recipe={recipe}",
        f"train.seed={seed}",
        f"launch.accelerator={options.device}",
    ]
    settings += ["train.steps=2", "corpus.n_validation_documents=2"] * options.tiny
    with tempfile.TemporaryDirectory() as folder:
        cache = {"TORCHINDUCTOR_CACHE_DIR": f"{folder}/cache"}  # any compilation is paid in full
        whole = command_seconds("train", "sprint", *settings, "--out", f"{folder}/run", **cache)
        run = Path(folder, "run", recipe)
        distance = read_results(run / "log.csv").query("metric == 'kl_to_bayes'")["value"].iloc[-1]
        (launch,) = json.loads((run / "environment.json").read_text())["launches"]
    return distance, launch["seconds"], whole


def quality(options):
    ours = {}
    for recipe in options.size(["transformer", "lstm"], ["lstm"]):
        seeds = options.size(REPORT_SEEDS, REPORT_SEEDS[:1])
        distances, times, whole = np.array(
            [_ginc_distance(options, recipe, seed) for seed in seeds]
        ).T
        ours[recipe] = np.median(times) if distances.max() <= TARGET else np.inf
        found = ", ".join(f"{distance:.4f}" for distance in distances)
        taken = f"{np.median(times):.1f} s ({np.median(whole):.1f} s with start-up)"
        yield lone_row(f"`sprint` {recipe}, seeds {seeds}", f"KL {found} in {taken}")

    best = {}
    for budget in options.size(PEER_BUDGETS, [0.1]):
        found = [_peer_row(options, REPORT_SEEDS[0], budget, peer) for peer in PEERS]
        yield from (row for _, row in found)
        best[budget] = min(distance for distance, _ in found)
        if best[budget] <= TARGET:
            break
    # Between the last two budgets, as a power law. Outside the budgets, the nearest of them.
    budgets, distances = np.log(list(best.items())[:-3:-1]).T
    arrival = np.exp(np.interp(np.log(TARGET), distances, budgets))
    peer = "HF GPT-2, interpolated" if distances[0] <= np.log(TARGET) else "HF GPT-2, not there yet"
    for recipe, taken in ours.items():
        yield time_row(f"reach KL {TARGET}: {recipe}", taken, peer, arrival)

"""Seconds to reach KL 0.05 to `bayes` on held-out documents of the paper's world."""

import itertools
import tempfile
import time
from pathlib import Path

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
SIZES = [(3, 64), (6, 64), (3, 96), (4, 128)]
RATES = [0.001, 0.003, 0.01]
PEER = {"n_layers": 3, "width": 96, "rate": 0.003}
"""The best of `python eval/benchmark search`."""
PEER_BUDGETS = (300, 600)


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


def search(options):
    budget = options.size(60, 0.1)
    for (n_layers, width), rate in itertools.product(options.size(SIZES, SIZES[:1]), RATES):
        distance = peer_distance(options, SEARCH_SEED, budget, n_layers, width, rate)
        yield lone_row(
            f"HF GPT-2 {n_layers}x{width}, rate {rate}, {budget} s", f"KL {distance:.3f}"
        )


def quality(options):
    times = []
    for seed in options.size(REPORT_SEEDS, REPORT_SEEDS[:1]):
        with tempfile.TemporaryDirectory() as folder:
            settings = [f"train.seed={seed}", f"launch.accelerator={options.device}"]
            settings += ["train.steps=2", "corpus.n_validation_documents=2"] * options.tiny
            run = Path(folder, "run")
            # An empty cache, so that any compilation is paid for in full.
            times.append(
                command_seconds(
                    "train",
                    "sprint",
                    *settings,
                    "--out",
                    run,
                    TORCHINDUCTOR_CACHE_DIR=f"{folder}/cache",
                )
            )
            distance = (
                read_results(run / "log.csv").query("metric == 'kl_to_bayes'")["value"].iloc[-1]
            )
        yield lone_row(
            f"`ginc train sprint`, seed {seed}", f"KL {distance:.4f} in {times[-1]:.1f} s"
        )
        if distance > TARGET:
            times[-1] = float("inf")
    for budget in options.size(PEER_BUDGETS, [0.1]):
        distance = peer_distance(options, REPORT_SEEDS[0], budget, **PEER)
        outcome = "arrives" if distance <= TARGET else "falls short, so the ratio is higher"
        peer = f"HF GPT-2, KL {distance:.4f}: {outcome}"
        yield time_row(f"reach KL {TARGET}, slowest seed", max(times), peer, budget)
        if distance <= TARGET:
            break

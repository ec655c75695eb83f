"""A run's model, as a predictor."""

from functools import partial
from pathlib import Path

import torch

from ginc import files, fingerprints
from ginc.config.schema import Config
from ginc.data.documents import Documents
from ginc.data.world import World
from ginc.data.world_file import pretraining_world
from ginc.errors import GincError
from ginc.evaluation.network import DenoisingNetwork, Network
from ginc.experiment.folders import Run, open_runs
from ginc.models import build_model
from ginc.training.checkpoint import load_tensors, snapshots


def new_network(config: Config, world: World) -> Network:
    with torch.random.fork_rng(devices=[]):  # the caller's random state stays as it is
        torch.default_generator.manual_seed(config.train.seed)
        module = build_model(config, world.vocab_size)
    network = as_network(module, config.model.kind, config, world)
    network.rebuild = partial(new_network, config, world)
    return network


def as_network(module: torch.nn.Module, name: str, config: Config, world: World) -> Network:
    pretraining = pretraining_world(world, config)
    wrapper = Network if config.model.objective == "causal" else DenoisingNetwork
    network = wrapper(module, name, world, pretraining, config.train.context_length)
    if config.corpus.pack_into == "batch" and config.corpus.packed_share == 1:
        network.trained_length = config.corpus.piece_length + 1
    network.details = {"targets": config.train.targets}
    network.n_window_offsets = config.corpus.document_length - config.train.context_length
    return network


def add_history(network: Network, folder: Path) -> None:
    """Let `network` offer the snapshots in `folder`."""

    def reopen(path: Path) -> Network:
        if fingerprints.is_stray(folder, path):
            raise GincError(f"{path} was not written by the training of {folder}; remove it")
        earlier = network.untrained()
        assert earlier
        load_tensors(fingerprints.check(folder, path), earlier.module)
        earlier.module.to(next(network.module.parameters()).device).eval()
        return earlier

    network.earlier = {step: partial(reopen, path) for step, path in snapshots(folder).items()}


def open_network(run: Run, device: str | torch.device) -> Network:
    if not run.weights.exists():
        raise GincError(f"{run.folder} has not finished training; run its command again")
    network = new_network(run.config(), run.world())
    load_tensors(run.checked(run.weights), network.module)
    network.module.to(device).eval()
    add_history(network, run.folder)
    network.corpus = partial(_training_documents, run)
    return network


def _training_documents(run: Run) -> Documents:
    dataset = run.dataset(run.config())
    dataset.check("train")
    return dataset.train


def load_model(
    folder: files.PathLike, device: str | torch.device | None = None, *, step: int | None = None
) -> Network:
    """The model of a run, trained or as at an earlier `step`, by default on a GPU if there is one.

    Pass it to `ginc.evaluate`, or call it on tokens. `.module` is the torch module, and `.world`
    the world that it was trained on.
    """
    runs = open_runs(folder)
    if len(runs) > 1:
        raise GincError(f"{folder} holds {len(runs)} runs; name one, such as {runs[0].folder}")
    network = open_network(runs[0], device or ("cuda" if torch.cuda.is_available() else "cpu"))
    last = runs[0].config().train.steps
    if step is not None and step != last:
        if step not in network.earlier:
            kept = ", ".join(map(str, [*network.earlier, last]))
            raise GincError(f"{folder} has no weights of step {step}; it has those of {kept}")
        network = network.earlier[step]()
    origin = {"run": str(runs[0].folder), "step": step or last}
    network.details = {**network.details, **origin}
    return network

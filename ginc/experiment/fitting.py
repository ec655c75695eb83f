"""`ginc.fit`: train a user's own torch module with ginc's data, trainer and log."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ginc import files, fingerprints
from ginc.config.keys import RESULT_SECTIONS
from ginc.config.loading import Overrides, Source, load_runs
from ginc.config.parsing import stored_settings
from ginc.config.schema import Config
from ginc.data.dataset import load_dataset, prompt_conditions
from ginc.data.prompts import prompt_length
from ginc.data.world import World
from ginc.data.world_file import store_world
from ginc.errors import GincError
from ginc.evaluation.losses import HeldOut
from ginc.evaluation.network import Network, run_module
from ginc.evaluation.outputs import (
    LOGITS,
    OutputFormat,
    TooLongError,
    call_model,
    describe,
    find_format,
)
from ginc.experiment import inputs, preflight
from ginc.experiment.folders import Run
from ginc.experiment.modules import identity
from ginc.experiment.modules.copying import copy_of, with_weights
from ginc.experiment.modules.description import INNER
from ginc.experiment.modules.identity import IDENTITY, UNTRAINED, Identity
from ginc.experiment.modules.unrecorded import check_against_log
from ginc.experiment.trained import add_history, as_network
from ginc.training import checkpoint, trainer
from ginc.training.engine import accelerator
from ginc.training.recorder import CHECKPOINT


class _AtPositions(nn.Module):
    """Gives a module from tokens to logits the signature of ginc's own."""

    is_random = True  # for all we know; it may also hold statistics of its batch

    def __init__(
        self, inner: nn.Module, output_format: OutputFormat, max_length: int | None
    ) -> None:
        super().__init__()
        self.inner, self.output_format, self.max_length = inner, output_format, max_length

    def forward(self, tokens: Tensor, positions: Tensor | None = None) -> Tensor:
        output = call_model(type(self.inner).__name__, self.inner, tokens)
        logits = self.output_format.scores(output)
        return logits if positions is None else logits[:, positions]


def fit(module: nn.Module, config: Source, *overrides: Overrides, out: files.PathLike) -> Network:
    """Train a torch module in place and in this process, resuming from `out`.

    Args:
        module: maps tokens (sequence, position) to logits (sequence, position, token), alone or
            in a tuple, a dict or an object. It is left in evaluation mode.
        config: a config's name, its path or its content. Its `model.*` keys are not used.
        overrides: changes to the config.
        out: the folder for the log and the weights. Those that it holds replace the module's.

    Returns:
        The trained module as a predictor.

    Raises:
        GincError: before anything is written or changed, if the module cannot be trained under
            these settings, or if `out` holds another module or other settings.
    """
    # The least model, which ends any grid of models and passes every check on sizes.
    fixed = {"model.kind": "lstm", "model.dropout": 0, "model.n_layers": 1, "model.width": 2}
    fixed["model.objective"] = "causal"
    settings, *others = load_runs(config, *overrides, fixed).values()
    if others or settings.launch.n_ranks > 1 or settings.launch.slurm or settings.train.carry_state:
        raise GincError("fit trains one run on one local device, with no grid and no carried state")
    inputs.follow_dataset(Path(out), settings)
    preflight.adopt_dataset(settings)
    (world,) = preflight.worlds([settings])
    preflight.check_training(settings, world)
    device = accelerator(settings)
    network = as_network(_wrap(module, settings, world), type(module).__name__, settings, world)
    _check_causal(network, settings.train.context_length)

    run = Run(network.name, Path(out))
    files.check_writable_as(run.folder, "fit")
    # Measured before the folder is made, since this is also the module's first backward pass.
    own_identity = identity.identify(network, settings.train.context_length)
    with files.locked(run.folder):
        if (run.folder / UNTRAINED).exists() or (run.folder / CHECKPOINT).exists():
            _resume(network, run, settings)
        else:
            _begin(network, run, settings, own_identity)
        untrained = with_weights(network, run.folder / UNTRAINED)
        network.rebuild = lambda: copy_of(untrained)
        _train(network, run, settings)
        checkpoint.save_tensors(run.weights, checkpoint.weights(module))
        if not fingerprints.read(run.folder):
            run.record_training()
    network.module.to(device).eval()
    add_history(network, run.folder)
    return network


def _check_settings(run: Run, settings: Config) -> dict[str, Any]:
    """The settings that decide a fit's numbers, if the folder has no others."""
    used = settings.flat(*(name for name in RESULT_SECTIONS if name != "model"))
    stored = stored_settings(files.check_writable_as(run.folder, "fit"))
    files.check_same_settings(run.folder, *map(inputs.without_paths, (stored, used)))
    return used


def _begin(network: Network, run: Run, settings: Config, own_identity: Identity) -> None:
    """Record the settings, the world, the corpus and the module in a new folder."""
    described = {"module": repr(network.module.get_submodule(INNER))}
    files.write_manifest(run.folder, "fit", settings=_check_settings(run, settings) | described)
    store_world(network.world, run.folder)
    run.write_corpus(settings, network.world)
    module_fingerprint = fingerprints.of_value(own_identity.model_dump())
    inputs.record(run.folder, run.corpus(settings), identity=module_fingerprint)
    identity.store(own_identity, network, run.folder)


def _resume(network: Network, run: Run, settings: Config) -> None:
    """Give the module the folder's weights, if nothing that they depend on has changed."""
    _check_settings(run, settings)
    store_world(network.world, run.folder)
    run.write_corpus(settings, network.world)  # in case it was deleted to save space
    inputs.check_dataset(run.folder, run.corpus(settings))
    if (run.folder / CHECKPOINT).exists():
        checkpoint.check_origin(run.folder / CHECKPOINT)
    _check_module(network, run, settings)
    _take_stored_weights(network, run.folder)
    inputs.record(run.folder, run.corpus(settings))


def _train(network: Network, run: Run, settings: Config) -> None:
    shown = 0

    def progress(step: int, loss: float, seconds_left: float, _: Any) -> None:
        nonlocal shown
        if not math.isnan(seconds_left) and step >= 2 * shown:
            print(f"step {step:,}, loss {loss:.3f}, {seconds_left:,.0f} s left")
            shown = step

    if not (run.folder / CHECKPOINT).exists():
        run.forget_training()
    splits = load_dataset(run.corpus(settings)).checked_tokens()
    trainer.fit(network, settings, *splits, run.folder, progress)


def _check_module(network: Network, run: Run, settings: Config) -> None:
    """Refuse any module but the one that the folder was begun with."""
    context = settings.train.context_length
    if (run.folder / IDENTITY).exists():
        identity.check_same_module(network, context, run.folder)
        return
    _, validation = load_dataset(run.corpus(settings)).checked_tokens()
    held_out = HeldOut(network.pretraining, validation, context)
    stored_repr = files.read_manifest(run.folder)["settings"]["module"]
    check_against_log(network, stored_repr, held_out, context, run.folder)


def _take_stored_weights(network: Network, folder: Path) -> None:
    """Go on from the folder's weights, and say so if the module came with others of its own."""
    paths = [path for path in (folder / UNTRAINED, folder / CHECKPOINT) if path.exists()]
    given = checkpoint.weights(network.module)
    for path in paths:
        stored = checkpoint.weights(with_weights(network, path).module)
        if all(torch.equal(tensor, stored[name]) for name, tensor in given.items()):
            break
    else:
        print(
            f"the weights in {folder} replace those that {network.name} came with; "
            "to train from those, choose another out="
        )
    checkpoint.load_tensors(paths[-1], network.module)


def _wrap(module: nn.Module, settings: Config, world: World) -> _AtPositions:
    """Try the module on the longest sequences that it will meet, and find its logits."""
    name = type(module).__name__
    if not isinstance(module, nn.Module):
        raise GincError(f"fit takes an instance of torch.nn.Module, not a {name}")
    if not any(weight.requires_grad for weight in module.parameters()):
        raise GincError(f"{name} has no parameter to train")

    def call(tokens: np.ndarray) -> Any:
        return run_module(module, [(tokens,)])[0]

    def tokens_of_length(length: int) -> np.ndarray:
        return np.full((2, length), world.vocab_size - 1)

    context, prompt = settings.train.context_length, _longest_prompt(settings, world)
    limit = getattr(module, "max_length", None)
    # The read-out adds a token to a prompt, unless it is told that there is no room.
    longest = max(context, prompt + 1 if settings.eval.n_read_out_prompts else prompt)
    try:
        call_model(name, call, tokens_of_length(min(longest, limit or longest)))
    except TooLongError as error:
        limit = error.limit
    except IndexError as error:
        raise GincError(
            f"{name} fails on token {world.vocab_size - 1} ({error}); "
            f"give it an embedding for each of the world's {world.vocab_size} tokens"
        ) from error
    if limit and context > limit:
        raise GincError(
            f"{name} reads at most {limit} tokens, and train.context_length is {context}; "
            "lower that, or give the module more positions"
        )
    if limit and prompt > limit:
        raise GincError(
            f"{name} reads at most {limit} tokens, and the prompts that are scored during training "
            f"have {prompt}; lower eval.progress_n_examples or prompts.example_lengths, "
            "set eval.n_progress_points=0, or give the module more positions"
        )

    tokens = tokens_of_length(context)
    output = call(tokens)
    output_format = find_format(name, output, tokens, world.vocab_size, "logits")
    logits = output_format.scores(output)
    shape = f"(sequence, position, {world.vocab_size})"
    if output_format.is_last_only:
        raise GincError(
            f"{name} returned {describe(output)}, which scores the last position alone. "
            f"Training needs them all: return logits of shape {shape}"
        )
    if isinstance(output_format.key, str) and output_format.key != LOGITS:
        raise GincError(f"{name} returned {describe(output)}; name its logits `{LOGITS}`")
    if not isinstance(logits, Tensor) or logits.shape[2] < world.vocab_size:
        raise GincError(
            f"{name} should return logits of shape {shape} as a tensor, not {describe(output)}"
        )
    return _AtPositions(module, output_format, limit)


def _longest_prompt(settings: Config, world: World) -> int:
    """The tokens in the longest prompt that is scored during training, or 0 if none is."""
    if not (settings.eval.n_progress_points and prompt_conditions(world, settings.prompts)):
        return 0
    n_examples = min(settings.eval.progress_n_examples, max(settings.prompts.n_examples))
    return prompt_length(n_examples, max(settings.prompts.example_lengths))


def _check_causal(network: Network, length: int) -> None:
    """A module that reads later tokens would learn to copy its targets."""
    size = network.world.vocab_size
    tokens = torch.randint(size, (2, length), generator=torch.Generator().manual_seed(0))
    half = (length + 1) // 2
    tokens[1, :half] = tokens[0, :half]
    # A pass for each order of the two: in bfloat16, the rows of a batch may round differently.
    first, second = (network(batch)[0, :half] for batch in (tokens, tokens.flip(0)))
    if first.isnan().any():
        raise GincError(f"{network.name} returned NaN")
    if not torch.allclose(first, second, atol=1e-5, rtol=0):
        raise GincError(f"{network.name} looks ahead: its logits depend on later tokens")

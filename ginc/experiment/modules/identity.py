"""Whether a module is the one that a folder of `ginc.fit` was trained with.

A `repr` shows neither a function attribute, nor a plain number, nor the code of `forward`. So a
module is known by its description, and by what it computes when it is given the folder's untrained
weights. Every trial is made on a copy, so a refusal changes nothing.

The initial values of trainable weights are no part of this, because a fresh instance draws others.
"""

from pathlib import Path

import numpy as np
import torch
from pydantic import BaseModel
from scipy import stats
from torch import nn

from ginc import files
from ginc.errors import GincError
from ginc.evaluation.network import Network
from ginc.experiment.modules import description, trial
from ginc.experiment.modules.copying import copy_of, with_weights
from ginc.training import checkpoint
from ginc.training.recorder import CHECKPOINT

IDENTITY = "module.json"
UNTRAINED = "untrained.safetensors"

_TOLERANCE = 1e-4  # relative; machines differ by about 1e-6 in float32
_GRADIENT_TOLERANCE = 0.05  # rounding can move a unit across the kink of a ReLU
_BEYOND_CHANCE = 1e-6


class Identity(BaseModel):
    """What `module.json` holds."""

    name: str
    tensors: dict[str, str]
    attributes: dict[str, str]
    """Those that running the module leaves as they are."""
    code: dict[str, str]
    """The user's functions that it calls, and the global numbers that they read."""
    outputs: list[float]
    """Log-probabilities in evaluation mode, under the untrained weights and under nudged ones."""
    training_outputs: list[float]
    """The same in training mode, under the nudged weights."""
    gradient_norms: list[float]
    """Of the loss in that pass, for each trainable parameter."""
    random_source: str | None
    """Equal where a seed gives equal dropout masks. None if that pass cannot be repeated."""
    running_buffers: list[str]
    """Those that the pass changes, such as the statistics of a batch norm."""


def identify(network: Network, context_length: int) -> Identity:
    """Describe and try a copy of `network.module`, with the weights that it has now.

    Raises:
        GincError: if its logits have no gradient.
    """
    tried = copy_of(network)
    module = tried.module
    # NumPy promises that this generator's numbers never change.
    generator = np.random.RandomState(0)
    drawn = generator.randint(network.world.vocab_size, size=(2, context_length + 1))
    windows = torch.from_numpy(drawn).to(next(module.parameters()).device, torch.int64)
    outputs = trial.evaluation_pass(module, windows)
    trial.nudge(module, generator)
    outputs += trial.evaluation_pass(module, windows)

    twin = copy_of(tried).module
    buffers = {name: buffer.clone() for name, buffer in module.named_buffers()}
    with description.watching_code() as code:
        training_outputs, gradient_norms = trial.training_pass(network.name, module, windows)
    with description.watching_code() as code_later:
        repeated, _ = trial.training_pass(network.name, twin, windows)
    is_repeatable = _agree(training_outputs, repeated, tolerance(module))
    return Identity(
        name=network.name,
        tensors=description.tensors(network.module),
        attributes=_unchanged(*map(description.attributes, (network.module, module))),
        code=_unchanged(code, code_later),
        outputs=outputs,
        training_outputs=training_outputs,
        gradient_norms=gradient_norms,
        random_source=trial.random_source(windows.device) if is_repeatable else None,
        running_buffers=[
            name
            for name, buffer in module.named_buffers()
            if name not in buffers or not torch.equal(buffer, buffers[name])
        ],
    )


def _unchanged(before: dict[str, str], after: dict[str, str]) -> dict[str, str]:
    """Without what a pass has changed, such as a count of calls."""
    return {name: text for name, text in before.items() if after.get(name) == text}


def store(identity: Identity, network: Network, folder: Path) -> None:
    """Record a module in a new folder. The weights come last, and mark the folder as begun."""
    files.write_text(folder / IDENTITY, identity.model_dump_json() + "\n")
    checkpoint.save_tensors(folder / UNTRAINED, checkpoint.weights(network.module))


def check_same_module(network: Network, context_length: int, folder: Path) -> None:
    """Refuse a module that differs from the one in the folder's `module.json`, and say how."""
    with files.reading(folder / IDENTITY):
        stored = Identity.model_validate_json((folder / IDENTITY).read_bytes())
    if stored.name != network.name:
        raise refusal(folder, f"its class is {stored.name} there and {network.name} here")
    tensors = description.tensors(network.module)
    if changes := _changes(stored.tensors, tensors, list(stored.tensors | tensors)):
        raise refusal(folder, changes)

    untrained = with_weights(network, folder / UNTRAINED)
    current = identify(untrained, context_length)
    # A library may gain or lose attributes in an upgrade, so the trial judges those.
    there, here = stored.attributes | stored.code, current.attributes | current.code
    if changes := _changes(there, here, [name for name in there if name in here]):
        raise refusal(folder, changes)
    if difference := _difference_in_behaviour(stored, current, tolerance(network.module)):
        cause = "its code has changed, or a value that the code reads"
        raise refusal(folder, f"{difference} under the same weights, so {cause}")
    check_fixed_tensors(network, untrained, stored.running_buffers, folder)


def refusal(folder: Path, cause: str) -> GincError:
    return GincError(
        f"{folder} was made with other settings: module differs: {cause}. Choose another out="
    )


def _changes(there: dict[str, str], here: dict[str, str], names: list[str]) -> str:
    """The first few of `names` that differ, in words."""
    changed = [name for name in names if there.get(name) != here.get(name)]
    return "; ".join(
        f"{name} is {there.get(name, 'absent')} there and {here.get(name, 'absent')} here"
        for name in changed[:3]
    )


def _difference_in_behaviour(stored: Identity, current: Identity, within: float) -> str | None:
    if not _agree(stored.outputs, current.outputs, within):
        return "it gives other outputs"
    if stored.random_source is None or stored.random_source != current.random_source:
        return None  # the dropout masks cannot be drawn again here
    if not _agree(stored.training_outputs, current.training_outputs, within):
        return "it gives other outputs in training mode"
    if not _agree(stored.gradient_norms, current.gradient_norms, max(within, _GRADIENT_TOLERANCE)):
        return "it has other gradients"
    return None


def _agree(stored: list[float], current: list[float], within: float) -> bool:
    if len(stored) != len(current):
        return False
    typical = np.median(np.abs(stored))
    return np.allclose(current, stored, rtol=within, atol=within * max(typical, 0.01))


def tolerance(module: nn.Module) -> float:
    """The relative error that rounding explains. It is wider where the weights have 16 bits."""
    types = {weight.dtype for weight in module.parameters() if weight.is_floating_point()}
    return max(_TOLERANCE, *(4 * torch.finfo(dtype).eps for dtype in types))


def check_fixed_tensors(
    network: Network, untrained: Network, running_buffers: list[str], folder: Path
) -> None:
    """Refuse other values in a tensor that training never changes: loading would overwrite them."""
    stored = checkpoint.weights(untrained.module)
    trained = stored
    if (folder / CHECKPOINT).exists():
        trained = checkpoint.weights(with_weights(network, folder / CHECKPOINT).module)
    for name, tensor in checkpoint.weights(network.module).items():
        if tensor.requires_grad or name in running_buffers:
            continue
        there, here, after_training = (
            values.cpu().double().flatten().numpy()
            for values in (stored[name], tensor, trained[name])
        )
        if not np.array_equal(there, after_training, equal_nan=True):
            continue  # training does change it, though the trial did not
        if np.allclose(here, there, rtol=_TOLERANCE, atol=1e-6, equal_nan=True):
            continue
        if not _are_draws_of_one_law(there, here):
            raise refusal(
                folder,
                f"{description.as_written(name)}, which is not trained, holds other values "
                "(if they are random, draw them under one seed)",
            )


def _are_draws_of_one_law(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two flat arrays could be the random features of two fresh instances.

    Those are uncorrelated, and alike in their distribution and in their spread.
    """
    for values in (first, second):
        if not np.isfinite(values).all():
            return False
        steps = np.diff(values)
        if (steps >= 0).all() or (steps <= 0).all():  # one number, a constant or a schedule
            return False
    tests = (
        stats.pearsonr(first, second),
        stats.ks_2samp(first, second, method="asymp"),
        stats.levene(first, second, center="mean"),
    )
    return not any(test.pvalue < _BEYOND_CHANCE for test in tests)

"""Whether a module is the one that a folder of `ginc.fit` was trained with.

A `repr` shows neither a function attribute, nor a plain number, nor the code of `forward`. So a
module is known by its tensors, and by what it computes from fixed tokens when it is given the
folder's untrained weights. Every trial is made on a copy, so a refusal changes nothing.

The initial values of trainable weights are no part of this, because a fresh instance draws others.
"""

import copy
import json
import math
import random
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np
import torch
from pydantic import BaseModel
from scipy import stats
from torch import Tensor, nn
from torch.nn import functional

from ginc import files
from ginc.errors import GincError
from ginc.evaluation import results
from ginc.evaluation.losses import HeldOut
from ginc.evaluation.network import Network, cudnn_in_float32
from ginc.training import checkpoint
from ginc.training.recorder import CHECKPOINT

IDENTITY = "module.json"
UNTRAINED = "untrained.safetensors"

_INNER = "inner"  # the user's module, in the wrapper that `fit` trains
_N_POSITIONS, _N_TOKENS = 24, 8  # of the outputs that are kept
_TOLERANCE = 1e-4  # relative; machines differ by about 1e-6 in float32
_GRADIENT_TOLERANCE = 0.05  # rounding can move a unit across the kink of a ReLU


class Identity(BaseModel):
    """What `module.json` holds."""

    name: str
    tensors: dict[str, str]
    """The kind, type and shape of each parameter and persistent buffer."""
    attributes: dict[str, str]
    """Plain attributes, which name the cause of a difference. Not every one bears on results."""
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
    """Measure a copy of `network.module`, with the weights that it has now.

    Raises:
        GincError: if its logits have no gradient.
    """
    module = copy.deepcopy(network.module)
    # NumPy promises that this generator's numbers never change.
    generator = np.random.RandomState(0)
    drawn = generator.randint(network.world.vocab_size, size=(2, context_length + 1))
    windows = torch.from_numpy(drawn).to(next(module.parameters()).device, torch.int64)
    outputs = _evaluation_pass(module, windows)
    _nudge(module, generator)
    outputs += _evaluation_pass(module, windows)

    twin = copy.deepcopy(module)
    buffers = {name: buffer.clone() for name, buffer in module.named_buffers()}
    training_outputs, gradient_norms = _training_pass(network.name, module, windows)
    repeated, _ = _training_pass(network.name, twin, windows)
    is_repeatable = _agree(training_outputs, repeated, _tolerance(module))
    return Identity(
        name=network.name,
        tensors=_tensors(network.module),
        attributes=_attributes(network.module),
        outputs=outputs,
        training_outputs=training_outputs,
        gradient_norms=gradient_norms,
        random_source=_random_source(windows.device) if is_repeatable else None,
        running_buffers=[
            name
            for name, buffer in module.named_buffers()
            if name not in buffers or not torch.equal(buffer, buffers[name])
        ],
    )


def store(identity: Identity, network: Network, folder: Path) -> None:
    """Record a module in a new folder. The weights come last, and mark the folder as begun."""
    files.write_text(folder / IDENTITY, identity.model_dump_json() + "\n")
    checkpoint.save_tensors(folder / UNTRAINED, checkpoint.weights(network.module))


def check_same_module(network: Network, context_length: int, folder: Path) -> None:
    """Refuse a module that differs from the one in the folder's `module.json`, and say how."""
    with files.reading(folder / IDENTITY):
        stored = Identity.model_validate_json((folder / IDENTITY).read_bytes())
    if stored.name != network.name:
        raise _refusal(folder, f"its class is {stored.name} there and {network.name} here")
    if changes := _changes(stored.tensors, _tensors(network.module)):
        raise _refusal(folder, changes)

    untrained = with_weights(network, folder / UNTRAINED)
    current = identify(untrained, context_length)
    if difference := _difference_in_behaviour(stored, current, _tolerance(network.module)):
        cause = _changes(stored.attributes, current.attributes)
        cause = cause or "its code has changed, or a value that the code reads"
        raise _refusal(folder, f"{difference} under the same weights, and {cause}")
    _check_fixed_tensors(network, untrained, stored.running_buffers, folder)


def check_against_log(
    network: Network, stored_repr: str, held_out: HeldOut, context_length: int, folder: Path
) -> None:
    """The same for a folder from before `module.json`, by its `repr` and its logged losses."""
    there, here = (
        re.sub(r" at 0x[0-9a-fA-F]+", "", text).splitlines()
        for text in (stored_repr, repr(network.module.get_submodule(_INNER)))
    )
    for old_line, new_line in zip(there, here, strict=False):
        if old_line != new_line:
            raise _refusal(folder, f"it has {old_line.strip()} there and {new_line.strip()} here")
    untrained = with_weights(network, folder / UNTRAINED)
    running_buffers = identify(untrained, context_length).running_buffers
    _check_fixed_tensors(network, untrained, running_buffers, folder)
    if not (folder / CHECKPOINT).exists():
        return

    scored = copy.deepcopy(untrained)
    tensors, metadata = checkpoint.load_tensors(folder / CHECKPOINT, scored.module)
    paths = {0: folder / UNTRAINED, **checkpoint.snapshots(folder)}
    paths[len(tensors["losses"])] = folder / CHECKPOINT
    losses = {
        row["step"]: row["value"]
        for row in json.loads(metadata["log"])
        if (row["predictor"], row["metric"]) == (network.name, "loss") and row["step"] in paths
    }
    if not losses:
        print(f"{folder} has no held-out loss in {results.LOG}, so its module is known by its repr")
        return
    step = max(losses)
    checkpoint.load_tensors(paths[step], scored.module)
    loss = held_out.score(scored)[0]["value"]
    if not math.isclose(loss, losses[step], rel_tol=_tolerance(network.module) / 10):
        raise _refusal(
            folder,
            f"the weights of step {step} give a held-out loss of {losses[step]:.5f} there and "
            f"{loss:.5f} here, so its code or an attribute has changed",
        )


def with_weights(network: Network, path: Path) -> Network:
    """A copy of `network` with the weights in a file."""
    twin = copy.deepcopy(network)
    checkpoint.load_tensors(path, twin.module)
    return twin


def _refusal(folder: Path, cause: str) -> GincError:
    return GincError(
        f"{folder} was made with other settings: module differs: {cause}. Choose another out="
    )


def _changes(there: dict[str, str], here: dict[str, str]) -> str:
    """The first few entries that differ, in words."""
    names = [name for name in there | here if there.get(name) != here.get(name)]
    return "; ".join(
        f"{name} is {there.get(name, 'absent')} there and {here.get(name, 'absent')} here"
        for name in names[:3]
    )


def _difference_in_behaviour(stored: Identity, current: Identity, tolerance: float) -> str | None:
    if not _agree(stored.outputs, current.outputs, tolerance):
        return "it gives other outputs"
    if stored.random_source is None or stored.random_source != current.random_source:
        # Dropout masks cannot be drawn again here, so the rates have to speak for themselves.
        if _dropout_rates(stored) != _dropout_rates(current):
            return "it has other dropout rates"
        return None
    if not _agree(stored.training_outputs, current.training_outputs, tolerance):
        return "it gives other outputs in training mode"
    gradient_tolerance = max(tolerance, _GRADIENT_TOLERANCE)
    if not _agree(stored.gradient_norms, current.gradient_norms, gradient_tolerance):
        return "it has other gradients"
    return None


def _dropout_rates(identity: Identity) -> dict[str, str]:
    return {
        name: value
        for name, value in identity.attributes.items()
        if "drop" in name.lower() or name.endswith(".p")
    }


def _agree(stored: list[float], current: list[float], tolerance: float) -> bool:
    if len(stored) != len(current):
        return False
    typical = np.median(np.abs(stored))
    return np.allclose(current, stored, rtol=tolerance, atol=tolerance * max(typical, 0.01))


def _tolerance(module: nn.Module) -> float:
    """Wider for a module whose weights have 16 bits."""
    types = {weight.dtype for weight in module.parameters() if weight.is_floating_point()}
    return max(_TOLERANCE, *(4 * torch.finfo(dtype).eps for dtype in types))


def _as_written(name: str) -> str:
    """A tensor's name in the user's module, from its name in the wrapper."""
    return name.removeprefix(f"{_INNER}.")


def _tensors(module: nn.Module) -> dict[str, str]:
    persistent = module.state_dict()
    described = {}
    for name, tensor in checkpoint.weights(module).items():
        if name not in persistent:  # such as a cache; the outputs show what it does
            continue
        if not isinstance(tensor, nn.Parameter):
            kind = "buffer"
        else:
            kind = "trainable parameter" if tensor.requires_grad else "frozen parameter"
        dtype = str(tensor.dtype).removeprefix("torch.")
        described[_as_written(name)] = f"a {dtype} {kind} of shape {tuple(tensor.shape)}"
    return described


def _attributes(module: nn.Module) -> dict[str, str]:
    described = {}
    for path, part in module.get_submodule(_INNER).named_modules():
        prefix = f"{path}." if path else ""
        if path:
            described[path] = f"a {type(part).__name__}"
        for name, value in vars(part).items():
            if name.startswith("_") or name == "training":
                continue
            if value is None or isinstance(value, int | float | str):
                described[prefix + name] = repr(value)
            elif callable(value):
                described[prefix + name] = getattr(value, "__name__", type(value).__name__)
    return described


@torch.no_grad()
def _nudge(module: nn.Module, generator: np.random.RandomState) -> None:
    """Add noise to the trainable weights: a layer that starts at 0 hides all that feeds it."""
    for _, weight in sorted(module.named_parameters()):
        if weight.requires_grad and weight.numel():
            fan_in = weight[0].numel() if weight.ndim > 1 else 25
            noise = generator.normal(0, 0.5 / math.sqrt(fan_in), tuple(weight.shape))
            weight.add_(torch.as_tensor(noise).to(weight))


@contextmanager
def _seeded(device: torch.device) -> Iterator[None]:
    """Fix every generator that a module might draw from, and leave the caller's as they were."""
    is_cuda = device.type == "cuda"
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    with (
        torch.random.fork_rng(devices=[device] if is_cuda else []),
        cudnn_in_float32() if is_cuda else nullcontext(),
    ):
        torch.default_generator.manual_seed(0)
        if is_cuda:
            torch.cuda.default_generators[device.index].manual_seed(0)
        random.seed(0)
        np.random.seed(0)  # noqa: NPY002
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)  # noqa: NPY002


def _random_source(device: torch.device) -> str:
    with _seeded(device):
        mask = functional.dropout(torch.ones(64, device=device), 0.5).bool().tolist()
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    return f"torch {torch.__version__} on {hardware}: {np.packbits(mask).tobytes().hex()}"


def _evaluation_pass(module: nn.Module, windows: Tensor) -> list[float]:
    with _seeded(windows.device), torch.no_grad():
        return _sample_of(module.eval()(windows[:, :-1].contiguous()))


def _training_pass(
    name: str, module: nn.Module, windows: Tensor
) -> tuple[list[float], list[float]]:
    """A sample of the outputs in training mode, and the norm of each weight's gradient."""
    weights = [weight for _, weight in sorted(module.named_parameters()) if weight.requires_grad]
    with _seeded(windows.device), torch.enable_grad():
        logits = module.train()(windows[:, :-1].contiguous())
        if not logits.requires_grad:
            raise GincError(f"the logits of {name} have no gradient; remove detach or no_grad")
        loss = functional.cross_entropy(logits.float().flatten(0, 1), windows[:, 1:].flatten())
        gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
    norms = torch.stack([gradient.float().norm() for gradient in gradients])
    return _sample_of(logits), _finite(norms)


def _sample_of(logits: Tensor) -> list[float]:
    """Log-probabilities at evenly spaced positions and tokens, of (sequence, position, token)."""
    _, length, n_tokens = logits.shape
    positions = np.unique(np.linspace(0, length - 1, _N_POSITIONS).astype(int))
    tokens = np.unique(np.linspace(0, n_tokens - 1, _N_TOKENS).astype(int))
    return _finite(logits[:, positions].cpu().double().log_softmax(dim=-1)[..., tokens])


def _finite(numbers: Tensor) -> list[float]:
    """A flat list that JSON can hold."""
    return numbers.detach().nan_to_num(0, 1e9, -1e9).flatten().tolist()


def _check_fixed_tensors(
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
            continue
        if np.allclose(here, there, rtol=_TOLERANCE, atol=1e-6, equal_nan=True):
            continue
        if not _are_draws_of_one_law(there, here):
            raise _refusal(
                folder,
                f"{_as_written(name)}, which is not trained, holds other values "
                "(if they are random, draw them under one seed)",
            )


def _are_draws_of_one_law(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two flat arrays are alike in distribution and uncorrelated, as random ones are."""
    for values in (first, second):
        if not np.isfinite(values).all():
            return False
        steps = np.diff(values)
        if (steps >= 0).all() or (steps <= 0).all():  # one number, a constant or a schedule
            return False
    is_uncorrelated = abs(np.corrcoef(first, second)[0, 1]) < 4.5 / math.sqrt(len(first))
    return bool(is_uncorrelated and stats.ks_2samp(first, second, method="asymp").pvalue > 1e-6)

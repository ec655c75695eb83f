"""What a module computes from fixed tokens, in evaluation mode and in training mode."""

import math
import random
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ginc.errors import GincError
from ginc.evaluation.network import cudnn_in_float32

_N_POSITIONS, _N_TOKENS = 24, 8  # of the outputs that are kept
_NUDGE = 0.5  # as a share of the usual initial size of a matrix's weights
_VECTOR_NUDGE = 0.1  # for biases and gains, which have no fan-in


@torch.no_grad()
def nudge(module: nn.Module, generator: np.random.RandomState) -> None:
    """Add noise to the trainable weights: a layer that starts at 0 hides all that feeds it."""
    for _, weight in sorted(module.named_parameters()):
        if weight.requires_grad and weight.numel():
            size = _NUDGE / math.sqrt(weight[0].numel()) if weight.ndim > 1 else _VECTOR_NUDGE
            weight.add_(torch.as_tensor(generator.normal(0, size, tuple(weight.shape))).to(weight))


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


def random_source(device: torch.device) -> str:
    """A text that is equal wherever a seed gives equal dropout masks."""
    with _seeded(device):
        mask = functional.dropout(torch.ones(64, device=device), 0.5).bool().tolist()
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    return f"torch {torch.__version__} on {hardware}: {np.packbits(mask).tobytes().hex()}"


def evaluation_pass(module: nn.Module, windows: Tensor) -> list[float]:
    """A sample of the outputs in evaluation mode, for windows (sequence, position)."""
    with _seeded(windows.device), torch.no_grad():
        return _sample_of(module.eval()(windows[:, :-1].contiguous()))


def training_pass(name: str, module: nn.Module, windows: Tensor) -> tuple[list[float], list[float]]:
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

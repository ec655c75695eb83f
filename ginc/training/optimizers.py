"""Muon for hidden matrices, AdamW for the rest, and their schedule."""

import math
from collections import defaultdict

import torch
from torch import Tensor, nn

from ginc.config.schema import TrainConfig
from ginc.training import torch_private

_MOMENTUM = 0.9
_QUINTIC = (3.4445, -4.7750, 2.0315)  # from Jordan et al., "Muon" (2024)


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, orthogonalised by five Newton-Schulz steps.

    It is `torch.optim.Muon`'s update, but matrices of one shape go through together, which is
    several times quicker on small models, and in float32 where bfloat16 would be emulated.
    """

    def __init__(
        self, matrices: list[nn.Parameter], rate: float, weight_decay: float, dtype: torch.dtype
    ) -> None:
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[matrix.shape].append(matrix)
        groups = [{"params": group} for group in by_shape.values()]
        super().__init__(groups, {"lr": rate, "weight_decay": weight_decay})
        self._dtype = dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            matrices, rate = group["params"], group["lr"]
            gradients = torch.stack(
                [0 * each if each.grad is None else each.grad for each in matrices]
            )
            state = self.state[matrices[0]]
            if not state:
                state["momentum"] = torch.zeros_like(gradients)
            momentum = state["momentum"].lerp_(gradients, 1 - _MOMENTUM)
            updates = _orthogonalise(gradients.lerp_(momentum, _MOMENTUM).to(self._dtype))
            rows, columns = matrices[0].shape
            if group["weight_decay"]:
                torch_private.scale_all(matrices, 1 - rate * group["weight_decay"])
            updates = updates.to(gradients.dtype, memory_format=torch.contiguous_format)
            torch_private.add_all(matrices, updates.unbind(), -rate * max(1, rows / columns) ** 0.5)


def _orthogonalise(matrices: Tensor) -> Tensor:
    """(matrix, row, column): push each one's singular values towards 1."""
    is_tall = matrices.shape[1] > matrices.shape[2]
    wide = matrices.mT if is_tall else matrices
    wide = wide / wide.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    linear, cubic, quintic = _QUINTIC
    for _ in range(5):
        gram = wide @ wide.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        wide = torch.baddbmm(wide, polynomial, wide, beta=linear)
    return wide.mT if is_tall else wide


def build_optimizers(
    model: nn.Module, config: TrainConfig, dtype: torch.dtype
) -> list[torch.optim.Optimizer]:
    hidden, edges, vectors = [], [], []
    # What reads or writes tokens is no hidden matrix: the embeddings, and the last linear layer.
    outer = [part.weight for part in model.modules() if isinstance(part, nn.Embedding)]
    outer += [part.weight for part in model.modules() if isinstance(part, nn.Linear)][-1:]
    for parameter in filter(lambda each: each.requires_grad, model.parameters()):
        if parameter.ndim != 2:
            vectors.append(parameter)
        elif config.optimizer == "adamw" or any(parameter is each for each in outer):
            edges.append(parameter)
        else:
            hidden.append(parameter)
    assert config.learning_rate
    groups: list[dict] = [{"params": edges}, {"params": vectors, "weight_decay": 0.0}]
    adamw = torch.optim.AdamW(
        groups,
        lr=config.learning_rate,
        weight_decay=config.weight_decay,
        fused=True,
    )
    if not hidden:
        return [adamw]
    return [adamw, Muon(hidden, config.muon_learning_rate, config.weight_decay, dtype)]


def plateau_factor(losses: list[float], patience: int) -> float:
    """A quarter for each time that more than `patience` checks in a row set no new low."""
    factor, best, failures = 1.0, math.inf, 0
    for loss in losses:
        best, failures = min(best, loss), 0 if loss < best else failures + 1
        if failures > patience:
            factor, failures = factor / 4, 0
    return factor


def set_rates(
    optimizers: list[torch.optim.Optimizer], config: TrainConfig, step: int, factor: float = 1.0
) -> None:
    """Rates are a function of the step, counted from 0, so a resumed run needs no state."""
    rising = (step + 1) / max(config.warmup_steps, 1)
    falling = (config.steps - step) / max(
        config.decay_share * (config.steps - config.warmup_steps), 1
    )
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            group["lr"] = optimizer.defaults["lr"] * factor * min(rising, 1.0, falling)

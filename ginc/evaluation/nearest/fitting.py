"""Find the learner whose outputs are nearest to a predictor's, by L-BFGS."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import softmax
from threadpoolctl import threadpool_limits
from torch import Tensor

from ginc.evaluation.nearest.family import Family
from ginc.evaluation.nearest.learner import Learner

NEGLIGIBLE = 1e-5
"""A KL, in nats a token, that is too small to mean anything."""
_LEAST_LOG_PROBABILITY = -50.0
_STARTING_SHRINKAGES, _STARTING_WINDOWS = (0, 0.15, 0.35, 0.55, 0.75, 0.9), 100
_N_PROBES = 4
_N_NEWTON_STEPS, _LARGEST_STEP = 6, 1.5  # each changes a power by at most that factor
_LEAST_CURVATURE = 1e-3
_SMALL_GAIN = 1e-9  # in nats a token: an iteration that gains less ends the fit


@contextmanager
def torch_for_fitting() -> Iterator[None]:
    """Gradients on, whatever the caller has set, and one thread.

    The operations are too small to share, and on one thread the result is the same on any machine
    of a kind.
    """
    n_threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.inference_mode(False), torch.enable_grad(), threadpool_limits(1, "blas"):
            yield
    finally:
        torch.set_num_threads(n_threads)


@dataclass(frozen=True)
class Outputs:
    """What a predictor said on some windows."""

    tokens: Tensor
    """(position, window)"""
    probabilities: Tensor
    """(position, token, window), of the token after each position"""

    @classmethod
    def of(cls, tokens: np.ndarray, log_probabilities: np.ndarray, n_tokens: int) -> "Outputs":
        """From (window, position) and (window, position, token). Special tokens are left out."""
        finite = np.maximum(log_probabilities[..., :n_tokens], _LEAST_LOG_PROBABILITY)
        probabilities = softmax(finite, axis=2).transpose(1, 2, 0)
        return cls(
            torch.tensor(tokens.T).contiguous(), torch.tensor(probabilities).float().contiguous()
        )

    def __len__(self) -> int:
        return self.tokens.shape[1]

    def split(self, size: int) -> Iterator["Outputs"]:
        """In pieces of `size` windows."""
        for first in range(0, len(self), size):
            windows = slice(first, first + size)
            yield replace(
                self, tokens=self.tokens[:, windows], probabilities=self.probabilities[..., windows]
            )

    def divergence(self, log_guess: Tensor) -> Tensor:
        """(window,): KL(predictor || guess) in nats a token, of a guess shaped as the outputs."""
        log_ratios = self.probabilities.log() - log_guess
        return (self.probabilities * log_ratios).sum(dim=1).mean(dim=0)


class OutputsOfAnySharpness(Outputs):
    """Outputs that a guess need only match up to a power, which is chosen for each of them.

    A fit to these is blind to a confidence that comes and goes.
    """

    def divergence(self, log_guess: Tensor) -> Tensor:
        # The KL is flat in the power at its best value, so the power needs no gradient.
        power = self._best_power(log_guess.detach())
        return super().divergence((power * log_guess).log_softmax(dim=1))

    def _best_power(self, log_guess: Tensor) -> Tensor:
        """(position, 1, window), by Newton's method on the KL, which is convex in the power."""
        target = (self.probabilities * log_guess).sum(dim=1, keepdim=True)
        power = torch.ones_like(target)
        for _ in range(_N_NEWTON_STEPS):
            guess = (power * log_guess).softmax(dim=1)
            mean = (guess * log_guess).sum(dim=1, keepdim=True)
            variance = (guess * (log_guess - mean).square()).sum(dim=1, keepdim=True)
            stepped = power - (mean - target) / (variance + 1e-12)
            power = stepped.clamp(power / _LARGEST_STEP, power * _LARGEST_STEP)
        return power


def divergence(learner: Learner, outputs: Outputs) -> float:
    """KL(predictor || learner), in nats a token."""
    pieces = outputs.split(learner.windows_at_once)
    by_window = [piece.divergence(learner.read(piece.tokens)[0]) for piece in pieces]
    return torch.cat(by_window).double().mean().item()


def loss_and_gradient(family: Family, parameters: Tensor, outputs: Outputs) -> tuple[float, Tensor]:
    """The `divergence`, and its (parameter,) gradient."""
    parameters, loss = parameters.detach().requires_grad_(), 0.0
    for piece in outputs.split(family.learner(parameters).windows_at_once):
        log_guess, _ = family.learner(parameters).read(piece.tokens)
        part = piece.divergence(log_guess).double().sum() / len(outputs)
        part.backward()
        loss += part.item()
    assert parameters.grad is not None
    return loss, parameters.grad


def random_score(log_guess: Tensor, signs: Tensor) -> Tensor:
    """A number whose gradient has the Fisher information for its covariance, over random `signs`.

    The information is that of one token, summed over windows. Both arguments are (position, token,
    window), and each sign is 1 or -1.
    """
    return (2 * signs * (log_guess / 2).exp()).sum() / len(log_guess) ** 0.5


def random_signs(shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    return 2.0 * torch.randint(2, shape, generator=generator) - 1


def _step_sizes(family: Family, parameters: Tensor, outputs: Outputs) -> Tensor:
    """(parameter,): steps that change the outputs about equally, from the Fisher information."""
    parameters, curvature = parameters.detach().requires_grad_(), torch.zeros_like(parameters)
    learner, generator = family.learner(parameters), torch.Generator()
    piece = next(outputs.split(learner.windows_at_once))
    log_guess, _ = learner.read(piece.tokens)
    for _ in range(_N_PROBES):
        score = random_score(log_guess, random_signs(log_guess.shape, generator))
        (gradient,) = torch.autograd.grad(score, parameters, retain_graph=True)
        curvature += gradient.square() / (_N_PROBES * len(piece))
    # A few probes say little of one parameter, so each takes the mean of its group.
    groups = family.groups(curvature).values()
    means = torch.cat([group.mean().expand(group.numel()) for group in groups])
    return (means + _LEAST_CURVATURE).rsqrt()


def _best_start(family: Family, outputs: Outputs) -> Tensor:
    """The true concepts, drawn together as far as fits best, or else weighed by the prior alone.

    From the true ones, the fit to a predictor that barely tells them apart can end with the
    concepts swapped, or with a slope below 0.
    """
    sample = next(outputs.split(_STARTING_WINDOWS))
    starts = [family.shrunk(share) for share in _STARTING_SHRINKAGES]
    starts.append(family.true_parameters.masked_fill(family.mask("slope"), 0))
    return min(starts, key=lambda start: divergence(family.learner(start), sample))


def fit(
    family: Family,
    outputs: Outputs,
    n_iterations: int,
    start: Tensor | None = None,
    is_rule_free: bool = True,
) -> Tensor:
    """Minimise KL(predictor || learner).

    Args:
        family: the learners to choose among.
        outputs: the predictor's.
        n_iterations: the most iterations of L-BFGS.
        start: (parameter,), the learner to start from; by default one near the true world.
        is_rule_free: if False, only learners that follow Bayes' rule are tried.

    Returns:
        The (parameter,) vector of the best learner found.
    """
    is_fixed = family.mask() if is_rule_free else family.mask("slope", "log_retention")
    origin = _best_start(family, outputs) if start is None else start
    origin = torch.where(is_fixed, family.true_parameters, origin)
    step_sizes = _step_sizes(family, origin, outputs).masked_fill(is_fixed, 0)

    def parameters_at(steps: np.ndarray) -> Tensor:
        return origin + step_sizes * torch.from_numpy(steps).float()

    def objective(steps: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = loss_and_gradient(family, parameters_at(steps), outputs)
        return loss, (step_sizes * gradient).double().numpy()

    options = {"maxiter": n_iterations, "maxcor": 40, "ftol": _SMALL_GAIN, "gtol": 0}
    best = minimize(objective, np.zeros(len(origin)), jac=True, method="L-BFGS-B", options=options)
    return parameters_at(best.x)

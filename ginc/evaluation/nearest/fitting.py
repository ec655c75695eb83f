"""Find the learner whose outputs are nearest to a predictor's, by L-BFGS."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import softmax
from threadpoolctl import threadpool_limits
from torch import Tensor

from ginc.evaluation.nearest.learner import Family, Learner

_LEAST_LOG_PROBABILITY = -50.0
_N_PROBES = 4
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
            yield Outputs(self.tokens[:, windows], self.probabilities[..., windows])

    def divergence(self, log_guess: Tensor) -> Tensor:
        """(window,): KL(predictor || guess) in nats a token, of a guess shaped as the outputs."""
        log_ratios = self.probabilities.log() - log_guess
        return (self.probabilities * log_ratios).sum(dim=1).mean(dim=0)


def divergences(learner: Learner, outputs: Outputs) -> np.ndarray:
    """(window,): KL(predictor || learner), in nats a token."""
    pieces = outputs.split(learner.windows_at_once)
    by_piece = [piece.divergence(learner.read(piece.tokens)[0]) for piece in pieces]
    return torch.cat(by_piece).double().numpy()


def loss_and_gradient(family: Family, parameters: Tensor, outputs: Outputs) -> tuple[float, Tensor]:
    """The mean of `divergences`, and its (parameter,) gradient."""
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
    for group in family.groups(curvature).values():  # one probe is noisy, and a group is alike
        group.fill_(group.mean())
    return (curvature + _LEAST_CURVATURE).rsqrt()


def fit(
    family: Family, outputs: Outputs, start: Tensor, n_iterations: int, is_rule_free: bool = True
) -> Tensor:
    """Minimise KL(predictor || learner).

    Args:
        family: the learners to choose among.
        outputs: the predictor's.
        start: (parameter,), the learner to start from.
        n_iterations: the most iterations of L-BFGS.
        is_rule_free: if False, only learners that follow Bayes' rule are tried.

    Returns:
        The (parameter,) vector of the best learner found.
    """
    is_fixed = torch.zeros_like(family.is_rule) if is_rule_free else family.is_rule
    start = torch.where(is_fixed, family.true_parameters, start)
    step_sizes = _step_sizes(family, start, outputs).masked_fill(is_fixed, 0)

    def parameters_at(steps: np.ndarray) -> Tensor:
        return start + step_sizes * torch.from_numpy(steps).float()

    def objective(steps: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = loss_and_gradient(family, parameters_at(steps), outputs)
        return loss, (step_sizes * gradient).double().numpy()

    options = {"maxiter": n_iterations, "maxcor": 40, "ftol": _SMALL_GAIN, "gtol": 0}
    best = minimize(objective, np.zeros(len(start)), jac=True, method="L-BFGS-B", options=options)
    return parameters_at(best.x)

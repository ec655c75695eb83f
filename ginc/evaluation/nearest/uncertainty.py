"""How well a predictor's outputs determine a quantity of the fitted learner, such as its slope.

The world is free too, and can make up for much of a change in the rule. So the curvature that
counts is what is left after that, which the inverse of the Fisher information gives.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ginc.evaluation.nearest import fitting
from ginc.evaluation.nearest.family import Family
from ginc.evaluation.nearest.fitting import Outputs
from ginc.evaluation.nearest.learner import Learner

MOST_PARAMETERS = 12_000
"""The information is a square matrix with a row for each parameter."""
RESOLUTION = 1e-6
"""In nats a token. Two fits that differ by less count as equally good."""


class Estimates(NamedTuple):
    by_block: np.ndarray
    """(block, quantity): independent estimates, whose spread is the sampling error"""
    slack: np.ndarray
    """(quantity,): how far each can move before the best fit is worse by `RESOLUTION`"""


def estimate(
    family: Family,
    parameters: Tensor,
    quantities: Callable[[Learner], Tensor],
    blocks: list[Outputs],
) -> Estimates:
    """Take one Newton step from a fit, on each block of windows that it has not seen.

    To first order the step removes the fit's own errors, from overfitting and from stopping early.
    The spread over blocks is the sandwich estimate, so the predictor need not be in the family.

    Args:
        family: the learners that the fit chose among.
        parameters: (parameter,), the fit.
        quantities: gives the (quantity,) numbers to estimate.
        blocks: the predictor's outputs on independent blocks of held-out windows.
    """
    fitted = quantities(family.learner(parameters)).double()
    jacobian = torch.func.jacrev(lambda each: quantities(family.learner(each)))(parameters).double()
    information = _information(family, parameters, torch.cat([each.tokens for each in blocks], 1))
    # No parameter can move by much more than 1, so this is the least curvature that any has.
    information.diagonal().add_(2 * RESOLUTION)
    influence = torch.linalg.solve(information, jacobian.T)  # (parameter, quantity)
    gradients = [fitting.loss_and_gradient(family, parameters, block)[1] for block in blocks]
    by_block = fitted - torch.stack(gradients).double() @ influence
    slack = (2 * RESOLUTION * (jacobian * influence.T).sum(dim=1)).sqrt()
    return Estimates(by_block.numpy(), slack.numpy())


def _information(family: Family, parameters: Tensor, tokens: Tensor) -> Tensor:
    """(parameter, parameter): the Fisher information of a token, on windows (position, window)."""
    n_parameters, n_windows = len(parameters), tokens.shape[1]
    learner, generator = family.learner(parameters), torch.Generator()
    n_tokens = learner.emissions.shape[-1]

    def score(parameters: Tensor, window: Tensor, signs: Tensor) -> Tensor:
        log_guess, _ = family.learner(parameters).read(window[:, None])
        return fitting.random_score(log_guess, signs)

    gradient_by_window = torch.func.vmap(torch.func.grad(score), in_dims=(None, 1, 0))
    # From N samples the inverse is too large by about n_parameters / N, which widens the intervals.
    n_samples = max(2000, min(8 * n_parameters, 12_000), 3 * n_parameters)
    information = torch.zeros((n_parameters, n_parameters), dtype=torch.float64)
    for samples in torch.arange(n_samples).split(2 * learner.windows_at_once):
        signs = fitting.random_signs((len(samples), len(tokens), n_tokens, 1), generator)
        gradients = gradient_by_window(parameters, tokens[:, samples % n_windows], signs).double()
        information.addmm_(gradients.T, gradients, alpha=1 / n_samples)
    return information

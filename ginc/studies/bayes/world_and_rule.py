"""Tell a wrong world from a wrong rule, by fitting the nearest learner and the nearest Bayesian.

With D(a) = KL(predictor || a), and the world W and rule R of the nearest learner:

    D(bayes) = [D(bayes) - D(W, Bayes' rule)] + [D(W, Bayes' rule) - D(W, R)] + D(W, R)
                       wrong world                       wrong rule             unexplained

Both fits are judged on windows that they have not seen.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ginc.bayes.concepts import RULED_OUT
from ginc.evaluation.basis import WINDOWS_PER_CONCEPT, family_around
from ginc.evaluation.nearest import fitting
from ginc.evaluation.nearest.family import Family
from ginc.evaluation.nearest.fitting import NEGLIGIBLE, Outputs
from ginc.evaluation.nearest.learner import Learner
from ginc.evaluation.predictor import Batch
from ginc.evaluation.results import PARTS_OF_GAP
from ginc.studies.bayes.verdicts import MARGINS, N_BLOCKS, Key, Measured
from ginc.studies.windows import Windows

N_ITERATIONS = 60
_N_ITERATIONS_FROM_FIT = 25
_LENGTH = 16  # later positions have little doubt left
_MOST_FITTED = 2000
_MOST_TRANSITIONS_TO_WIDEN = 2500  # more would need more windows than the fit has
_ROUGH_FIT = 0.05  # what is unexplained, as a share of what the belief explains
_POOR_FIT = 0.1  # the same, as a share of what the rule gains


@dataclass(frozen=True)
class Explanation:
    """The learner nearest to a predictor, and how much of the predictor it explains."""

    family: Family
    parameters: Tensor
    """(parameter,): those of the nearest learner"""
    fitted_on: Outputs
    held_out: list[Outputs]
    """By block."""
    gaps: dict[str, np.ndarray]
    """By metric: (block,), in nats a token"""

    @property
    def learner(self) -> Learner:
        return self.family.learner(self.parameters)

    @property
    def unexplained(self) -> float:
        return max(self.gaps["unexplained"].mean(), 0)

    @property
    def is_poor_fit(self) -> bool:
        """Whether what the fit leaves is large enough to account for a fault in the rule."""
        return self.unexplained > max(_POOR_FIT * self.gaps["rule_gain"].mean(), NEGLIGIBLE)

    @property
    def is_informed(self) -> bool:
        """Whether the predictor does better than the tokens' frequencies do."""
        return self.gaps["context_gain"].mean() > NEGLIGIBLE

    @property
    def infers_concept(self) -> bool:
        """Whether a belief about the concept explains twice as much as the fit leaves.

        A fit can put the weights to other uses, such as counting tokens. So they count as a belief
        only in a predictor that is informed.
        """
        belief_gain = self.gaps["belief_gain"].mean()
        return self.is_informed and belief_gain > max(2 * self.unexplained, NEGLIGIBLE)


def explain(windows: Windows, block_size: int) -> Explanation:
    """Fit a predictor's world and rule, and judge them on `N_BLOCKS` blocks of other windows."""
    world, length = windows.pretraining, min(_LENGTH, windows.length)

    def outputs(count: int, *name: str | int) -> Outputs:
        tokens = windows.draw(count, *name).tokens[:, :length]
        answers = windows.ask(windows.subject, tokens, np.arange(length))
        return Outputs.of(tokens, answers, world.vocab_size)

    n_fitted = min(block_size * N_BLOCKS // 2, _MOST_FITTED)
    fitted_on = outputs(max(n_fitted, WINDOWS_PER_CONCEPT * world.n_concepts), "fitted")
    held_out = [outputs(block_size, "held out", block) for block in range(N_BLOCKS)]

    return _fitted(windows, family_around(world, windows.n_offsets), fitted_on, held_out)


def widen(windows: Windows, first: Explanation) -> Explanation:
    """The same with coupled chains if they explain held-out windows better, and else `first`.

    What a family cannot express bends the slope. So in a small world this is tried if the first fit
    leaves much unexplained, or if it is poor and its slope is far from 1.
    """
    coupled = first.family.with_coupled_chains(_MOST_TRANSITIONS_TO_WIDEN)
    is_rough = first.unexplained > max(_ROUGH_FIT * first.gaps["belief_gain"].mean(), NEGLIGIBLE)
    is_bent = first.is_poor_fit and abs(first.learner.slope.item() - 1) > MARGINS["evidence_slope"]
    if not (coupled and first.is_informed and (is_rough or is_bent)):
        return first
    second = _fitted(windows, coupled, first.fitted_on, first.held_out)
    return second if second.unexplained < first.unexplained else first


def _fitted(
    windows: Windows, family: Family, fitted_on: Outputs, held_out: list[Outputs]
) -> Explanation:
    nearest = fitting.fit(family, fitted_on, N_ITERATIONS)
    bayesian = fitting.fit(family, fitted_on, _N_ITERATIONS_FROM_FIT, nearest, is_rule_free=False)
    by_block = [
        _gaps(windows, block, family.learner(nearest), family.learner(bayesian))
        for block in held_out
    ]
    gaps = {metric: np.array([block[metric] for block in by_block]) for metric in by_block[0]}
    return Explanation(family, nearest, fitted_on, held_out, gaps)


def _gaps(
    windows: Windows, block: Outputs, nearest: Learner, bayesian: Learner
) -> dict[str, float]:
    tokens = block.tokens.T.numpy()
    exact = np.exp(windows.bayes.predict(Batch(tokens), np.arange(tokens.shape[1])))
    # A network gives every token some probability, so a zero would make any gap infinite.
    exact = np.maximum(exact, RULED_OUT / exact.shape[2])  # (window, position, token)
    to_bayes = block.divergence(torch.tensor(exact).log().permute(1, 2, 0)).mean().item()
    unexplained = fitting.divergence(nearest, block)
    with_bayes_rule = fitting.divergence(nearest.with_bayes_rule(), block)

    def gain_over_frequencies(said: np.ndarray) -> float:
        frequencies = windows.bayes.mixture.token_shares()
        ratios = np.maximum(said, RULED_OUT) / np.maximum(frequencies, RULED_OUT)
        return (exact * np.log(ratios)).sum(axis=2).mean()

    # Far too sharp an output has a high loss, however well it is informed.
    said = block.probabilities.permute(2, 0, 1).double().numpy()
    context_gain = max(gain_over_frequencies(said), gain_over_frequencies(nearest.unblur(said)))
    return {
        "gap_to_bayes": to_bayes,
        "wrong_world": to_bayes - with_bayes_rule,
        "wrong_rule": with_bayes_rule - unexplained,
        "unexplained": unexplained,
        "rule_gain": fitting.divergence(bayesian, block) - unexplained,
        "belief_gain": fitting.divergence(nearest.without_evidence(), block) - unexplained,
        "context_gain": context_gain,
    }


def measure(explanation: Explanation) -> Measured:
    """The parts of the gap, their shares of it, and what else the fit found of the outputs."""
    measured = Measured({Key(metric): values for metric, values in explanation.gaps.items()}, {})
    whole = explanation.gaps["gap_to_bayes"]
    if whole.mean() > NEGLIGIBLE:
        for part in PARTS_OF_GAP:
            share = explanation.gaps[part].mean() / whole.mean()
            # A ratio of means, linearised: the blocks have its value for mean, and its error.
            errors = (explanation.gaps[part] - share * whole) / whole.mean()
            measured.model[Key(f"{part}_share")] = share + errors
    measured.add("infers_concept", explanation.infers_concept)
    measured.add("output_sharpness", explanation.learner.sharpness.item(), of_bayes=1)
    measured.add("output_background", explanation.learner.background.item(), of_bayes=0)
    return measured

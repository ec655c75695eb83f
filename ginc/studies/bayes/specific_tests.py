"""The slope, the retention and the prior of the nearest learner, and when each may be blamed.

Errors that the family cannot express move the fit too, and no interval covers that. Each doubt
below answers a planted predictor that would otherwise be blamed for a fault that it does not have.
"""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from ginc.evaluation import metrics
from ginc.evaluation.nearest import fitting, uncertainty
from ginc.evaluation.nearest.family import Family
from ginc.evaluation.nearest.learner import Learner
from ginc.studies.bayes.verdicts import MARGINS, N_BLOCKS, Key, Measured
from ginc.studies.bayes.world_and_rule import N_ITERATIONS, Explanation

_SLOPE, _RETENTION = Key("evidence_slope"), Key("retention")
_OF_RULE, _OF_PRIOR = ("evidence_slope", "retention"), ("prior_mass", "evidence_offset")
_LEAST_PRIOR_MARGIN = 0.01
_SHORT_MEMORY = 0.7  # a retention for each token
_PRIOR_BIAS = 0.5  # times the root of what is unexplained: noisy logits moved a prior about so far
_MOST_TRANSITIONS_TO_REFIT = 500_000  # the search keeps about 100 numbers for each


def measure(nearest: Explanation, first: Explanation, prior: np.ndarray, period: int) -> Measured:
    """The specific tests.

    Args:
        nearest: the best fit, which gives the slope and the retention.
        first: the fit without coupled chains, which gives the prior. Coupled ones can start on any
            token with any probability, and that can make up for a change in the prior.
        prior: (concept,), the true one.
        period: `retention` is over so many tokens, those of an example and its delimiter.
    """
    if first is nearest:
        return _measure(nearest, prior, period, _OF_RULE + _OF_PRIOR)
    measured = _measure(nearest, prior, period, _OF_RULE)
    measured.take(_measure(first, prior, period, _OF_PRIOR), _OF_PRIOR)
    return measured


def _measure(
    explanation: Explanation, prior: np.ndarray, period: int, judged: tuple[str, ...]
) -> Measured:
    """All the specific measures of one fit. Only the `judged` metrics can be blamed."""
    keys = [_SLOPE, _RETENTION, Key("token_retention")]
    keys += [Key("prior_mass", concept) for concept in range(len(prior))]
    of_bayes = dict(zip(keys, [1.0, 1.0, 1.0, *prior], strict=True))
    quantities = partial(_quantities, n_concepts=len(prior), period=period)
    family, parameters = explanation.family, explanation.parameters

    measured = Measured({}, {key: np.full(N_BLOCKS, value) for key, value in of_bayes.items()})
    # A rare concept has half its prior for a margin, or dropping it altogether would pass.
    for concept, margin in enumerate(
        np.clip(prior / 2, _LEAST_PRIOR_MARGIN, MARGINS["prior_mass"])
    ):
        measured.margins[Key("prior_mass", concept)] = margin
    if explanation.is_informed and len(parameters) <= uncertainty.MOST_PARAMETERS:
        estimates = uncertainty.estimate(family, parameters, quantities, explanation.held_out)
        measured.model |= zip(keys, estimates.by_block.T, strict=True)
        measured.slack |= zip(keys, estimates.slack, strict=True)
    else:  # one value each, which gets no interval and no verdict
        measured.model |= zip(keys, quantities(explanation.learner).numpy()[:, None], strict=True)
    log_ratios = np.log(explanation.learner.prior.numpy()[prior > 0] / prior[prior > 0])
    measured.add("evidence_offset", log_ratios.std(), of_bayes=0)

    fitted = dict(zip(keys, quantities(explanation.learner).tolist(), strict=True))
    for key in measured.tests:
        # One that predicts well and holds no belief can still be found to ignore the evidence.
        bears_on_it = explanation.is_informed if key == _SLOPE else explanation.infers_concept
        # A Newton step is right to first order only, so a long one cannot be trusted.
        step = abs(measured.model[key].mean() - fitted[key])
        if not bears_on_it or max(step, measured.slack.get(key, 0)) > measured.margin(key):
            measured.withheld[key] = "not identifiable"

    tests = [key for key in measured.tests if key.metric in judged]
    suspects = [key for key in tests if _is_suspect(key, measured, explanation)]
    for name, refit in _OTHER_ACCOUNTS.items():
        if suspects and explanation.is_poor_fit and (learner := refit(explanation)):
            values = dict(zip(keys, quantities(learner).tolist(), strict=True))
            measured.add(f"slope_with_{name}", values[_SLOPE], of_bayes=1)
            measured.add(f"retention_with_{name}", values[_RETENTION], of_bayes=1)
            suspects = [key for key in suspects if _is_confirmed(key, measured, values[key])]
    measured.excused = set(measured.tests) - set(suspects)
    return measured


def _with_coupled_chains(explanation: Explanation) -> Learner | None:
    """A network need not have learned which parts of the world's state move independently."""
    coupled = explanation.family.with_coupled_chains(_MOST_TRANSITIONS_TO_REFIT)
    return _refit(explanation, coupled) if coupled else None


def _with_spare_concepts(explanation: Explanation) -> Learner | None:
    """A Bayesian that also weighs concepts which the world lacks seems to respond too weakly."""
    return _refit(explanation, explanation.family.with_spare_concepts())


def _refit(explanation: Explanation, wider: Family) -> Learner | None:
    """The nearest learner of a wider family, or None if the search for it ends at a worse fit."""
    said = explanation.fitted_on
    refitted = wider.learner(fitting.fit(wider, said, N_ITERATIONS))
    is_nearer = fitting.divergence(refitted, said) < fitting.divergence(explanation.learner, said)
    return refitted if is_nearer else None


def _with_any_sharpness(explanation: Explanation) -> Learner:
    """One that is overconfident here and underconfident there can seem to respond too strongly."""
    family, said = explanation.family, explanation.fitted_on
    outputs = fitting.OutputsOfAnySharpness(said.tokens, said.probabilities)
    return family.learner(fitting.fit(family, outputs, N_ITERATIONS, explanation.parameters))


_OTHER_ACCOUNTS = {
    "coupled_chains": _with_coupled_chains,
    "any_sharpness": _with_any_sharpness,
    "spare_concepts": _with_spare_concepts,
}
"""Where a fit is poor, a fault must also show in each of these freer fits."""


def _quantities(learner: Learner, n_concepts: int, period: int) -> Tensor:
    """Slope, retention over `period` tokens and over one, and the prior of each true concept.

    A spare concept counts towards the one that it was copied from.
    """
    rule = torch.stack([learner.slope, learner.retention**period, learner.retention])
    return torch.cat([rule, learner.prior.view(-1, n_concepts).sum(dim=0)])


def _is_confirmed(key: Key, measured: Measured, second_value: float) -> bool:
    """Whether a second fit lies past the margin too, and on the same side."""
    of_bayes, first_value = measured.exact[key].mean(), measured.model[key].mean()
    departure = np.sign(first_value - of_bayes) * (second_value - of_bayes)
    if key != _RETENTION:
        # The slope and the prior trade against the concepts themselves. One that has moved towards
        # Bayes' rule as the family widened may move as far again in a wider one.
        departure -= max(0, abs(first_value - of_bayes) - departure)
    return bool(departure > measured.margin(key))


def _is_suspect(key: Key, measured: Measured, explanation: Explanation) -> bool:
    """Whether a measure lies past its margin, and nothing simpler accounts for that."""
    departure = abs(measured.model[key].mean() - measured.exact[key].mean())
    if measured.obstacle(key) or departure <= measured.margin(key):
        return False
    if not explanation.infers_concept and explanation.is_poor_fit:
        return False
    # A short memory of another shape than ours, such as a window, bends the slope and the prior.
    has_short_memory = explanation.learner.retention < _SHORT_MEMORY
    if key != _RETENTION and has_short_memory and explanation.is_poor_fit:
        return False
    if key.metric == "prior_mass":  # it shows in the first few tokens alone, and moves easily
        return departure > measured.margin(key) + _PRIOR_BIAS * explanation.unexplained**0.5
    _, least_rule_gain, _ = metrics.summarise(explanation.gaps["rule_gain"])
    return bool(least_rule_gain > 0)  # or else some Bayesian explains the outputs as well

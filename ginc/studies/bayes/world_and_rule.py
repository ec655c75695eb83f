"""Tell a wrong world from a wrong rule, by fitting the nearest learner and the nearest Bayesian.

With D(a) = KL(predictor || a), and the world W and rule R of the nearest learner:

    D(bayes) = [D(bayes) - D(W, Bayes' rule)] + [D(W, Bayes' rule) - D(W, R)] + D(W, R)
                       wrong world                       wrong rule             unexplained

Both fits are judged on windows that they have not seen.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ginc.bayes.concepts import RULED_OUT
from ginc.evaluation import metrics
from ginc.evaluation.basis import family_around
from ginc.evaluation.nearest import fitting, uncertainty
from ginc.evaluation.nearest.fitting import Outputs
from ginc.evaluation.nearest.learner import Family, Learner
from ginc.evaluation.predictor import Batch
from ginc.studies.bayes.verdicts import MARGINS, N_BLOCKS, PARTS_OF_GAP, Key, Measured
from ginc.studies.windows import Windows

_LENGTH = 16  # later positions have little doubt left
_WINDOWS_PER_CONCEPT = 50
_N_ITERATIONS, _N_ITERATIONS_FROM_FIT = 60, 25
_NEGLIGIBLE = 1e-5  # nats a token
_SHORT_MEMORY = 0.7  # a retention for each token


class Explanation(NamedTuple):
    measured: Measured
    learner: Learner
    """The nearest one."""
    infers_concept: bool
    """Whether a belief about the concept explains more of the outputs than the fit leaves."""


def explain(windows: Windows, block_size: int, example_length: int) -> Explanation:
    """Fit a predictor's world and rule, and measure them on `N_BLOCKS` blocks of other windows.

    Args:
        windows: the predictor, and the documents to show it.
        block_size: the windows in a block.
        example_length: `retention` is reported over one such example and its delimiter.
    """
    world, length = windows.pretraining, min(_LENGTH, windows.length)

    def outputs(count: int, *name: str | int) -> Outputs:
        tokens = windows.draw(count, *name).tokens[:, :length]
        answers = windows.ask(windows.subject, tokens, np.arange(length))
        return Outputs.of(tokens, answers, world.vocab_size)

    n_fitted = max(block_size * N_BLOCKS // 2, _WINDOWS_PER_CONCEPT * world.n_concepts)
    with fitting.torch_for_fitting():
        fitted_on = outputs(n_fitted, "fitted")
        blocks = [outputs(block_size, "held out", block) for block in range(N_BLOCKS)]
        family = family_around(world, windows.n_offsets)
        nearest = fitting.fit(family, fitted_on, family.true_parameters, _N_ITERATIONS)
        bayesian = fitting.fit(
            family, fitted_on, nearest, _N_ITERATIONS_FROM_FIT, is_rule_free=False
        )
        learner = family.learner(nearest)
        gaps = _gaps(windows, learner, family.learner(bayesian), blocks)

        # A fit can put the weights to other uses, such as counting tokens. So a predictor must also
        # predict better than the tokens' frequencies do before its weights count as a belief.
        unexplained = max(gaps["unexplained"].mean(), _NEGLIGIBLE)
        is_informed = gaps["context_gain"].mean() > _NEGLIGIBLE
        infers_concept = is_informed and gaps["belief_gain"].mean() > unexplained
        can_test = is_informed and len(nearest) <= uncertainty.MOST_PARAMETERS
        measured = _rule(
            family, nearest, blocks if can_test else [], world.prior, example_length + 1
        )

    for key in measured.tests:
        # One that predicts well and holds no belief can still be found to ignore the evidence.
        can_be_judged = is_informed if key.metric == "evidence_slope" else infers_concept
        if not can_be_judged:
            measured.withheld[key] = "not identifiable"
        measured.allowance[key] = _allowance(key.metric, learner, gaps)
    measured.own |= {Key(metric): values for metric, values in (gaps | _shares(gaps)).items()}
    measured.own[Key("infers_concept")] = np.array([float(infers_concept)])
    return Explanation(measured, learner, infers_concept)


def _allowance(metric: str, learner: Learner, gaps: dict[str, np.ndarray]) -> float:
    """How much of a departure from `bayes` may be the doing of something else."""
    unexplained = max(gaps["unexplained"].mean(), 0)
    rule_gain, least_rule_gain, _ = metrics.summarise(gaps["rule_gain"])
    # A short memory of another shape than ours, such as a window, bends the slope and the prior.
    forgets_otherwise = learner.retention < _SHORT_MEMORY and unexplained > rule_gain / 10
    if forgets_otherwise and metric != "retention":
        return np.inf
    if metric == "prior_mass":
        # It shows in the first few tokens alone, so errors that the family cannot express move it.
        return unexplained**0.5 / 2
    return 0.0 if least_rule_gain > 0 else np.inf  # some Bayesian explains the outputs as well


def _gaps(
    windows: Windows, nearest: Learner, bayesian: Learner, blocks: list[Outputs]
) -> dict[str, np.ndarray]:
    """Each metric (block,), in nats a token."""

    def distance(learner: Learner) -> np.ndarray:
        return np.array([fitting.divergences(learner, each).mean() for each in blocks])

    to_bayes, context_gain = np.array([_beside_bayes(windows, block) for block in blocks]).T
    with_bayes_rule, unexplained = distance(nearest.with_bayes_rule()), distance(nearest)
    return {
        "gap_to_bayes": to_bayes,
        "wrong_world": to_bayes - with_bayes_rule,
        "wrong_rule": with_bayes_rule - unexplained,
        "unexplained": unexplained,
        "rule_gain": distance(bayesian) - unexplained,
        "context_gain": context_gain,
        "belief_gain": distance(nearest._replace(slope=torch.zeros(()))) - unexplained,
    }


def _beside_bayes(windows: Windows, block: Outputs) -> tuple[float, float]:
    """KL(predictor || bayes), and by how much its loss beats that of the tokens' frequencies."""
    tokens = block.tokens.T.numpy()
    exact = windows.bayes.predict(Batch(tokens), np.arange(tokens.shape[1]))
    # A network gives every token some probability, so a zero would make any gap infinite.
    exact = np.maximum(np.exp(exact), RULED_OUT / exact.shape[2])
    to_bayes = block.divergence(torch.tensor(exact).log().permute(1, 2, 0)).mean().item()

    said = block.probabilities.permute(2, 0, 1).numpy()
    frequencies = np.maximum(windows.bayes.mixture.token_shares(), RULED_OUT)
    return to_bayes, (exact * np.log(said / frequencies)).sum(axis=2).mean()


def _shares(gaps: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Values (block,) whose mean is a part's share of the gap, and whose spread is its error."""
    whole = gaps["gap_to_bayes"]
    if whole.mean() < _NEGLIGIBLE:
        return {}
    shares = {}
    for part in PARTS_OF_GAP:
        share = gaps[part].mean() / whole.mean()
        shares[f"{part}_share"] = share + (gaps[part] - share * whole) / whole.mean()
    return shares


def _rule(
    family: Family, nearest: Tensor, blocks: list[Outputs], prior: np.ndarray, period: int
) -> Measured:
    """The slope, the retention over `period` tokens and the prior, with the fit's other numbers.

    With no `blocks`, each has one value, and so no interval and no verdict.
    """
    keys = [Key("evidence_slope"), Key("retention"), Key("token_retention")]
    keys += [Key("prior_mass", concept) for concept in range(len(prior))]

    def quantities(learner: Learner) -> Tensor:
        rule = torch.stack([learner.slope, learner.retention**period, learner.retention])
        return torch.cat([rule, learner.prior])

    learner = family.learner(nearest)
    exact = {
        key: np.full(N_BLOCKS, value) for key, value in zip(keys, [1, 1, 1, *prior], strict=True)
    }
    if blocks:
        by_block, slack = uncertainty.estimate(family, nearest, quantities, blocks)
        measured = Measured(dict(zip(keys, by_block.T, strict=True)), exact)
        measured.slack = dict(zip(keys, slack, strict=True))
        for key in measured.tests:
            if measured.slack[key] > MARGINS[key.metric]:
                measured.withheld[key] = "not identifiable"
    else:
        measured = Measured(
            dict(zip(keys, quantities(learner).numpy()[:, None], strict=True)), exact
        )

    log_ratios = np.log(learner.prior.numpy()[prior > 0] / prior[prior > 0])
    for metric, value, of_bayes in (
        ("evidence_offset", log_ratios.std(), 0.0),
        ("output_sharpness", learner.sharpness.item(), 1.0),
        ("output_background", learner.background.item(), 0.0),
    ):
        measured.own[Key(metric)], measured.exact[Key(metric)] = np.array([[value], [of_bayes]])
    return measured

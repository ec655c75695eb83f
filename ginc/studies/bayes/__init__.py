"""Does the predictor do Bayesian inference? docs/posterior.md defines each measure.

Everything is measured in independent blocks of sequences, for the predictor and for `bayes`. The
spread between blocks gives the intervals, of fitted parameters as of plain means.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from ginc.config.schema import Config
from ginc.data.dataset import prompt_conditions
from ginc.data.world import World
from ginc.errors import GincError
from ginc.evaluation.read_out import LIMITS, can_read_out
from ginc.evaluation.scorer import Scored
from ginc.studies.bayes.verdicts import N_BLOCKS, judge
from ginc.studies.windows import Windows

_LEAST_IN_A_BLOCK = 5
_LEAST_DRIFTING = 150  # in a block: with fewer, even `bayes` is often undecided


def check_world(pretraining: World) -> None:
    if not pretraining.is_plain:
        raise GincError(
            "the bayes study needs a corpus of documents that each keep one listed concept"
        )
    if np.count_nonzero(pretraining.prior) < 2 or not can_read_out(pretraining):
        raise GincError(f"the bayes study needs documents from 2 concepts or more, and {LIMITS}")


def study(subject: Scored, world: World, config: Config) -> Iterator[dict[str, Any]]:
    # These load torch, and `report` imports this package without it.
    from ginc.evaluation.nearest.fitting import torch_for_fitting
    from ginc.studies.bayes import martingale, on_documents, specific_tests, world_and_rule
    from ginc.studies.bayes.on_prompts import OnPrompts, example_length, queries_in_context

    windows = Windows(subject, world, config, on_documents.LONGEST)
    check_world(windows.pretraining)
    size = max(_LEAST_IN_A_BLOCK, config.prompts.n_prompts // N_BLOCKS)
    has_prompts = prompt_conditions(world, config.prompts)
    with torch_for_fitting():
        first = world_and_rule.explain(windows, size)
        explanation = world_and_rule.widen(windows, first)
        prior, period = windows.pretraining.prior, example_length(config) + 1
        parts = [
            specific_tests.measure(explanation, first, prior, period),
            world_and_rule.measure(explanation),
        ]
        parts[-1].add("has_coupled_chains", explanation is not first)
    basis, infers_concept = explanation.learner, explanation.infers_concept
    with threadpool_limits(1, "blas"):  # the products are tiny, and idle threads spin
        parts.append(on_documents.measure(windows, basis, size))
        parts.append(
            martingale.measure(windows, basis, max(2 * size, _LEAST_DRIFTING), infers_concept)
        )
        if has_prompts and queries_in_context(windows.subject, config).size:
            parts.append(OnPrompts(windows, basis, world, config, size).measure())
    yield from judge(windows.subject, parts, infers_concept)

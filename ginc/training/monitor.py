"""Score a model while it trains, and say how long the scoring that is left will take."""

import time
from functools import cached_property
from typing import Any

import numpy as np
import torch

from ginc.config.schema import Config
from ginc.data.dataset import prompt_conditions
from ginc.data.prompts import sample_prompts
from ginc.evaluation import results
from ginc.evaluation.losses import HeldOut
from ginc.evaluation.network import Network
from ginc.evaluation.predictor import Batch
from ginc.evaluation.scorer import Scorer, tokens_for_basis
from ginc.training.optimizers import plateau_factor


def progress_steps(steps: int, n_points: int) -> set[int]:
    """The last step; with points, also step 0 and log-spaced ones from about a 200th of the run."""
    if n_points == 0:
        return {steps}
    spaced = np.geomspace(steps, max(1, steps / 200), n_points)
    return {0, *np.rint(spaced).astype(int).tolist()}


def progress_scorers(network: Network, config: Config) -> list[Scorer]:
    """One for the prompts of each length that are scored during training."""
    if not (config.eval.n_progress_points and prompt_conditions(network.world, config.prompts)):
        return []
    n_prompts = min(config.eval.n_progress_prompts, config.prompts.n_prompts)
    n_examples = min(config.eval.progress_n_examples, max(config.prompts.n_examples))
    return [
        Scorer(
            sample_prompts(network.world, n_prompts, n_examples, length, config.prompts.seed),
            network.pretraining,
            config.eval,
            [0, n_examples],
        )
        for length in config.prompts.example_lengths
    ]


class Monitor:
    """Scores documents and prompts at the progress steps, and documents at plateau checks."""

    def __init__(self, network: Network, validation: np.ndarray, config: Config) -> None:
        self._network, self._train = network, config.train
        self._held_out = HeldOut(network.pretraining, validation, config.train.context_length)
        self._n_held_out = validation.size
        self.progress = progress_steps(config.train.steps, config.eval.n_progress_points)
        self._scorers = progress_scorers(network, config)
        self._n_prompted = sum(
            scorer.prompts.tokens.size
            + tokens_for_basis(network, network.pretraining, len(scorer.prompts), config.eval)
            for scorer in self._scorers
        )
        interval = config.train.plateau_steps
        self.checks = range(interval, config.train.steps, interval) if interval else range(0)

    def is_due(self, step: int) -> bool:
        return step in self.progress or step in self.checks

    def score(self, step: int) -> list[dict[str, Any]]:
        with torch.compiler.set_stance("force_eager"):  # other shapes would each compile anew
            rows = self._held_out.score(self._network)
            for scorer in self._scorers if step in self.progress else ():
                rows += scorer.rows([self._network])
        # Now, and not when the log is written: a later ginc may resume this run.
        versions = results.table(rows)["method_version"].tolist()
        return [
            {**row, "step": step, "method_version": version}
            for row, version in zip(rows, versions, strict=True)
        ]

    def rate_factor(self, log: list[dict[str, Any]]) -> float:
        """What the plateaus in the log leave of the rates."""
        losses = [
            row["value"]
            for row in log
            if (row["predictor"], row["metric"]) == (self._network.name, "loss")
            and row["step"] in self.checks
        ]
        return plateau_factor(losses, self._train.plateau_patience)

    def tokens_from(self, step: int) -> int:
        """How many the model has yet to read for its scores, those of `step` included."""
        n_progress = sum(each >= step for each in self.progress)
        n_checks = len(self.checks[max(0, step - 1) // self.checks.step :])
        return n_progress * self._n_prompted + (n_progress + n_checks) * self._n_held_out

    @cached_property
    def seconds_per_token(self) -> float:
        """Timed on one batch: scoring is in float32, so the pace of training does not give it."""
        tokens = np.zeros((self._train.batch_size, self._train.context_length), dtype=np.int64)
        times: list[float] = []
        while len(times) < 4 and sum(times) < 1:  # the first call may set up kernels
            started = time.monotonic()
            with torch.compiler.set_stance("force_eager"):
                self._network.predict(Batch(tokens), np.array([tokens.shape[1] - 1]))
            times.append(time.monotonic() - started)
        return min(times) / tokens.size

"""The record of a training run: scores at log-spaced steps, checkpoints, and progress."""

import json
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import lightning
import numpy as np
import torch

from ginc.data.prompts import sample_prompts
from ginc.errors import GincError
from ginc.evaluation import results
from ginc.evaluation.losses import HeldOut
from ginc.evaluation.network import Network
from ginc.evaluation.scorer import Scorer
from ginc.training import checkpoint
from ginc.training.learner import Learner

CHECKPOINT = "checkpoint.safetensors"
_LOSS_POINTS = 100
_PROGRESS_SECONDS = 1.0

Progress = Callable[[int, float, float, list[dict[str, Any]]], None]
"""Takes the step, the recent loss, the seconds left (NaN until known) and the log's rows."""


def progress_steps(steps: int, n_points: int) -> set[int]:
    """The last step; with points, also step 0 and log-spaced ones from about a 200th of the run."""
    if n_points == 0:
        return {steps}
    spaced = np.geomspace(steps, max(1, steps / 200), n_points)
    return {0, *np.rint(spaced).astype(int).tolist()}


class Recorder(lightning.Callback):
    """Every rank resumes from the checkpoint; rank 0 alone scores and writes."""

    def __init__(
        self,
        learner: Learner,
        network: Network,
        validation: np.ndarray,
        folder: Path,
        progress: Progress,
    ) -> None:
        self.learner, self.network, self.folder, self.progress = learner, network, folder, progress
        config = self.config = learner.config
        self.rows: list[dict[str, Any]] = []
        self._held_out = HeldOut(network.pretraining, validation, config.train.context_length)
        self._scored_steps = progress_steps(config.train.steps, config.eval.n_progress_points)
        self._loss_interval = math.ceil(config.train.steps / _LOSS_POINTS)
        n_prompts = min(config.eval.n_progress_prompts, config.prompts.n_prompts)
        n_examples = min(config.eval.progress_n_examples, max(config.prompts.n_examples))
        self._scorers = [
            Scorer(
                sample_prompts(network.world, n_prompts, n_examples, length, config.prompts.seed),
                network.pretraining,
                config.eval,
                [0, n_examples],
            )
            for length in config.prompts.example_lengths
            if config.eval.n_progress_points
        ]

    def on_fit_start(self, trainer: lightning.Trainer, *_: Any) -> None:
        learner, path = self.learner, self.folder / CHECKPOINT
        if path.exists():
            tensors, metadata = checkpoint.load_tensors(path, learner.model)
            checkpoint.restore_optimizers(trainer.optimizers, tensors)
            learner.step, self.rows = len(tensors["losses"]), json.loads(metadata["log"])
            learner.losses[: learner.step] = tensors["losses"]
        elif trainer.is_global_zero and 0 in self._scored_steps:
            self._score()
        self._saved_at = self._shown_at = time.monotonic()
        self._shown_step = self._first_step = learner.step
        self._seconds = 0.0

    def on_train_batch_end(self, trainer: lightning.Trainer, *_: Any) -> None:
        step, now = self.learner.step, time.monotonic()
        if not trainer.is_global_zero:
            return
        # The first step compiles, so the pace is measured from the second.
        if step == self._first_step + 1 or now - self._shown_at > _PROGRESS_SECONDS:
            self._show()
        if step in self._scored_steps:
            self._show()
            self._score()
            self._shown_at = time.monotonic()
        is_last = step == self.config.train.steps
        if is_last or now - self._saved_at >= self.config.launch.checkpoint_seconds:
            self._save(trainer)

    def _show(self) -> None:
        step = self.learner.step
        if step == self._shown_step:
            return
        loss = self.learner.losses[self._shown_step : step].mean().item()
        if not math.isfinite(loss):
            raise self._diverged()
        now, seconds_left = time.monotonic(), math.nan
        if self._shown_step > self._first_step:
            self._seconds += now - self._shown_at
            pace = self._seconds / (step - self._first_step - 1)
            seconds_left = pace * (self.config.train.steps - step)
        self._shown_at, self._shown_step = now, step
        self.progress(step, loss, seconds_left, self.rows)

    def _check_weights(self) -> None:
        if not torch.nn.utils.get_total_norm(self.learner.model.parameters()).isfinite():
            raise self._diverged()

    def _diverged(self) -> GincError:
        return GincError(
            f"training diverged by step {self.learner.step}: the loss or a weight is not finite; "
            "lower train.learning_rate or train.muon_learning_rate, or set train.gradient_clip"
        )

    def _score(self) -> None:
        self._check_weights()
        with torch.compiler.set_stance("force_eager"):  # other shapes would each compile anew
            rows = self._held_out.score(self.network)
            for scorer in self._scorers:
                rows += scorer.rows([self.network])
        self.rows += [{**row, "step": self.learner.step} for row in rows]

    def _save(self, trainer: lightning.Trainer) -> None:
        self._check_weights()
        learner = self.learner
        tensors = checkpoint.weights(learner.model) | checkpoint.optimizer_tensors(
            trainer.optimizers
        )
        tensors["losses"] = learner.losses[: learner.step]
        log = json.dumps(self.rows, default=lambda number: number.item())
        checkpoint.save_tensors(self.folder / CHECKPOINT, tensors, log=log)
        self.write_log()
        self._saved_at = time.monotonic()

    def write_log(self) -> None:
        """The scores, and the training loss averaged over each hundredth of the run."""
        losses = self.learner.losses[: self.learner.step].cpu().double().split(self._loss_interval)
        training = [
            {
                "predictor": self.network.name,
                "step": index * self._loss_interval + len(stretch),
                "condition": results.DOCUMENTS,
                "metric": "train_loss",
                "value": stretch.mean().item(),
                **self.network.details,
            }
            for index, stretch in enumerate(losses)
        ]
        log = results.table(self.rows + training).sort_values("step", kind="stable")
        results.write_results(log, self.folder / results.LOG)

"""The record of a training run: its log, its checkpoints, and its progress."""

import json
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import lightning
import numpy as np
import torch
from torch import Tensor

from ginc.errors import GincError
from ginc.evaluation import methods, results
from ginc.evaluation.network import Network
from ginc.training import checkpoint
from ginc.training.engine import count_parameters
from ginc.training.learner import Learner
from ginc.training.monitor import Monitor

CHECKPOINT = "checkpoint.safetensors"
_LOSS_POINTS = 100
_MOST_SNAPSHOT_PARAMETERS = 5_000_000
_PROGRESS_SECONDS = 1.0
_TIMING_SECONDS = 2.0  # of steps, before their pace is trusted

Progress = Callable[[int, float, float, list[dict[str, Any]]], None]
"""Takes the step, the recent loss, the seconds left (NaN until known) and the log's rows."""


class Recorder(lightning.Callback):
    """Every rank resumes from the checkpoint; rank 0 alone scores and writes."""

    def __init__(
        self,
        learner: Learner,
        network: Network,
        validation: np.ndarray,
        folder: Path,
        progress: Progress,
        later_tokens: int,
    ) -> None:
        self.learner, self.network, self.folder, self.progress = learner, network, folder, progress
        self.config, self._later_tokens = learner.config, later_tokens
        self.rows: list[dict[str, Any]] = []
        self._monitor = Monitor(network, validation, self.config)
        self._loss_interval = math.ceil(self.config.train.steps / _LOSS_POINTS)
        self._untrained: dict[str, Tensor] = {}

    def on_fit_start(self, trainer: lightning.Trainer, *_: Any) -> None:
        learner, path = self.learner, self.folder / CHECKPOINT
        if path.exists():
            checkpoint.check_origin(path)
            tensors, metadata = checkpoint.load_tensors(path, learner.model)
            checkpoint.restore_optimizers(trainer.optimizers, tensors)
            learner.step, logged = len(tensors["losses"]), json.loads(metadata["log"])
            self.rows = [{"method_version": methods.FIRST, **row} for row in logged]
            learner.losses[: learner.step] = tensors["losses"]
            learner.rate_factor = self._monitor.rate_factor(self.rows)
            for name, tensor in learner.state.items():
                tensor.copy_(tensors[name])
        elif trainer.is_global_zero and self._monitor.is_due(0):
            # Scored later: on a large model that takes minutes, and the expected time comes first.
            self._untrained = self._copy_weights()
        self._saved_at = self._shown_at = time.monotonic()
        self._shown_step = self._first_step = learner.step
        self._seconds = 0.0

    def on_train_batch_end(self, trainer: lightning.Trainer, *_: Any) -> None:
        if trainer.is_global_zero:
            self._record(trainer)
        if self.learner.step in self._monitor.checks:
            factor = self._monitor.rate_factor(self.rows)
            self.learner.rate_factor = trainer.strategy.broadcast(factor)

    def _record(self, trainer: lightning.Trainer) -> None:
        step, now = self.learner.step, time.monotonic()
        is_first, scores = step == self._first_step + 1, self._monitor.is_due(step)
        is_unsaved = now - self._saved_at >= self.config.launch.checkpoint_seconds
        saves = step == self.config.train.steps or (is_unsaved and not is_first)
        if is_first or scores or saves or now - self._shown_at > _PROGRESS_SECONDS:
            self._show()
        if scores or saves:
            self._check_weights()
            self._score_untrained()
            self.rows += self._monitor.score(step) if scores else []
            if step in self._monitor.progress and step < self.config.train.steps:
                self._snapshot()
            if saves:
                self._save(trainer)
            self._shown_at = time.monotonic()

    def _snapshot(self) -> None:
        model, wanted = self.learner.model, self.config.launch.snapshots
        if count_parameters(model) <= _MOST_SNAPSHOT_PARAMETERS if wanted is None else wanted:
            path = self.folder / checkpoint.SNAPSHOTS / f"{self.learner.step}.safetensors"
            checkpoint.save_tensors(path, checkpoint.weights(model))

    def _show(self) -> None:
        step = self.learner.step
        loss = self.learner.losses[self._shown_step : step].mean().item()
        if not math.isfinite(loss):
            raise self._diverged()
        if self._shown_step > self._first_step:  # the first step compiles, so it is not timed
            self._seconds += time.monotonic() - self._shown_at
        seconds_left = math.nan
        if self._seconds >= _TIMING_SECONDS:
            pace = self._seconds / (step - self._first_step - 1)
            tokens = self._monitor.tokens_from(0 if self._untrained else step) + self._later_tokens
            seconds_left = pace * (self.config.train.steps - step)
            seconds_left += tokens and tokens * self._monitor.seconds_per_token
        self.progress(step, loss, seconds_left, self.rows)
        self._shown_at, self._shown_step = time.monotonic(), step

    def _check_weights(self) -> None:
        if not torch.nn.utils.get_total_norm(self.learner.model.parameters()).isfinite():
            raise self._diverged()

    def _diverged(self) -> GincError:
        return GincError(
            f"training diverged by step {self.learner.step}: the loss or a weight is not finite; "
            "lower train.learning_rate or train.muon_learning_rate, or set train.gradient_clip"
        )

    def _copy_weights(self) -> dict[str, Tensor]:
        weights = self.learner.model.state_dict()
        return {name: tensor.to("cpu", copy=True) for name, tensor in weights.items()}

    def _score_untrained(self) -> None:
        if self._untrained:
            trained = self._copy_weights()
            self.learner.model.load_state_dict(self._untrained)
            self.rows, self._untrained = self._monitor.score(0), {}
            self.learner.model.load_state_dict(trained)

    def _save(self, trainer: lightning.Trainer) -> None:
        learner = self.learner
        tensors = checkpoint.weights(learner.model) | checkpoint.optimizer_tensors(
            trainer.optimizers
        )
        tensors |= {"losses": learner.losses[: learner.step], **learner.state}
        log = json.dumps(self.rows, sort_keys=True, default=lambda number: number.item())
        origin = checkpoint.origin(self.folder)
        checkpoint.save_tensors(self.folder / CHECKPOINT, tensors, log=log, origin=origin)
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

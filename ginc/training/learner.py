"""The LightningModule: one optimiser step on a plain model."""

from collections.abc import Iterator

import lightning
import numpy as np
import torch
from torch import Tensor, nn

from ginc.config.schema import Config
from ginc.data.world import World
from ginc.hmm import keys
from ginc.training.batches import Batches
from ginc.training.engine import build_loss, training_dtype
from ginc.training.optimizers import build_optimizers, set_rates


class Learner(lightning.LightningModule):
    def __init__(self, model: nn.Module, config: Config, world: World, corpus: np.ndarray) -> None:
        super().__init__()
        self.automatic_optimization = False  # two optimisers share one backward pass
        self.model, self.config, self.world, self.corpus = model, config, world, corpus
        self.step = 0
        """Steps taken, those before a resumption included."""

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        self.loss = build_loss(self.model, self.config, self.device)
        # Kept on the device, so that a step never waits for it.
        self.losses = torch.zeros(self.config.train.steps, device=self.device)
        dtype = training_dtype(self.config, self.device)
        return build_optimizers(self.model, self.config.train, dtype)

    def train_dataloader(self) -> Iterator[list[Tensor]]:
        batches = Batches(
            self.world, self.corpus, self.config, self.global_rank, self.trainer.world_size
        )
        # A generator, so that it starts from the step that a checkpoint has restored.
        for step in range(self.step, self.config.train.steps):
            tensors = map(torch.from_numpy, batches[step])
            yield [part.pin_memory() if self.on_gpu else part for part in tensors]

    def training_step(self, batch: list[Tensor]) -> None:
        train, optimizers = self.config.train, self.trainer.optimizers
        if self.config.model.dropout:
            torch.manual_seed(
                int(keys.stream("dropout", train.seed, self.step, self.global_rank)[0])
            )
        torch.compiler.cudagraph_mark_step_begin()
        loss = self.loss(*batch)
        self.manual_backward(loss)
        if train.gradient_clip:
            nn.utils.clip_grad_norm_(self.model.parameters(), train.gradient_clip)
        set_rates(optimizers, train, self.step)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        self.losses[self.step] = self.trainer.strategy.reduce(loss.detach().clone())
        self.step += 1

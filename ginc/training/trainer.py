"""Train a model with Lightning, from the start or from its folder's checkpoint."""

import logging
import signal
import threading
import warnings
from pathlib import Path
from typing import Any

import lightning
import numpy as np
from lightning.pytorch.plugins.environments import LightningEnvironment

from ginc.config.schema import Config
from ginc.evaluation.network import Network
from ginc.training.engine import accelerator
from ginc.training.learner import Learner
from ginc.training.recorder import Progress, Recorder


class _StopOnSigterm(lightning.Callback):
    """Lightning would exit with status 0. Files are written atomically, so just dying is safe."""

    def on_train_start(self, *_: Any) -> None:
        # Only the main thread may set a handler, and from any other Lightning has set none.
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


def fit(
    network: Network,
    config: Config,
    corpus: np.ndarray,
    validation: np.ndarray,
    folder: Path,
    progress: Progress,
    later_tokens: int = 0,
) -> None:
    """Train `network.module` in place, with its log and checkpoint in `folder`.

    The time left counts `later_tokens`, which the model is to score once it is trained.
    Under DDP every rank calls this, with torchrun's variables set.
    """
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    network.module.train()  # Lightning leaves a module in the mode in which it came
    learner = Learner(network.module, config, network.pretraining, corpus)
    recorder = Recorder(learner, network, validation, folder, progress, later_tokens)
    launch = config.launch
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="lightning")  # advice on loaders that we lack
        trainer = lightning.Trainer(
            accelerator=accelerator(config),
            devices=launch.devices,
            num_nodes=launch.nodes,
            strategy="ddp" if launch.n_ranks > 1 else "auto",
            plugins=[LightningEnvironment()],  # so that Slurm's variables switch nothing unasked
            callbacks=[_StopOnSigterm(), recorder],
            max_epochs=1,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        trainer.fit(learner)
    if trainer.is_global_zero:
        recorder.write_log()  # again, in case the last attempt died just after its last checkpoint

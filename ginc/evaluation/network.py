"""A torch model as a predictor."""

from typing import Any

import numpy as np
import torch
from torch import nn

from ginc import checks
from ginc.data.world import World
from ginc.evaluation.predictor import Batch, Predictor

# On a CPU, activations should stay in the cache; a GPU wants more work in each launch.
_TOKENS_AT_ONCE = {"cpu": 4096}
_TOKENS_AT_ONCE_ELSEWHERE = 131_072


def run_module(module: nn.Module, *arrays: np.ndarray) -> Any:
    """Call `module` on its device, in evaluation mode and full precision. It stays as it was."""
    device = next(module.parameters(), torch.empty(0)).device
    modes = [(part, part.training) for part in module.modules()]
    exact = torch.backends.cudnn.flags(enabled=True, allow_tf32=False)  # TF32 is cuDNN's default
    try:
        with torch.no_grad(), exact:
            return module.eval()(*(torch.tensor(array, device=device) for array in arrays))
    finally:
        for part, training in modes:
            part.training = training


class Network(Predictor):
    """Wraps `module(tokens, positions) -> logits`. Calling it gives log-probabilities."""

    world: World

    def __init__(
        self, module: nn.Module, name: str, world: World, trained_length: int, **details: Any
    ) -> None:
        self.module, self.name, self.world = module, name, world
        self.trained_length = trained_length
        self.max_length = getattr(module, "max_length", None)
        self._details = details

    @property
    def details(self) -> dict[str, Any]:
        return self._details

    def predict(self, batch: Batch, positions: np.ndarray) -> np.ndarray:
        device = next(self.module.parameters()).device
        budget = _TOKENS_AT_ONCE.get(device.type, _TOKENS_AT_ONCE_ELSEWHERE)
        at_once = max(16, budget // batch.tokens.shape[1])
        logits = [
            run_module(self.module, batch.tokens[first : first + at_once], positions)
            for first in range(0, len(batch.tokens), at_once)
        ]
        return torch.cat(logits).cpu().double().log_softmax(dim=-1).numpy()

    def __call__(self, tokens: Any) -> Any:
        """Tokens (sequence, position) to log-probabilities (sequence, position, token).

        A tensor gives a tensor, and anything else a NumPy array.
        """
        ids = checks.token_array(tokens, self.world.vocab_size).astype(np.int64)
        if ids.size == 0:
            result = np.empty((*ids.shape, self.world.vocab_size))
        else:
            result = self.predict(Batch(ids), np.arange(ids.shape[1]))
        return torch.from_numpy(result) if isinstance(tokens, torch.Tensor) else result

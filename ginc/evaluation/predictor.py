"""What the scorer asks of a predictor, and the wrapper that makes one of a plain function."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any

import numpy as np

from ginc.data.world import World
from ginc.errors import GincError

_NUMBERS_AT_ONCE = 2**22


@dataclass(frozen=True, eq=False)
class Batch:
    tokens: np.ndarray
    """(sequence, position), int64"""
    example_length: int | None = None
    """Of the examples in prompts; None for documents."""
    latents: tuple[np.ndarray, np.ndarray] | None = None
    """(sequence,) concepts and start properties. Only `true_concept` is given them."""

    def up_to(self, position: int) -> "Batch":
        return replace(self, tokens=self.tokens[:, : position + 1])


class Predictor:
    """Subclass this and define `predict`, or pass `ginc.evaluate` a plain function."""

    name: str = "model"
    causal: bool = True
    """Whether outputs ignore later tokens. If not, each query gets a pass of its own."""
    max_length: int | None = None
    """The longest sequence that it can read."""
    trained_length: int | None = None
    """The longest that it was trained on. Results on longer ones are marked `beyond_context`."""
    world: World | None = None
    """The world that it was trained on."""
    pretraining: World | None = None
    """That world under the prior of its corpus, if that differs. `bayes` is computed in it."""
    details: Mapping[str, Any] = MappingProxyType({})
    """Columns to fill in each of its rows of results."""

    def predict(self, batch: Batch, positions: np.ndarray) -> np.ndarray:
        """Next-token log-probabilities (sequence, position wanted, token), after each position."""
        raise NotImplementedError


class FunctionPredictor(Predictor):
    """Wraps a callable from tokens (sequence, position) to log-probabilities at every position.

    A torch module gets a tensor, in evaluation mode; anything else gets a NumPy array.
    """

    def __init__(self, function: Callable[[Any], Any], sample: Batch, positions: np.ndarray):
        self.function = function
        self.name = getattr(function, "__name__", type(function).__name__)
        self._vocab_size = self._call(sample.tokens[:1]).shape[-1]
        # A function that looks ahead would read the answers, so it is tested and not trusted.
        whole = self.predict(sample, positions)
        self.causal = all(
            np.allclose(
                np.exp(self._call(sample.up_to(position).tokens)[:, -1]),
                np.exp(whole[:, query]),
                rtol=0,
                atol=1e-4,
            )
            for query, position in enumerate(positions[:-1])
        )

    def predict(self, batch: Batch, positions: np.ndarray) -> np.ndarray:
        at_once = max(1, _NUMBERS_AT_ONCE // (batch.tokens.shape[1] * self._vocab_size))
        return np.concatenate(
            [
                self._call(batch.tokens[first : first + at_once])[:, positions]
                for first in range(0, len(batch.tokens), at_once)
            ]
        )

    def _call(self, tokens: np.ndarray) -> np.ndarray:
        torch = sys.modules.get("torch")  # if it is not loaded, nothing here is a tensor
        if torch and isinstance(self.function, torch.nn.Module):
            from ginc.evaluation.network import run_module

            (output,) = run_module(self.function, [tokens])
        else:
            output = self.function(tokens.copy())
        if torch and isinstance(output, torch.Tensor):
            output = output.detach().cpu().double()
        output = np.asarray(output)
        if output.ndim != 3 or output.shape[:2] != tokens.shape:
            raise GincError(
                f"{self.name} should return shape (sequence, position, token) for tokens of "
                f"shape {tokens.shape}, not {output.shape}"
            )
        return output

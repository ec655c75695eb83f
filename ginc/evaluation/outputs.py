"""Read what a user's model returns. `evaluate`, `study` and `fit` all do so through this file.

Nothing here imports torch: if it is not loaded, no output can be a tensor.
"""

import bisect
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from ginc.errors import GincError

LOGITS = "logits"
_LENGTH_ERRORS = (AssertionError, IndexError, RuntimeError, ValueError)
"""How models fail when a sequence outgrows their table of positions or their mask."""


@dataclass(frozen=True)
class OutputFormat:
    """Where a model's output holds its scores for the next token."""

    key: int | str | None
    """An index in a tuple, a key of a dict, an attribute, or None for the output itself."""
    is_last_only: bool
    """Whether it scores only the token after the last position."""

    def scores(self, output: Any) -> Any:
        """The array or tensor (sequence, position or 1, token) in an output of this format."""
        if self.key is None:
            scores = output if hasattr(output, "shape") else np.asarray(output)
        elif isinstance(self.key, str) and not isinstance(output, Mapping):
            scores = getattr(output, self.key)
        else:
            scores = output[self.key]
        if self.is_last_only and scores.ndim == 2:
            return scores[:, None]
        return scores


def find_format(
    name: str, output: Any, tokens: np.ndarray, vocab_size: int, what: str
) -> OutputFormat:
    """Find the scores in a model's output, once, so that later batches are all read alike.

    A member that is named `logits` is taken. Otherwise exactly one member must have the right
    shape: a loss or a recurrent state beside the scores does no harm.

    Args:
        name: the model's, for errors.
        output: what it returned for `tokens`.
        tokens: (sequence, position).
        vocab_size: the world's.
        what: the word for the scores that the caller asks for, for errors.

    Returns:
        The format of this model's outputs.

    Raises:
        GincError: if no member can be the scores, or several can, or they are probabilities.
    """
    n_sequences, length = tokens.shape
    members = _members(output)
    shapes = {key: tuple(getattr(member, "shape", ())) for key, member in members.items()}
    whole = [key for key, shape in shapes.items() if shape[:-1] == (n_sequences, length)]
    last_only = [
        key
        for key, shape in shapes.items()
        if shape[:-1] in ((n_sequences, 1), (n_sequences,)) and shape != tokens.shape
    ]
    candidates = whole + [key for key in last_only if key not in whole]
    if len(candidates) > 1:  # beside hidden states, only the width can tell the scores
        wide_enough = [key for key in candidates if shapes[key][-1] >= vocab_size]
        exactly_as_wide = [key for key in wide_enough if shapes[key][-1] == vocab_size]
        candidates = exactly_as_wide or wide_enough
    if len(candidates) != 1:
        raise GincError(
            f"{name} returned {describe(output)} for tokens of shape {tokens.shape}. It should "
            f"return shape (sequence, position, token): its {what} alone, or a dict or an object "
            f"that names its `{LOGITS}`"
        )
    output_format = OutputFormat(candidates[0], is_last_only=candidates[0] not in whole)
    scores = as_numpy(output_format.scores(output)[:, -1])
    if (scores >= 0).all() and np.allclose(scores.sum(axis=-1), 1, atol=0.02):
        raise GincError(f"{name} returned probabilities; it should return {what}, so take the log")
    return output_format


def _members(output: Any) -> dict[int | str | None, Any]:
    """The parts of an output that could be its scores, by their `OutputFormat.key`."""
    if isinstance(output, Mapping):
        return {LOGITS: output[LOGITS]} if LOGITS in output else dict(output)
    if hasattr(output, LOGITS):
        return {LOGITS: getattr(output, LOGITS)}
    if isinstance(output, list):
        # NumPy reads a list with a row for each sequence as one array. Other lists are as tuples.
        with suppress(TypeError, ValueError, RuntimeError):
            stacked = np.asarray(output, dtype=np.float64)
            if stacked.ndim <= 3:
                return {None: stacked}
    if isinstance(output, tuple | list):
        return dict(enumerate(output))
    return {None: output}


def describe(output: Any) -> str:
    """An output in words, such as "a tuple of (shape (8, 1, 50), None)"."""
    if output is None:
        return "None"
    if hasattr(output, "shape"):
        return f"shape {tuple(output.shape)}"
    if isinstance(output, Mapping):
        parts = [f"{key}: {describe(member)}" for key, member in output.items()]
    elif hasattr(output, LOGITS):
        parts = [f"{LOGITS}: {describe(getattr(output, LOGITS))}"]
    elif isinstance(output, tuple | list):
        parts = [describe(member) for member in output[:4]]
        if len(output) > 4:
            parts.append("...")
    else:
        return f"a {type(output).__name__}"
    return f"a {type(output).__name__} of ({', '.join(parts)})"


def as_numpy(scores: Any) -> np.ndarray:
    """An array, or a tensor of any device and precision, in float64. NumPy has no bfloat16."""
    torch = sys.modules.get("torch")
    if torch and isinstance(scores, torch.Tensor):
        scores = scores.detach().cpu().double()
    return np.asarray(scores, dtype=np.float64)


class TooLongError(GincError):
    """A model failed on long sequences, and works on shorter ones."""

    limit: int
    """The most tokens that it read."""


def call_model(name: str, model: Callable[[Any], Any], tokens: Any) -> Any:
    """`model(tokens)`, with an error in words if the sequences are too long for it.

    Args:
        name: the model's, for errors.
        model: a callable on tokens.
        tokens: an array or a tensor (sequence, position).

    Raises:
        TooLongError: if it fails, and can read the start of a sequence but not a whole one.
    """

    def fails_at(length: int) -> bool:
        try:
            model(tokens[:1, :length])
        except _LENGTH_ERRORS:
            return True
        return False

    try:
        return model(tokens)
    except _LENGTH_ERRORS as error:
        length = tokens.shape[1]
        if fails_at(1) or not fails_at(length):
            raise
        limit = bisect.bisect_left(range(1, length), True, key=fails_at)
        too_long = TooLongError(
            f"{name} reads {limit} tokens, and fails on sequences of {length} "
            f"({type(error).__name__}: {error}); give it more positions, or shorter sequences"
        )
        too_long.limit = limit
        raise too_long from error

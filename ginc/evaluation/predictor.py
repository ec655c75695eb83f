"""What the scorer asks of a predictor, and the wrapper that makes one of a plain function."""

import copy
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np
from scipy.special import log_softmax

from ginc.data.documents import Documents
from ginc.data.world import World
from ginc.errors import GincError
from ginc.evaluation.outputs import LOGITS, as_numpy, call_model, describe, find_format

if TYPE_CHECKING:
    from torch import nn

_NUMBERS_AT_ONCE = 2**22
_BFLOAT16_EPSILON = 2**-7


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


def join_branches(stems: np.ndarray, branches: np.ndarray) -> np.ndarray:
    """(sequence, position) and (sequence, branch, position) to (sequence * branch, position)."""
    return np.c_[stems.repeat(branches.shape[1], axis=0), branches.reshape(-1, branches.shape[2])]


class Predictor:
    """Subclass this and define `predict`, or pass `ginc.evaluate` a plain function."""

    name: str = "model"
    causal: bool = True
    """Whether outputs ignore later tokens. If not, each query gets a pass of its own."""
    max_length: int | None = None
    """The longest sequence that it can read."""
    trained_length: int | None = None
    """The longest that it was trained on. Results on longer ones are marked `beyond_context`."""
    n_window_offsets: int = 1
    """At how many offsets in a document its training windows could start."""
    world: World | None = None
    """The world that it was trained on."""
    pretraining: World | None = None
    """That world under the prior of its corpus, if that differs. `bayes` is computed in it."""
    corpus: Callable[[], Documents] | None = None
    """Opens the documents that it was trained on."""
    details: Mapping[str, Any] = MappingProxyType({})
    """Columns to fill in each of its rows of results."""

    def predict(self, batch: Batch, positions: np.ndarray) -> np.ndarray:
        """Next-token log-probabilities (sequence, position wanted, token), after each position."""
        raise NotImplementedError

    def predict_branches(
        self, stems: Batch, branches: np.ndarray, positions: np.ndarray
    ) -> np.ndarray:
        """`predict` for each stem followed by each of its `branches` (sequence, branch, position).

        `positions` count within a branch, and the result is (sequence, branch, position, token).
        Override it if a stem can be read once for all its branches.
        """
        whole = replace(stems, tokens=join_branches(stems.tokens, branches))
        answer = _predict(self, whole, stems.tokens.shape[1] + positions)
        return answer.reshape(*branches.shape[:2], *answer.shape[1:])

    def activations(self, batch: Batch, positions: np.ndarray) -> list[np.ndarray]:
        """For probes: each layer's (sequence, position wanted, channel)."""
        return []

    def untrained(self) -> "Predictor | None":
        """For probes: the same architecture before training, as a control."""
        return None

    def history(self) -> Iterator[tuple[int, "Predictor"]]:
        """For studies along training: each earlier step, with the predictor as it was then."""
        return iter(())


class FunctionPredictor(Predictor):
    """Wraps a callable from tokens (sequence, position) to scores for the next token.

    A torch module gets a tensor, in evaluation mode; anything else gets a NumPy array. The scores
    are logits if a module returns them or if they are named so. Any others must be
    log-probabilities, since scores that are not normalised could as well be counts.
    """

    def __init__(
        self, function: Callable[[Any], Any], sample: Batch, positions: np.ndarray, vocab_size: int
    ) -> None:
        self.function = function
        self.name = getattr(function, "__name__", type(function).__name__)
        tokens = sample.tokens[:3]
        if tokens.shape[1] in (1, vocab_size):  # these lengths would not tell the axes apart
            tokens = np.resize(tokens, (len(tokens), 3 if vocab_size == 2 else 2))
        output = call_model(self.name, self._run, tokens)
        what = "logits" if _is_module(function) else "log-probabilities"
        self._format = find_format(self.name, output, tokens, vocab_size, what)
        self._vocab_size = self._format.scores(output).shape[-1]
        if isinstance(self._format.key, str):
            self._gives_logits = self._format.key == LOGITS
        else:
            self._gives_logits = _is_module(function)
        if self._format.is_last_only:
            self.causal = False
            return
        # A function that looks ahead would read the answers, so it is tested and not trusted.
        whole = self.predict(sample, positions)
        self.causal = all(
            np.allclose(
                np.exp(self.predict(sample.up_to(position), np.array([position]))[:, 0]),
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
                self._log_probabilities(batch.tokens[first : first + at_once], positions)
                for first in range(0, len(batch.tokens), at_once)
            ]
        )

    def activations(self, batch: Batch, positions: np.ndarray) -> list[np.ndarray]:
        if not _is_module(self.function):
            return []
        from ginc.evaluation.network import layer_outputs

        return layer_outputs(self.function, batch.tokens, positions)

    def untrained(self) -> "FunctionPredictor | None":
        if not hasattr(self.function, "untrained"):
            return None
        twin = copy.copy(self)
        twin.function = self.function.untrained()
        return twin

    def _run(self, tokens: np.ndarray) -> Any:
        if not _is_module(self.function):
            return self.function(tokens.copy())
        from ginc.evaluation.network import run_module

        (output,) = run_module(self.function, [(tokens,)])
        return output

    def _log_probabilities(self, tokens: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """(sequence, position wanted, token), from one call of the function."""
        output = call_model(self.name, self._run, tokens)
        scores = as_numpy(self._format.scores(output))
        expected = (len(tokens), 1) if self._format.is_last_only else tokens.shape
        if scores.shape[:-1] != expected:
            raise GincError(
                f"{self.name} should return shape (sequence, position, token) for tokens of "
                f"shape {tokens.shape}, not {describe(output)}"
            )
        # One that scores the last position alone is not `causal`, so it is asked for no other.
        if not self._format.is_last_only:
            scores = scores[:, positions]
        return log_softmax(scores, axis=-1) if self._gives_logits else scores


def _is_module(function: Any) -> "TypeGuard[nn.Module]":
    torch = sys.modules.get("torch")  # if it is not loaded, nothing here is a module
    return torch is not None and isinstance(function, torch.nn.Module)


def as_predictor(
    candidate: Any, sample: Batch, positions: np.ndarray, vocab_size: int
) -> Predictor:
    """A predictor that can read sequences as long as `sample`'s, or a plain function wrapped."""
    if not isinstance(candidate, Predictor):
        if not callable(candidate):
            raise GincError(f"a {type(candidate).__name__} is not a predictor or a function")
        few = replace(sample, tokens=sample.tokens[:8])
        return FunctionPredictor(candidate, few, positions, vocab_size)
    check_length(candidate, sample.tokens.shape[1])
    return candidate


def check_length(predictor: Predictor, length: int, keys: str = "n_examples") -> None:
    if predictor.max_length is not None and length > predictor.max_length:
        raise GincError(
            f"{predictor.name} reads at most {predictor.max_length} tokens, and these sequences "
            f"have {length}; lower {keys}"
        )


def check_distinct(predictors: Sequence[Predictor]) -> None:
    """Refuse predictors whose rows would agree in the columns `predictor`, `run` and `step`."""
    labels = [
        (predictor.name, predictor.details.get("run"), predictor.details.get("step"))
        for predictor in predictors
    ]
    for label in labels:
        if labels.count(label) > 1:
            raise GincError(f"two predictors are named {label[0]}, and their rows would look alike")


def ask(predictor: Predictor, batch: Batch, positions: np.ndarray, vocab_size: int) -> np.ndarray:
    """A predictor's log-probabilities (sequence, position, token), checked and in float64."""
    shape = (len(batch.tokens), len(positions), vocab_size)
    return _checked(predictor, _predict(predictor, batch, positions), shape)


def ask_branches(
    predictor: Predictor, stems: Batch, branches: np.ndarray, positions: np.ndarray, vocab_size: int
) -> np.ndarray:
    """The same of `predict_branches`."""
    answer = predictor.predict_branches(stems, branches, positions)
    return _checked(predictor, answer, (*branches.shape[:2], len(positions), vocab_size))


def _predict(predictor: Predictor, batch: Batch, positions: np.ndarray) -> np.ndarray:
    if predictor.causal:
        return as_numpy(predictor.predict(batch, positions))
    alone = [as_numpy(predictor.predict(batch.up_to(at), np.array([at]))) for at in positions]
    return np.concatenate(alone, axis=1)


def _checked(predictor: Predictor, answer: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    answer = as_numpy(answer)
    if answer.shape[:-1] != shape[:-1] or answer.shape[-1] < shape[-1]:
        raise GincError(f"{predictor.name} should return shape {shape}, not {answer.shape}")
    with np.errstate(over="ignore"):
        sums = np.exp(answer).sum(axis=-1, keepdims=True)
    worst = sums.flat[np.abs(sums - 1).argmax()]
    if np.isnan(worst):
        raise GincError(f"{predictor.name} returned NaN")
    # A log-probability is about -log(n_tokens), and bfloat16 rounds in proportion to that. Logits
    # that pass by chance do no harm: the last line is their log_softmax.
    if abs(worst - 1) > 0.02 + _BFLOAT16_EPSILON * np.log(answer.shape[-1]):
        raise GincError(
            f"{predictor.name} should return log-probabilities, and some of its exponentials sum "
            f"to {worst:.3g}; apply log_softmax to logits"
        )
    return answer - np.log(sums)

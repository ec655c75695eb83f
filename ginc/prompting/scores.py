"""A predictor's log-probabilities, computed for a few prompts at a time."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ginc import checks

_COPIES = 4  # of the whole array, that whoever asks for it may hold at once

PieceFunction = Callable[[slice, np.ndarray], np.ndarray]
"""From some rows of the prompts and their values (prompt, ...), to new values (prompt, ...)."""


@dataclass(frozen=True, eq=False)
class Scores:
    """An array (prompt, ..., token) that need never be held whole.

    With 50,000 tokens, the answers to the queries of one study can take 20 GB. Most uses need only
    a number for each query, such as the most probable token, and `reduce` gives that.
    """

    n_prompts: int
    at_once: int
    """The number of prompts in a piece."""
    compute: Callable[[slice], np.ndarray]
    """Gives the values of those rows. It is called again for each use."""

    def then(self, function: PieceFunction) -> "Scores":
        """The same, with `function` applied to each piece as it is computed."""
        return replace(self, compute=lambda rows: function(rows, self.compute(rows)))

    def reduce(self, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """(prompt, ...): apply to each piece a function that treats each prompt separately."""
        return self.then(lambda _, values: function(values)).whole()

    def whole(self) -> np.ndarray:
        """(prompt, ...): compute every piece, in order.

        Raises:
            GincError: If the array would not fit in memory.
        """
        first = self.compute(slice(0, self.at_once))
        n_bytes = _COPIES * self.n_prompts * first[0].nbytes
        checks.fits_in_memory("this study", n_bytes, "lower study.n_prompts")
        values = np.empty((self.n_prompts, *first.shape[1:]), first.dtype)
        values[: self.at_once] = first
        for start in range(self.at_once, self.n_prompts, self.at_once):
            rows = slice(start, start + self.at_once)
            values[rows] = self.compute(rows)
        return values

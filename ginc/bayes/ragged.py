"""Sequences of different lengths. The filter reads rectangles, so it reads each length in turn."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ginc import checks
from ginc.errors import GincError
from ginc.hmm.beliefs import Beliefs


class Group(NamedTuple):
    """The sequences that have one length."""

    rows: np.ndarray
    """(sequence,): where they stand among all the sequences"""
    tokens: np.ndarray
    """(sequence, position)"""

    @property
    def length(self) -> int:
        return self.tokens.shape[1]

    def locate(self, positions: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray]:
        """The requested positions that these sequences have, and their columns in the result."""
        if isinstance(positions, slice):
            present = np.arange(self.length)[positions]
            return present, np.arange(len(present))
        from_start = np.where(positions < 0, positions + self.length, positions)
        columns = np.flatnonzero((from_start >= 0) & (from_start < self.length))
        return from_start[columns], columns


def group_by_length(tokens: Any, vocab_size: int) -> list[Group]:
    """Check tokens in any of the forms that `infer` takes, and group the sequences by length."""
    if _is_flat(tokens):
        sequences = [tokens]
    elif _may_differ_in_length(tokens):
        sequences = list(tokens)
    else:
        array = checks.token_array(tokens, vocab_size)
        return [Group(np.arange(len(array)), array)]

    by_length: dict[int, dict[int, np.ndarray]] = defaultdict(dict)
    for row, sequence in enumerate(sequences):
        name = f"the tokens of sequence {row}"
        unpadded = _without_padding(sequence, row)
        ids = checks.integer_array(name, unpadded, ("position",), 0, vocab_size, takes_floats=False)
        by_length[len(ids)][row] = ids.astype(np.uint32)
    return [
        Group(np.array(list(by_row)), np.array(list(by_row.values())))
        for by_row in by_length.values()
    ]


def as_batch(tokens: Any) -> Any:
    """Give one flat sequence a first axis, and leave anything else as it is."""
    if not _is_flat(tokens):
        return tokens
    return tokens[None] if hasattr(tokens, "ndim") else [tokens]


def _is_flat(tokens: Any) -> bool:
    """Whether this is one sequence of ids, and not a collection of sequences."""
    if not isinstance(tokens, list | tuple | range) and getattr(tokens, "ndim", None) != 1:
        return False
    first = next(iter(tokens), 0)
    return not isinstance(first, list | tuple | range) and getattr(first, "ndim", 0) == 0


def _may_differ_in_length(tokens: Any) -> bool:
    if isinstance(tokens, list | tuple):
        return True
    n_axes = getattr(tokens, "ndim", None)
    is_array_of_sequences = n_axes == 1  # such as a column of a pandas table
    return is_array_of_sequences or (n_axes == 2 and bool(np.ma.is_masked(tokens)))


def _without_padding(sequence: Any, row: int) -> Any:
    """A sequence less the masked entries at its end."""
    if not np.ma.is_masked(sequence) or sequence.ndim != 1:
        return sequence
    length = sequence.count()
    if sequence.mask[:length].any():
        raise GincError(
            f"position {sequence.mask.argmax()} of sequence {row} is masked, and a later one is "
            "not; a mask may cover only the padding at the end of a sequence"
        )
    return sequence.data[:length]


def requested_positions(positions: Any, longest: int) -> np.ndarray | slice:
    """Check the `positions` of `infer`. Each must exist in the longest sequence."""
    if positions is None:
        return slice(None)
    if isinstance(positions, slice):
        return positions
    listed = [positions] if np.isscalar(positions) else positions
    checked = checks.integer_array("positions", listed, ("position",), -longest, longest)
    return checked.astype(np.int64)


def filter_groups(
    read: Callable[[np.ndarray, np.ndarray], Beliefs],
    groups: list[Group],
    positions: np.ndarray | slice,
    shape: tuple[int, int],
) -> Beliefs:
    """Filter each group, and put the sequences back in their order.

    Args:
        read: The filter, as a function of tokens (sequence, position) and positions.
        groups: The sequences.
        positions: Where to report. Negative ones count from the end of each sequence.
        shape: (sequence, position) of the result.

    Returns:
        The beliefs, with NaN and `possible` False at positions that a sequence does not have.
    """
    if len(groups) == 1:  # nothing to pad, so the result need not be copied
        return read(groups[0].tokens, groups[0].locate(positions)[0])
    log_likelihood, possible = np.empty(shape[0]), np.zeros(shape, dtype=bool)
    distributions: dict[str, np.ndarray] = {}
    for group in groups:
        present, columns = group.locate(positions)
        beliefs, cells = read(group.tokens, present), np.ix_(group.rows, columns)
        log_likelihood[group.rows], possible[cells] = beliefs.log_likelihood, beliefs.possible
        for name in ("concept_posterior", "next_token"):
            values = getattr(beliefs, name)
            if values is None:
                continue
            if name not in distributions:
                distributions[name] = np.full((*shape, values.shape[-1]), np.nan)
            distributions[name][cells] = values
    return Beliefs(
        log_likelihood,
        possible,
        distributions.get("concept_posterior"),
        distributions.get("next_token"),
    )

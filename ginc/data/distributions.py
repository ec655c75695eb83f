"""Read probabilities as people write them down, which is often rounded."""

from typing import Any

import numpy as np

from ginc.errors import GincError

_EXACT = 1e-12
"""Rows this close to 1 are left alone, so that ginc's own files come back bit for bit."""
_ALWAYS_ALLOWED = 1e-5
"""Enough for numbers that were once in single precision."""
_DECIMALS = range(2, 7)
"""From 2, because 0.5 and 0.4 are far more likely a slip than a rounding of 0.55 and 0.45."""
_MOST_BEHIND_ZEROS = 0.02
"""Most zeros are exact. Without this limit, a long row of them would excuse any shortfall."""
_MOST_ERROR = 0.1
"""In a long row the errors could add up to more, but only if nearly all had one sign."""
_SINGLE_PRECISION = 6e-8


def read_distribution(
    name: str, values: Any, shape: tuple[int, ...], by_row: bool = False
) -> np.ndarray:
    """Check probabilities, and rescale them to sum to 1 if rounding explains why they do not.

    For example, [0.33, 0.33, 0.33] becomes three thirds, and [0.333, 0.333, 0.324] is refused.

    Args:
        name: What to call them in a message.
        values: Nested lists, or an array.
        shape: The shape that they must have.
        by_row: Whether each row of a matrix is a distribution, and not the whole of it.

    Returns:
        An array of `shape`, in float64.

    Raises:
        GincError: If the shape is wrong, a number is negative, or a sum is too far from 1.
    """
    array = np.array(values, dtype=object)
    if array.shape != shape:
        raise GincError(f"{name} should have shape {shape}, not {array.shape}")
    array = array.astype(np.float64)
    if not (array >= 0).all():
        raise GincError(f"{name} should hold numbers of 0 or more")
    sums = array.sum(axis=1 if by_row else None, keepdims=True)
    errors = np.abs(sums.ravel() - 1)
    for row in np.flatnonzero(errors > _ALWAYS_ALLOWED):
        if not _is_rounded_distribution(array[row] if by_row else array):
            where = f"row {row} of {name}" if by_row else name
            raise GincError(
                f"{where} sums to {sums.flat[row]:.8g}, which is further from 1 than rounding "
                "can explain"
            )
    return array / sums if errors.max() > _EXACT else array


def _is_rounded_distribution(numbers: np.ndarray) -> bool:
    """Whether some distribution gives these numbers, when rounded to the decimals they show."""
    for decimals in _DECIMALS:
        if np.allclose(numbers, numbers.round(decimals), rtol=0, atol=_SINGLE_PRECISION):
            break
    else:
        return False
    half_unit = 0.5 * 10.0**-decimals  # the most by which rounding moves one number
    n_positive = np.count_nonzero(numbers)
    most_excess = min(n_positive * half_unit, _MOST_ERROR) + _ALWAYS_ALLOWED
    behind_zeros = min((numbers.size - n_positive) * half_unit, _MOST_BEHIND_ZEROS)
    return bool(-(most_excess + behind_zeros) <= numbers.sum() - 1 <= most_excess)

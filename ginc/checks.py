"""Checks on what callers pass in, made before it reaches a compiled loop or an allocation."""

import functools
import operator
from typing import Any

import numpy as np

from ginc.errors import GincError


def whole_number(name: str, value: Any, minimum: int) -> int:
    """Take 3 or 3.0 as the integer 3. A fraction, a boolean or one below `minimum` is refused."""
    number = as_integer(value)
    if number is None:
        raise GincError(f"{name} should be a whole number, not {value!r}")
    if number < minimum:
        raise GincError(f"{name} should be at least {minimum}, not {number}")
    return number


def as_integer(value: Any) -> int | None:
    """The integer that a single number stands for, or None if it stands for none."""
    if np.ma.is_masked(value):
        return None
    if getattr(value, "ndim", None) == 0:  # a number of NumPy or of torch
        value = value.item()
    if isinstance(value, bool):
        return None
    if isinstance(value, float):
        return int(value) if value.is_integer() else None
    try:
        return operator.index(value)
    except TypeError:
        return None


def integer_array(
    name: str, values: Any, axes: tuple[str, ...], low: int, high: int, takes_floats: bool = True
) -> np.ndarray:
    """Turn a list, a NumPy array or a torch tensor into a checked array of integers.

    Args:
        name: What to call the values in a message.
        values: The caller's input.
        axes: A name for each axis that it must have.
        low: The least value allowed.
        high: One more than the greatest value allowed.
        takes_floats: Whether 3.0 stands for 3.

    Returns:
        The array. One that already holds integers is not copied.

    Raises:
        GincError: If the shape or a value is wrong, or an entry is masked or a boolean.
    """
    _check_entries(name, values)
    try:
        array = np.asarray(values.cpu() if hasattr(values, "cpu") else values)
    except (TypeError, RuntimeError):  # a tensor that NumPy cannot hold is not one of integers
        raise GincError(
            f"{name} should be integers, not {getattr(values, 'dtype', 'these')}"
        ) from None
    except ValueError:
        raise GincError(f"the rows of {name} should have equal lengths") from None
    if array.ndim != len(axes):
        raise GincError(f"{name} should have shape ({', '.join(axes)}), not {array.shape}")
    if array.size == 0:
        return array.astype(np.int64)
    is_float = array.dtype.kind == "f"
    if is_float and takes_floats:
        is_whole = np.isfinite(array) & (array == array.round())
        if not is_whole.all():
            raise GincError(f"{name} should be integers, not {array[~is_whole][0]}")
    elif array.dtype.kind not in "iu":
        raise GincError(f"{name} should be integers, not {array.dtype}")
    for extreme in (int(array.min()), int(array.max())):
        if not low <= extreme < high:
            raise GincError(f"{name} should be from {low} to {high - 1}, and hold {extreme}")
    return array.astype(np.int64) if is_float else array


def refuse_mask(name: str, values: Any) -> None:
    """NumPy would drop the mask in silence."""
    if np.ma.is_masked(values):
        raise GincError(
            f"some entries of {name} are masked, and ginc cannot skip them; remove or fill them"
        )


def _check_entries(name: str, values: Any) -> None:
    """Refuse what `np.asarray` would hide: it drops a mask, and reads True among numbers as 1."""
    refuse_mask(name, values)
    if isinstance(values, list | tuple):
        types = set(map(type, values))
        if types & {bool, np.bool_}:
            raise GincError(f"{name} should be integers, not booleans")
        if any(issubclass(kind, list | tuple | np.ma.MaskedArray) for kind in types):
            for row in values:
                _check_entries(name, row)


def token_array(tokens: Any, vocab_size: int) -> np.ndarray:
    """(sequence, position). Floats are refused: they are more often one-hot rows than ids."""
    axes = ("sequence", "position")
    return integer_array("tokens", tokens, axes, 0, vocab_size, takes_floats=False)


@functools.cache
def _physical_memory() -> int:
    import psutil  # slow to load, and `ginc --help` does not need it

    return int(psutil.virtual_memory().total)


def fits_in_memory(what: str, n_bytes: int, way_round: str) -> None:
    """Refuse an allocation of over half of this machine's memory, and say how to avoid it."""
    if n_bytes > _physical_memory() // 2:
        raise GincError(
            f"{what} would take {n_bytes / 1e9:,.1f} GB, over half of this machine's memory; "
            + way_round
        )

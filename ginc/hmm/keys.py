"""Counter-based randomness: every sequence has a 64-bit key, and its draws follow from that alone.

So nothing depends on the thread count or the chunk size, and asking for more sequences, or longer
ones, extends what a smaller request gave. The generator is SplitMix64 (Steele, Lea and Flood).
"""

import hashlib

import numpy as np
from numba.extending import register_jitable

INCREMENT = np.uint64(0x9E3779B97F4A7C15)


@register_jitable
def scramble(counter):  # type: ignore[no-untyped-def]
    """64 random bits from a counter. Takes a uint64 array, or a scalar in compiled code."""
    bits = (counter ^ (counter >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def stream(*path: int | str) -> np.ndarray:
    """The key, shape (1,), of the stream that these seeds and names identify."""
    text = "/".join(str(part) for part in path).encode()
    return np.frombuffer(hashlib.blake2b(text, digest_size=8).digest(), dtype="<u8")


def split(keys: np.ndarray, stop: int, start: int = 0) -> np.ndarray:
    """Children number `start` to `stop` of each key: (...) to (..., child)."""
    children = np.arange(start + 1, stop + 1, dtype=np.uint64)
    return scramble(keys[..., None] + children * INCREMENT)


def uniform(keys: np.ndarray) -> np.ndarray:
    """One number in [0, 1) for each key."""
    return (scramble(keys) >> np.uint64(11)) * 2.0**-53


def categorical(keys: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """One index for each key. An index of probability 0 is never drawn."""
    cumulative = np.cumsum(probabilities)
    return np.searchsorted(cumulative / cumulative[-1], uniform(keys), side="right")

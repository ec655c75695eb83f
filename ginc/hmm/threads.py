"""Spread a compiled loop over threads.

The loops release the GIL and run on plain threads. Numba's own `prange` would compile more
slowly and put a second OpenMP runtime beside torch's.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numba

# About a millisecond of work: below it, a thread costs more than it saves.
_TOKENS_PER_THREAD = 200_000


def available_cores() -> int:
    """The cores that this process may run on, or NUMBA_NUM_THREADS if that is set."""
    return numba.config.NUMBA_NUM_THREADS


def over_rows(work: Callable[[slice], None], n_rows: int, cost_per_row: int) -> None:
    """Call `work` on slices that cover the rows. `cost_per_row` is in sampled tokens' worth."""
    n_threads = min(available_cores(), n_rows, n_rows * cost_per_row // _TOKENS_PER_THREAD)
    if n_threads <= 1:
        work(slice(0, n_rows))
        return
    slices = [
        slice(n_rows * thread // n_threads, n_rows * (thread + 1) // n_threads)
        for thread in range(n_threads)
    ]
    with ThreadPoolExecutor(n_threads - 1) as pool:
        others = pool.map(work, slices[1:])
        work(slices[0])
        list(others)

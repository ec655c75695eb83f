"""For ginc's own processes, and never for a program that imports it."""

import atexit
import gc
import os
import sys


def quicken() -> None:
    """Full garbage collections, on import and at exit, are a third of a short run's time."""
    youngest, middle, _ = gc.get_threshold()
    gc.set_threshold(youngest, middle, 1000)
    if os.environ.get("WORLD_SIZE", "1") == "1":  # a rank aborts if its process group outlives it
        atexit.register(_skip_last_collections)


def _skip_last_collections() -> None:
    if "triton" not in sys.modules:  # it would print every frozen object of its own as a leak
        gc.freeze()

"""For ginc's own processes, and never for a program that imports it."""

import atexit
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


def quicken() -> None:
    """Full garbage collections, on import and at exit, are a third of a short run's time."""
    youngest, middle, _ = gc.get_threshold()
    gc.set_threshold(youngest, middle, 1000)
    if os.environ.get("WORLD_SIZE", "1") == "1":  # a rank aborts if its process group outlives it
        atexit.register(_skip_last_collections)


def _skip_last_collections() -> None:
    if "triton" not in sys.modules:  # it would print every frozen object of its own as a leak
        gc.freeze()


@contextmanager
def lazy_torchmetrics() -> Iterator[None]:
    """For importing Lightning, which loads over a second of metrics that ginc never uses."""
    if sys.version_info < (3, 15):  # on a GPU image
        yield
        return
    mode, earlier_filter = sys.get_lazy_imports(), sys.get_lazy_imports_filter()
    sys.set_lazy_imports_filter(lambda importer, *_: str(importer).startswith("torchmetrics"))
    sys.set_lazy_imports("all")
    try:
        yield
    finally:
        sys.set_lazy_imports(mode)
        sys.set_lazy_imports_filter(earlier_filter)

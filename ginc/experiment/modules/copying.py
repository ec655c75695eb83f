"""Copy a user's module, so that the copy can take other weights."""

import copy
from pathlib import Path
from types import CellType, FunctionType
from typing import Any

from ginc.evaluation.network import Network
from ginc.training import checkpoint


def copy_of(network: Network) -> Network:
    """A deep copy, in which an attribute such as `lambda x: self.layer(x)` uses the copied layer.

    `copy.deepcopy` shares functions, so such a one would go on using the original's weights.
    """
    copies: dict[int, Any] = {}  # by the id of each original
    twin = copy.deepcopy(network, copies)
    for part in twin.module.modules():
        for name, value in list(vars(part).items()):
            if isinstance(value, FunctionType) and value.__closure__:
                setattr(part, name, _closed_over_copies(value, copies))
    return twin


def _closed_over_copies(function: FunctionType, copies: dict[int, Any]) -> FunctionType:
    originals = [cell.cell_contents for cell in function.__closure__ or ()]
    cells = tuple(CellType(copies.get(id(original), original)) for original in originals)
    twin = FunctionType(
        function.__code__, function.__globals__, function.__name__, function.__defaults__, cells
    )
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin


def with_weights(network: Network, path: Path) -> Network:
    """A copy of `network` with the weights in a file."""
    twin = copy_of(network)
    checkpoint.load_tensors(path, twin.module)
    return twin

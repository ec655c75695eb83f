"""Check a module against a folder that has no `module.json`, as format version 1 allows."""

import json
import math
import re
from pathlib import Path

from ginc.evaluation import results
from ginc.evaluation.losses import HeldOut
from ginc.evaluation.network import Network
from ginc.experiment.modules import identity
from ginc.experiment.modules.copying import with_weights
from ginc.experiment.modules.description import INNER
from ginc.training import checkpoint
from ginc.training.recorder import CHECKPOINT


def check_against_log(
    network: Network, stored_repr: str, held_out: HeldOut, context_length: int, folder: Path
) -> None:
    """Refuse a module with another `repr`, other frozen tensors, or another loss than the log's."""
    there, here = (
        re.sub(r" at 0x[0-9a-fA-F]+", "", text).splitlines()
        for text in (stored_repr, repr(network.module.get_submodule(INNER)))
    )
    for old_line, new_line in zip(there, here, strict=False):
        if old_line != new_line:
            cause = f"it has {old_line.strip()} there and {new_line.strip()} here"
            raise identity.refusal(folder, cause)
    scored = with_weights(network, folder / identity.UNTRAINED)
    running_buffers = identity.identify(scored, context_length).running_buffers
    identity.check_fixed_tensors(network, scored, running_buffers, folder)
    if not (folder / CHECKPOINT).exists():
        return

    tensors, metadata = checkpoint.load_tensors(folder / CHECKPOINT, scored.module)
    paths = {0: folder / identity.UNTRAINED, **checkpoint.snapshots(folder)}
    paths[len(tensors["losses"])] = folder / CHECKPOINT
    losses = {
        row["step"]: row["value"]
        for row in json.loads(metadata["log"])
        if (row["predictor"], row["metric"]) == (network.name, "loss") and row["step"] in paths
    }
    if not losses:
        print(f"{folder} has no held-out loss in {results.LOG}, so its module is known by its repr")
        return
    step = max(losses)
    checkpoint.load_tensors(paths[step], scored.module)
    loss = held_out.score(scored)[0]["value"]
    if not math.isclose(loss, losses[step], rel_tol=identity.tolerance(network.module) / 10):
        raise identity.refusal(
            folder,
            f"the weights of step {step} give a held-out loss of {losses[step]:.5f} there and "
            f"{loss:.5f} here, so its code or an attribute has changed",
        )

"""How do the verdicts and the shares of the `bayes` study move as a model trains?"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ginc.config.schema import Config
from ginc.data.world import World
from ginc.errors import GincError
from ginc.evaluation.predictor import Predictor
from ginc.evaluation.results import PARTS_OF_GAP
from ginc.evaluation.scorer import Scored
from ginc.studies import bayes
from ginc.studies.bayes.verdicts import MARGINS

_MOST_STEPS = 6
_KEPT = (*MARGINS, "gap_to_bayes", *PARTS_OF_GAP, *(f"{part}_share" for part in PARTS_OF_GAP))

check_world = bayes.check_world


def study(subject: Scored, world: World, config: Config) -> Iterator[dict[str, Any]]:
    history: list[tuple[Any, Predictor]] = (
        list(subject.history()) if isinstance(subject, Predictor) else []
    )
    if not history:
        raise GincError(
            "the convergence study needs the weights of earlier steps; train with "
            "launch.snapshots=true and eval.n_progress_points of 2 or more"
        )
    assert isinstance(subject, Predictor)
    history.append((subject.details.get("step"), subject))
    spaced = np.linspace(0, len(history) - 1, min(len(history), _MOST_STEPS)).round().astype(int)
    for step, model in (history[index] for index in spaced):
        for row in bayes.study(model, world, config):
            if row["predictor"] == model.name and row["metric"] in _KEPT:
                yield row | {"predictor": subject.name, **subject.details, "step": step}

"""One module for each question. Its `study(predictor, world, config)` yields rows of results."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ginc.errors import GincError
from ginc.progress import working

if TYPE_CHECKING:  # `ginc --help` reads this file, so it loads no library
    import pandas as pd

    from ginc.config.schema import Config
    from ginc.data.world import World

STUDIES = {
    "bayes": "verdicts on whether the model does Bayesian inference",
    "convergence": "those verdicts along training",
    "probes": "the posterior and the state belief, decoded from each layer",
    "positions": "loss and concentration along a document",
    "demonstrations": "which parts of the examples matter",
    "recognition": "recognising a task, against learning one",
    "retrieval": "learning from examples, against recalling",
    "ordering": "how much order matters, and ways to choose one",
    "selection": "ways to choose examples from a pool",
    "bias": "majority, recency and common-token bias, and calibration",
    "generalisation": "between the concepts that it saw and all that it might have",
    "format": "between reading a prompt as a document and as a prompt",
    "frequency": "accuracy against how often pretraining showed a thing",
    "descriptions": "what a token that names the concept is worth",
}
METHOD_STUDIES = ("demonstrations", "recognition", "retrieval", "ordering", "selection", "bias")
"""Those that take a user's methods."""
PROMPT_STUDIES = (*METHOD_STUDIES, "generalisation", "format", "frequency", "descriptions")
"""Those that have nothing to measure in a world without prompts."""


def check_study(name: str) -> None:
    if name not in STUDIES:
        raise GincError(f"no study {name!r}; the studies are {', '.join(STUDIES)}")


def check_study_of(name: str, pretraining: "World") -> None:
    """Refuse a study that this corpus does not allow. A module's `check_world` may say more."""
    from ginc.data.ginc_world import with_entities

    check_study(name)
    if name in PROMPT_STUDIES:
        with_entities(pretraining, f"the {name} study")
    if check_world := getattr(import_module(f"ginc.studies.{name}"), "check_world", None):
        check_world(pretraining)


def conduct(
    name: str, predictor: Any, world: "World", config: "Config", **options: Any
) -> "pd.DataFrame":
    """The study's table, with its name for `condition`."""
    from ginc.evaluation import results
    from ginc.evaluation.scorer import check_trained_on

    check_study(name)
    check_trained_on([predictor], world, "leave out world= to study it in its own")
    rows = import_module(f"ginc.studies.{name}").study(predictor, world, config, **options)
    found = []
    with working(f"the {name} study") as note:
        for row in rows:
            found.append(row | {"condition": name})
            note(f"{len(found):,} rows so far")
    return results.table(found)

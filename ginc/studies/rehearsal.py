"""Find out, before a model is trained, whether a study's prompts will fit in its context."""

from functools import lru_cache

import numpy as np

from ginc.config.schema import Config, StudyConfig
from ginc.data.world import World
from ginc.errors import GincError
from ginc.evaluation.predictor import Batch, Predictor
from ginc.studies import PROMPT_STUDIES, conduct


class _StandIn(Predictor):
    """Has the context of the model that is to be trained, and answers uniformly."""

    name = "GPT-2"

    def __init__(self, vocab_size: int, max_length: int) -> None:
        self._vocab_size, self.max_length = vocab_size, max_length

    def predict(self, batch: Batch, positions: np.ndarray) -> np.ndarray:
        shape = (len(batch.tokens), len(positions), self._vocab_size)
        return np.full(shape, -np.log(self._vocab_size))


def check_context(name: str, world: World, config: Config) -> None:
    """Do the study on two prompts, with a stand-in that reads `train.context_length` tokens.

    Only the study knows how long its methods make a prompt. The studies that read documents cut
    them to the context themselves.
    """
    if name in PROMPT_STUDIES:
        _rehearse(name, world, config.train.context_length, config.study.model_dump_json())


@lru_cache(maxsize=len(PROMPT_STUDIES))  # neighbours in a grid mostly ask the same
def _rehearse(name: str, world: World, context_length: int, study_settings: str) -> None:
    config = Config(study=StudyConfig.model_validate_json(study_settings))
    config.study.n_prompts = config.prompts.n_prompts = 2
    config.study.n_pool_concepts, config.eval.prompt_bayes = 1, False
    try:
        conduct(name, _StandIn(world.vocab_size, context_length), world, config)
    except GincError as error:
        raise GincError(
            f"the {name} study would fail: {error}, or raise train.context_length"
        ) from error

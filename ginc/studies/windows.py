"""A predictor beside `bayes` on windows of documents, where `bayes` is the true model."""

from functools import cached_property

import numpy as np

from ginc import checks
from ginc.config.schema import Config
from ginc.data.documents import Documents, DocumentSource
from ginc.data.ginc_world import with_entities
from ginc.data.prompts import Prompts
from ginc.data.world import World
from ginc.errors import GincError
from ginc.evaluation.exact import Bayes, DocumentBayes
from ginc.evaluation.predictor import Batch, Predictor, as_predictor, ask
from ginc.evaluation.read_out import ReadOut
from ginc.evaluation.scorer import Scored, pretraining_of
from ginc.hmm import keys


class Windows:
    """They follow the law of the predictor's training windows, and are no longer than those."""

    def __init__(self, subject: Scored, world: World, config: Config, longest: int) -> None:
        if isinstance(subject, str) and subject != "bayes":
            raise GincError(f"this study reads documents, and {subject} is no predictor of those")
        self.pretraining = pretraining_of([subject], world)
        self.n_offsets, self._settings = getattr(subject, "n_window_offsets", 1), config.eval
        self.bayes, self.seed = (
            DocumentBayes(self.pretraining, self.n_offsets),
            config.prompts.seed,
        )
        self._source = DocumentSource(self.pretraining, self.n_offsets)
        limits = (getattr(subject, name, None) for name in ("trained_length", "max_length"))
        self.length = min(filter(None, (longest, *limits)))
        powers = 2 ** np.arange(self.length.bit_length())
        read = np.unique(np.r_[powers, 3 * powers, self.length])
        self.spaced = read[read <= self.length] - 1
        """Positions after 1, 2, 3, 4, 6, 8, 12, ... tokens: beliefs change most at first."""
        self._sample = Batch(self.draw(24, "sample").tokens)
        self.subject: Predictor = self.bayes
        if subject != "bayes":
            self.subject = as_predictor(subject, self._sample, self.spaced, world.vocab_size)
            try:
                self.ask(self.subject, self._sample.tokens[:1], self.spaced)
            except TypeError as error:  # as from arithmetic on an `example_length` of None
                raise GincError(
                    f"this study reads documents, and {self.subject.name} fails on those: {error}"
                ) from error

    def draw(self, count: int, *name: str | int) -> Documents:
        """Each `name` gives independent windows."""
        world = self.pretraining
        checks.fits_in_memory(
            "this study", 32 * count * self.length * world.vocab_size, "lower prompts.n_prompts"
        )
        own = keys.split(keys.stream("windows", self.seed, *name), count)[0]
        documents = self._source.draw(own, self.length)
        return Documents(documents.tokens.astype(np.int64), documents.concepts)

    def lasting(self, documents: Documents) -> np.ndarray | None:
        """Their concepts, if `bayes` knows those and each holds for a whole window."""
        corpus = self.pretraining.corpus
        return None if corpus.fresh_concepts or corpus.switch_rate else documents.concepts

    def bayes_on(self, prompts: Prompts) -> Bayes:
        """It reads a prompt as such a window, as a perfect model of the documents would."""
        assumptions = (self._settings.bayes_floor, self._settings.emission_noise)
        world = with_entities(self.pretraining, "a prompt")
        bayes = Bayes(world.as_documents(), prompts, *assumptions, self.n_offsets)
        bayes.details = {**bayes.details, "approximation": self.bayes.details["approximation"]}
        return bayes

    def ask(self, predictor: Predictor, tokens: np.ndarray, positions: np.ndarray) -> np.ndarray:
        return ask(predictor, Batch(tokens), positions, self.pretraining.vocab_size)

    @cached_property
    def read_out(self) -> ReadOut:
        return ReadOut(self.bayes.concepts, self._sample.tokens, self.spaced)

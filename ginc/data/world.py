"""What every world has: named tokens, a prior over concepts, and the HMMs of its documents."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from ginc import checks
from ginc.config.keys import LAW_KEYS
from ginc.config.schema import CorpusConfig, WorldConfig
from ginc.errors import GincError
from ginc.hmm.mixture import Mixture


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class World(ABC):
    vocabulary: tuple[str, ...]
    prior: np.ndarray
    """(concept,)"""
    corpus: CorpusConfig = field(default_factory=CorpusConfig)
    """How documents show it; `prior` has taken its weights in. Not saved."""
    drawn_as: WorldConfig | None = None
    """The settings that drew it, if they are known. Not saved."""

    @property
    def noise(self) -> float:
        return self.corpus.noise

    @property
    def is_plain(self) -> bool:
        """Whether each training sequence is a walk of one of its concepts."""
        corpus = self.corpus
        is_mixed = corpus.prompt_share or corpus.packing != "none"
        return not (is_mixed or corpus.switch_rate or corpus.fresh_concepts)

    def law_settings(self) -> dict[str, Any]:
        return {key: getattr(self.corpus, key.removeprefix("corpus.")) for key in LAW_KEYS}

    def as_documents(self) -> Self:
        """Under a corpus of its documents alone."""
        return replace(
            self, corpus=self.corpus.model_copy(update={"prompt_share": 0, "packing": "none"})
        )

    def document_law(self, n_offsets: int = 1, stride: int = 1) -> Mixture:
        """Of documents, or of their `Mixture.windows`. Where concepts switch, it is one HMM."""
        law = self.document_mixture()
        law = law.merged(self.corpus.switch_rate) if self.corpus.switch_rate else law
        return law.windows(n_offsets, stride) if n_offsets > 1 else law

    @property
    def vocab_size(self) -> int:
        return len(self.vocabulary)

    @property
    def n_concepts(self) -> int:
        return len(self.prior)

    @property
    @abstractmethod
    def n_states(self) -> int: ...

    @abstractmethod
    def document_mixture(self) -> Mixture:
        """One component for each concept."""

    @abstractmethod
    def with_floor(self, floor: float) -> Self:
        """The same world with each of its chains `floored`."""

    @abstractmethod
    def _parameters(self, whole: bool) -> list[np.ndarray]: ...

    def fingerprint(self, whole: bool = False) -> str:
        """Equal for worlds with the same seen concepts; if `whole`, also prior and unseen ones."""
        digest = hashlib.sha256(repr(self).encode())
        for array in self._parameters(whole) + [self.prior] * whole:
            digest.update(array.astype("<f4").tobytes())  # coarse enough to ignore rounding
        return digest.hexdigest()[:16]

    def decode(self, tokens: Iterable[int]) -> str:
        checks.refuse_mask("tokens", tokens)
        return " ".join(self.vocabulary[token] for token in tokens)

    def with_prior(self, weights: Sequence[float] | None, name: str = "prior") -> Self:
        """The same world under other concept weights. None keeps its own."""
        if weights is None:
            return self
        checks.refuse_mask(name, weights)
        prior = np.array(weights, dtype=np.float64)
        if prior.shape != (self.n_concepts,):
            raise GincError(f"{name} has {prior.size} weights for {self.n_concepts} concepts")
        if not (np.isfinite(prior).all() and prior.min() >= 0 and prior.any()):
            raise GincError(f"{name} should be weights of 0 or more, with one above 0")
        return replace(self, prior=prior / prior.sum())


def floored(chain: np.ndarray, floor: float) -> np.ndarray:
    """A chain M over m states becomes `(1 - floor) M + floor / m`."""
    return (1 - floor) * chain + floor / chain.shape[-1]

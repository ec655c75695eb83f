"""Pretraining documents: a concept from the prior, then a walk of its HMM."""

from dataclasses import dataclass, replace

import numpy as np

from ginc import checks
from ginc.data.drawing import fresh_concepts
from ginc.data.ginc_world import with_entities
from ginc.data.world import World
from ginc.hmm import keys
from ginc.hmm.sampler import Sampler, smallest_type

FRESH = -1
_NUMBERS_AT_ONCE = 2**20


@dataclass(frozen=True, eq=False)
class Documents:
    tokens: np.ndarray
    """(document, position), in the smallest unsigned type that fits"""
    concepts: np.ndarray
    """(document,): that of the first token, or `FRESH` for one that the world does not list"""
    states: np.ndarray | None = None
    """(document, position), on request, numbered as in docs/formats.md"""
    world: World | None = None
    """The one that `sample_documents` drew them from"""

    def __len__(self) -> int:
        return len(self.tokens)


def sample_documents(
    world: World,
    n_documents: int,
    length: int,
    seed: int = 0,
    *,
    split: str = "train",
    hidden_states: bool = False,
) -> Documents:
    """Documents of `world`. Each `split` of a seed is independent of the others.

    More documents, or longer ones, extend those of a smaller request.
    """
    n_documents = checks.whole_number("n_documents", n_documents, 0)
    length = checks.whole_number("length", length, 1)
    checks.fits_in_memory(
        "these documents",
        n_documents * (length * bytes_per_token(world, hidden_states) + 64),
        "`ginc generate` writes a corpus to disk in pieces",
    )
    stream = keys.stream("documents", split, checks.whole_number("seed", seed, 0))
    drawn = DocumentSource(world).draw(keys.split(stream, n_documents)[0], length, hidden_states)
    return replace(drawn, world=world)


def bytes_per_token(world: World, hidden_states: bool) -> int:
    n_states = world.n_states * (world.n_concepts if world.corpus.switch_rate else 1)
    state_bytes = smallest_type(n_states).itemsize if hidden_states else 0
    return smallest_type(world.vocab_size).itemsize + state_bytes


class DocumentSource:
    """Draws a world's documents, or their windows at a uniform one of `n_offsets`."""

    def __init__(self, world: World, n_offsets: int = 1) -> None:
        self._world, self._n_offsets = world, n_offsets
        self._sampler = (
            None if world.corpus.fresh_concepts else Sampler(world.document_law(n_offsets))
        )

    def draw(
        self, document_keys: np.ndarray, length: int, hidden_states: bool = False
    ) -> Documents:
        """One for each of the (document,) keys."""
        concept_keys, walk_keys = np.ascontiguousarray(keys.split(document_keys, 2).T)
        if self._sampler is None:
            return self._of_fresh_concepts(concept_keys, walk_keys, length, hidden_states)
        law = self._sampler.mixture
        concepts = keys.categorical(concept_keys, law.prior)
        tokens, states = self._sampler.walk(concepts, walk_keys, length, hidden_states)
        if law.tags is not None:
            concepts = law.tags[self._sampler.walk(concepts, walk_keys, 1, True).states][:, 0]
        return Documents(tokens, concepts, states)

    def _of_fresh_concepts(
        self, concept_keys: np.ndarray, walk_keys: np.ndarray, length: int, hidden_states: bool
    ) -> Documents:
        world = with_entities(self._world, "corpus.fresh_concepts")
        assert world.drawn_as
        shape = (len(walk_keys), length)
        tokens = np.empty(shape, smallest_type(world.vocab_size))
        states = np.empty(shape, smallest_type(world.n_states)) if hidden_states else None
        at_once = max(1, _NUMBERS_AT_ONCE // (world.n_states + world.n_properties**2))
        for first in range(0, len(tokens), at_once):
            rows = slice(first, first + at_once)
            own = world.with_concepts(fresh_concepts(world.drawn_as, concept_keys[rows]))
            tokens[rows], visited = Sampler(own.document_law(self._n_offsets)).walk(
                np.arange(own.n_concepts), walk_keys[rows], length, hidden_states
            )
            if states is not None:
                states[rows] = visited
        return Documents(tokens, np.full(len(tokens), FRESH), states)

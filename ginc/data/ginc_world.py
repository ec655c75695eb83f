"""A GINC world: its parameters, and the mixtures of HMMs that they define."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ginc import checks
from ginc.data.world import World, floored
from ginc.errors import GincError
from ginc.hmm.mixture import Mixture

DELIMITER = 0
ANY_START = 0
"""As a start property: a uniform start over all states. No example starts on the delimiter."""


@dataclass(frozen=True, eq=False)
class Concepts:
    start: np.ndarray
    """(concept, entity, property)"""
    property_transitions: np.ndarray
    """(concept, property, next property)"""
    memory: np.ndarray | None = None
    """(concept, entity, property), where concepts have their own"""
    entity_transitions: np.ndarray | None = None
    """(concept, entity, next entity), where concepts have their own"""

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, index: slice | np.ndarray) -> "Concepts":
        return Concepts(**{name: array[index] for name, array in self.named_arrays().items()})

    def named_arrays(self) -> dict[str, np.ndarray]:
        """The fields that are set, by the names that they also have in a world file."""
        return {name: array for name, array in vars(self).items() if array is not None}

    def arrays(self) -> list[np.ndarray]:
        return list(self.named_arrays().values())

    def with_floor(self, floor: float) -> "Concepts":
        """The same concepts with each of their chains `floored`."""
        lifted = replace(self, property_transitions=floored(self.property_transitions, floor))
        if self.entity_transitions is None:
            return lifted
        return replace(lifted, entity_transitions=floored(self.entity_transitions, floor))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GincWorld(World):
    """The state (entity, property) emits `memory[entity, property]`; the two move independently."""

    memory: np.ndarray
    """(entity, property): token ids. Column 0 is the delimiter."""
    entity_transitions: np.ndarray
    """(entity, next entity), unless the concepts have their own. `entity_chains` covers both."""
    concepts: Concepts
    unseen_concepts: Concepts
    description_share: float = 0.0
    """That of documents which open with their concept's name. The names end the vocabulary."""

    @property
    def descriptions(self) -> np.ndarray:
        """(concept,): the ids of those names, if it has them."""
        return (
            np.arange(self.vocab_size)[-self.n_concepts :]
            if self.description_share
            else np.arange(0)
        )

    @property
    def n_entities(self) -> int:
        return self.memory.shape[0]

    @property
    def n_properties(self) -> int:
        return self.memory.shape[1]

    @property
    def n_states(self) -> int:
        return self.n_entities * (self.n_properties + len(self.descriptions))

    @property
    def label_space(self) -> np.ndarray:
        """The ids of the tokens that can be outputs."""
        return np.unique(self.memory if self.concepts.memory is None else self.concepts.memory)

    @property
    def unused_tokens(self) -> np.ndarray:
        """The ids of those that no state of a seen concept emits."""
        return np.setdiff1d(np.arange(self.vocab_size), np.r_[self.label_space, self.descriptions])

    @property
    def entity_chains(self) -> np.ndarray:
        """(concept, entity, next entity): the chain that each concept follows, shared or not."""
        if self.concepts.entity_transitions is not None:
            return self.concepts.entity_transitions
        shape = (self.n_concepts, self.n_entities, self.n_entities)
        return np.broadcast_to(self.entity_transitions, shape)

    @property
    def has_zero_transitions(self) -> bool:
        return not (self.entity_chains.all() and self.concepts.property_transitions.all())

    def __repr__(self) -> str:
        return (
            f"World(vocab_size={self.vocab_size}, n_entities={self.n_entities}, "
            f"n_properties={self.n_properties}, n_concepts={self.n_concepts})"
        )

    def _parameters(self, whole: bool) -> list[np.ndarray]:
        seen = [self.memory, self.entity_transitions, *self.concepts.arrays()]
        seen += [np.array(self.description_share)] * bool(self.description_share)
        return seen + self.unseen_concepts.arrays() * whole

    def with_floor(self, floor: float) -> Self:
        return replace(
            self,
            entity_transitions=floored(self.entity_transitions, floor),
            concepts=self.concepts.with_floor(floor),
            unseen_concepts=self.unseen_concepts.with_floor(floor),
        )

    def unseen(self) -> Self:
        """The world whose concepts, equally likely, are this one's unseen concepts."""
        if len(self.unseen_concepts) == 0:
            raise GincError(
                "this world has no unseen concepts; raise world.n_unseen_concepts "
                "or set prompts.conditions=gold"
            )
        return replace(self.with_concepts(self.unseen_concepts), unseen_concepts=self.concepts)

    def with_concepts(self, concepts: Concepts) -> Self:
        """Equally likely, and with no names."""
        prior = np.full(len(concepts), 1 / len(concepts))
        return replace(self, concepts=concepts, prior=prior, description_share=0.0)

    def document_mixture(self) -> Mixture:
        """One component for each concept."""
        concepts = self._described() if self.description_share else self.concepts
        return replace(self._mixture(self.prior, concepts), noise=self.noise)

    def _described(self) -> Concepts:
        """With one more property for each name: it emits the name, and only ever comes first."""
        own, count, size = self.concepts, self.n_concepts, self.n_properties
        opening = own.start.sum(axis=2, keepdims=True) * np.eye(count)[:, None]
        start = np.concatenate(
            [(1 - self.description_share) * own.start, self.description_share * opening], axis=2
        )
        chains = np.pad(own.property_transitions, ((0, 0), (0, count), (0, count)))
        chains[:, size:, :size] = own.start.sum(axis=1)[:, None]
        memory = self.memory[None] if own.memory is None else own.memory
        names = np.broadcast_to(self.descriptions, (*memory.shape[:2], count))
        memory = np.concatenate([memory, names], axis=2)
        return Concepts(start, chains, memory, self.concepts.entity_transitions)

    def example_mixture(self, concepts: np.ndarray, start_properties: np.ndarray) -> Mixture:
        """The law of one example, with a component for each (component,) pair given."""
        start = np.zeros((len(concepts), *self.memory.shape))
        start[np.arange(len(concepts)), :, start_properties] = 1 / self.n_entities
        start[start_properties == ANY_START] = 1 / self.memory.size
        weights = self.prior[concepts]
        return self._mixture(weights / weights.sum(), replace(self.concepts[concepts], start=start))

    def task_mixture(self) -> Mixture:
        """The same for every concept with every start property, concept by concept."""
        concepts, starts = np.indices((self.n_concepts, self.n_properties - 1)).reshape(2, -1)
        return self.example_mixture(concepts, starts + 1)

    def scrambled_mixture(self) -> Mixture:
        """The law of a `reference-ood` example: one entity, and uniform properties above 0."""
        row = np.r_[0, np.full(self.n_properties - 1, 1 / (self.n_properties - 1))]
        start = np.tile(row / self.n_entities, (1, self.n_entities, 1))
        mixture = self._mixture(
            np.ones(1), Concepts(start, np.tile(row, (1, self.n_properties, 1)))
        )
        return replace(mixture, outer_transitions=np.eye(self.n_entities))

    def _mixture(self, prior: np.ndarray, concepts: Concepts) -> Mixture:
        start = concepts.start.reshape(len(concepts), -1)
        memory = self.memory[None] if concepts.memory is None else concepts.memory
        memory = memory.reshape(len(memory), -1)
        emitted = np.sort(np.unique(memory, axis=0), axis=0).T if len(memory) > 1 else memory.T
        is_first = np.diff(emitted, axis=1, prepend=-1) != 0
        chances = ((memory[..., None] == emitted) & is_first).astype(float)
        outer_transitions, inner_transitions = self._factored_chains(concepts)
        return Mixture(
            prior=prior,
            start=start,
            outer_transitions=outer_transitions,
            inner_transitions=inner_transitions,
            emitted_tokens=emitted,
            emission_probabilities=np.broadcast_to(chances, (len(start), *emitted.shape)),
            vocab_size=self.vocab_size,
        )

    def _factored_chains(self, concepts: Concepts) -> tuple[np.ndarray, np.ndarray]:
        """Split the transitions into the chain that all concepts share and one for each concept.

        Concepts with their own entity chains share nothing. Each then has one chain over all the
        (entity, property) pairs, which leaves the numbering of the states as it is.

        Returns:
            The `Mixture`'s outer chain (outer, outer) and inner chains (concept, inner, inner).
        """
        if concepts.entity_transitions is None:
            return self.entity_transitions, concepts.property_transitions
        n_states = concepts.start[0].size
        checks.fits_in_memory(
            "concepts with their own entity chains",
            3 * 8 * len(concepts) * n_states**2,  # the sampler and the filter each keep a copy
            "use fewer concepts, or let them share one entity chain",
        )
        chains = np.einsum(
            "cef,cpq->cepfq", concepts.entity_transitions, concepts.property_transitions
        )
        return np.ones((1, 1)), chains.reshape(len(concepts), n_states, n_states)


def with_entities(world: World, what: str) -> GincWorld:
    """`world`, if it has what `what` needs."""
    if not isinstance(world, GincWorld):
        raise GincError(
            f"{what} needs entities and a delimiter, and a world of kind hmm_mixture has neither"
        )
    return world

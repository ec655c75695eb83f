"""Draw a GINC world from its settings, and further concepts of its kind."""

import itertools
import math
import string
from dataclasses import replace

import numpy as np

from ginc import checks
from ginc.config.schema import WorldConfig
from ginc.data.ginc_world import DELIMITER, Concepts, GincWorld, with_entities
from ginc.data.world import World, floored
from ginc.errors import GincError
from ginc.hmm import keys

_NUMBERS_AT_ONCE = 2**21


def draw_world(config: WorldConfig) -> GincWorld:
    """A world before its floor and prior. The order of draws is the paper's, and gives its worlds.

    RandomState is frozen, so a seed means the same world in every NumPy release.
    """
    random = np.random.RandomState(config.seed)
    memory = _draw_memory(random, config)
    concepts = _draw_concepts(random, config.n_chains or config.n_concepts, config)
    if config.n_chains:
        others = np.random.RandomState([config.seed, 2])
        memories = [memory, *(_draw_memory(others, config) for _ in range(config.n_memories - 1))]
        pairs = _pair(concepts, np.stack(memories))
        concepts, unseen = pairs[: config.n_concepts], pairs[::-1][: config.n_unseen_concepts]
    else:
        others = np.random.RandomState([config.seed, 1])
        unseen = _draw_concepts(others, config.n_unseen_concepts, config)
    drift = _draw_chain(np.random.RandomState(config.seed + 3), config.n_entities, config)
    if config.entity_zipf:  # a sum of permutations would visit all entities alike
        drift[:] = zipf(config.n_entities, config.entity_zipf)
    stay, n_named = config.entity_persistence, config.n_concepts * bool(config.description_share)
    return GincWorld(
        vocabulary=(*token_names(config.vocab_size), *(f"concept{i}" for i in range(n_named))),
        description_share=config.description_share,
        memory=memory,
        entity_transitions=(1 - stay) * drift + stay * np.eye(config.n_entities),
        concepts=concepts,
        unseen_concepts=unseen,
        prior=np.full(config.n_concepts, 1 / config.n_concepts),
    )


def zipf(count: int, exponent: float) -> np.ndarray:
    weights = np.arange(1.0, count + 1) ** -exponent
    return weights / weights.sum()


def fresh_concepts(config: WorldConfig, concept_keys: np.ndarray) -> Concepts:
    """One for each of the (concept,) keys, from the law of the world's own, floor included."""
    size, count = config.n_properties, config.n_permutations or config.n_properties
    sizes = [config.n_entities * size, count, count * size]
    n_pieces, starts, chains = 1 + len(concept_keys) * sum(sizes) * size // _NUMBERS_AT_ONCE, [], []
    for piece in np.array_split(concept_keys, min(n_pieces, max(1, len(concept_keys)))):
        start, weights, places = np.split(
            keys.uniform(keys.split(piece, sum(sizes))), np.cumsum(sizes)[:2], axis=1
        )
        permutations = np.eye(size)[places.reshape(-1, count, size).argsort(axis=2)]
        starts.append(_soft(start, config.start_temperature).reshape(-1, config.n_entities, size))
        chains.append(
            np.einsum("cn,cnpq->cpq", _soft(weights, config.transition_temperature), permutations)
        )
    start, chain = _weigh_entities(np.concatenate(starts), config), np.concatenate(chains)
    return Concepts(start, floored(chain, config.transition_floor))


def generalised(world: World, n_pool_concepts: int, name: str = "pool") -> GincWorld:
    """With every pair of its factors for concepts or, if it has none, a pool of fresh ones."""
    world = with_entities(world, "a pool of concepts")
    own = world.concepts
    if own.memory is not None:
        chains = own.property_transitions.reshape(len(own), -1)
        if own.entity_transitions is not None:  # the two chains together are then one factor
            chains = np.c_[chains, own.entity_transitions.reshape(len(own), -1)]
        _, firsts = np.unique(chains, axis=0, return_index=True)
        return world.with_concepts(_pair(own[firsts], np.unique(own.memory, axis=0)))
    if world.drawn_as is None:
        raise GincError("a pool of fresh concepts needs a drawn world, and not one from a file")
    size = n_pool_concepts * world.n_properties * (world.n_entities + world.n_properties)
    checks.fits_in_memory("this pool of concepts", 64 * size, "lower n_pool_concepts")
    pool = keys.split(keys.stream(name, world.drawn_as.seed), n_pool_concepts)[0]
    return world.with_concepts(fresh_concepts(world.drawn_as, pool))


def _pair(chains: Concepts, memories: np.ndarray) -> Concepts:
    """Every chain with every memory, diagonal by diagonal, so that each factor comes early."""
    index = np.arange(len(chains) * len(memories))
    shifted = index + index // math.lcm(len(chains), len(memories))
    return replace(chains[index % len(chains)], memory=memories[shifted % len(memories)])


def _draw_memory(random: np.random.RandomState, config: WorldConfig) -> np.ndarray:
    memory = random.randint(1, config.vocab_size, (config.n_entities, config.n_properties))
    memory[:, 0] = DELIMITER
    return memory.astype(np.int64)


def _weigh_entities(start: np.ndarray, config: WorldConfig) -> np.ndarray:
    """(concept, entity, property), with entities as frequent at the start as later."""
    if not config.entity_zipf:
        return start
    weighed = start * zipf(config.n_entities, config.entity_zipf)[:, None]
    return weighed / weighed.sum(axis=(1, 2), keepdims=True)


def token_names(vocab_size: int) -> tuple[str, ...]:
    """`/`, `a` to `z`, then strings of distinct letters: `ab`, `ac`, ... `ba`, `bc`, ..."""
    words = (
        "".join(letters)
        for length in itertools.count(1)
        for letters in itertools.permutations(string.ascii_lowercase, length)
    )
    return ("/", *itertools.islice(words, vocab_size - 1))


def _draw_concepts(random: np.random.RandomState, count: int, config: WorldConfig) -> Concepts:
    start = np.empty((count, config.n_entities, config.n_properties))
    chains = np.empty((count, config.n_properties, config.n_properties))
    for concept in range(count):
        start[concept].flat = _soft(random.rand(start[concept].size), config.start_temperature)
        chains[concept] = _draw_chain(random, config.n_properties, config)
    return Concepts(_weigh_entities(start, config), chains)


def _draw_chain(random: np.random.RandomState, size: int, config: WorldConfig) -> np.ndarray:
    chain, rows = np.zeros((size, size)), np.arange(size)
    for weight in _soft(random.rand(config.n_permutations or size), config.transition_temperature):
        chain[rows, random.permutation(size)] += weight
    return chain


def _soft(scores: np.ndarray, temperature: float) -> np.ndarray:
    gaps = scores - scores.max(axis=-1, keepdims=True)
    weights = np.exp(gaps / temperature) if temperature > 0 else (gaps == 0).astype(np.float64)
    return weights / weights.sum(axis=-1, keepdims=True)

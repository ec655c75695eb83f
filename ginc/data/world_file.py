"""`world.json`, and the world that a config describes."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from ginc import checks, files
from ginc.config.schema import MAX_WORLD_NUMBERS, Config
from ginc.data.distributions import read_distribution
from ginc.data.drawing import draw_world, generalised, zipf
from ginc.data.ginc_world import DELIMITER, Concepts, GincWorld
from ginc.data.hmm_world import Hmm, HmmWorld
from ginc.data.world import World
from ginc.errors import GincError

WORLD_FILE = "world.json"
_OPTIONAL = ("kind", "version", "prior")


def configured_world(config: Config) -> World:
    if config.corpus.dataset:
        return read_world(Path(config.corpus.dataset) / WORLD_FILE)
    settings = config.world
    world = read_world(Path(settings.file)) if settings.file else draw_world(settings)
    world = replace(world, drawn_as=None if settings.file else settings)
    return world.with_floor(settings.transition_floor).with_prior(settings.prior, "world.prior")


def pretraining_world[Kind: World](world: Kind, config: Config) -> Kind:
    """The world as documents show it: under the corpus's prior, noise and other settings."""
    corpus, is_drawn = config.corpus, not (config.world.file or config.corpus.dataset)
    world = replace(world, corpus=corpus, drawn_as=config.world if is_drawn else None)
    if corpus.fresh_concepts:
        return cast(Kind, generalised(world, config.eval.n_pool_concepts))
    world = world.with_prior(corpus.prior, "corpus.prior")
    if corpus.concept_zipf:
        return world.with_prior(
            (world.prior * zipf(world.n_concepts, corpus.concept_zipf)).tolist()
        )
    return world


def store_world(world: World, folder: Path) -> None:
    """Save the world of a dataset or a run, or check that it is the one saved there."""
    if not (folder / WORLD_FILE).exists():
        write_world(world, folder / WORLD_FILE)
    elif read_world(folder / WORLD_FILE).fingerprint(whole=True) != world.fingerprint(whole=True):
        raise GincError(f"the world has changed since {folder} was made; choose another --out")


def write_world(world: World, path: Path) -> None:
    def listed(concepts: Concepts) -> list[dict[str, Any]]:
        arrays = concepts.named_arrays()
        return [{name: arrays[name][index] for name in arrays} for index in range(len(concepts))]

    content: dict[str, Any] = {
        "kind": "ginc" if isinstance(world, GincWorld) else "hmm_mixture",
        "version": files.FORMAT_VERSION,
        "vocabulary": world.vocabulary,
        "prior": world.prior,
    }
    if isinstance(world, GincWorld):
        content |= {"memory": world.memory, "entity_transitions": world.entity_transitions}
        content |= {name: listed(getattr(world, name)) for name in ("concepts", "unseen_concepts")}
        content |= {"description_share": world.description_share} if world.description_share else {}
    elif isinstance(world, HmmWorld):
        content["concepts"] = [hmm._asdict() for hmm in world.concepts]
    files.write_text(path, json.dumps(content, default=np.ndarray.tolist) + "\n")


def read_world(path: Path) -> World:
    with files.reading(path, TypeError, RecursionError):
        content = read_json(path.read_bytes())
        kind = content.get("kind", "ginc") if isinstance(content, dict) else "ginc"
        if kind not in ("ginc", "hmm_mixture"):
            raise GincError(f"its kind is {kind!r}, and this ginc reads 'ginc' and 'hmm_mixture'")
        return parse_ginc_world(content) if kind == "ginc" else _parse_hmm_world(content)


def read_json(content: bytes | str) -> Any:
    return json.loads(content, object_pairs_hook=_without_repeats)


def _shared_fields(content: dict[str, Any]) -> dict[str, Any]:
    """The vocabulary, and a uniform prior."""
    files.check_version(content.get("version", 1))
    vocabulary, n_concepts = tuple(content["vocabulary"]), len(content["concepts"])
    if len({name for name in vocabulary if isinstance(name, str)}) < len(vocabulary):
        raise GincError("vocabulary should be a list of distinct strings")
    if n_concepts == 0:
        raise GincError("concepts should hold at least one concept")
    return {"vocabulary": vocabulary, "prior": np.full(n_concepts, 1 / n_concepts)}


def parse_ginc_world(content: Any) -> GincWorld:
    required = ("vocabulary", "memory", "entity_transitions", "concepts")
    _check_keys("a world", content, required, (*_OPTIONAL, "unseen_concepts", "description_share"))
    shared = _shared_fields(content)
    share = content.get("description_share", 0.0)
    if type(share) not in (int, float) or not 0 <= share <= 1:
        raise GincError(f"description_share should be a number from 0 to 1, not {share!r}")
    n_tokens = len(shared["vocabulary"]) - len(shared["prior"]) * bool(share)  # names are last
    memory = _memory("memory", content["memory"], n_tokens)
    entities = read_distribution(
        "entity_transitions", content["entity_transitions"], (len(memory),) * 2, by_row=True
    )
    unseen = content.get("unseen_concepts", [])
    world = GincWorld(
        **shared,
        memory=memory,
        description_share=share,
        entity_transitions=entities,
        concepts=_concepts("concept", content["concepts"], memory, entities, n_tokens),
        unseen_concepts=_concepts("unseen concept", unseen, memory, entities, n_tokens),
    )
    return world.with_prior(content.get("prior"))


def _parse_hmm_world(content: dict[str, Any]) -> HmmWorld:
    _check_keys("a world of kind hmm_mixture", content, ("vocabulary", "concepts"), _OPTIONAL)
    shared, hmms = _shared_fields(content), []
    for index, entry in enumerate(content["concepts"]):
        _check_keys(f"concept {index}", entry, Hmm._fields)
        n_states = np.array(entry["start"], dtype=object).size
        shapes = ((n_states,), (n_states, n_states), (n_states, len(shared["vocabulary"])))
        arrays = (
            read_distribution(
                f"concept {index}'s {name}", entry[name], shape, by_row=name != "start"
            )
            for name, shape in zip(Hmm._fields, shapes, strict=True)
        )
        hmms.append(Hmm(*arrays))
    world = HmmWorld(**shared, concepts=tuple(hmms))
    numbers = world.n_concepts * world.n_states * (world.n_states + world.vocab_size)
    if numbers > MAX_WORLD_NUMBERS:
        raise GincError(
            f"its HMMs take {numbers:,} numbers, and the limit is {MAX_WORLD_NUMBERS:,}"
        )
    return world.with_prior(content.get("prior"))


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content: dict[str, Any] = {}
    for key, value in pairs:
        if key in content:
            raise GincError(f"{key} is set twice")
        content[key] = value
    return content


def _check_keys(
    what: str, content: Any, required: tuple[str, ...], optional: tuple[str, ...] = ()
) -> None:
    for key in required:
        if not isinstance(content, dict) or key not in content:
            raise GincError(f"{what} needs the key {key}")
    for key in content.keys() - {*required, *optional}:
        raise GincError(f"{what} has no key {key}; its keys are {', '.join(required + optional)}")


def _memory(name: str, values: Any, n_tokens: int) -> np.ndarray:
    memory = checks.integer_array(name, values, ("entity", "property"), 0, n_tokens)
    if memory.shape[1] < 2 or (memory[:, 0] != DELIMITER).any():
        raise GincError(f"{name} should have two columns or more, and token 0 in the first")
    return memory


def _concepts(
    what: str, entries: list[Any], memory: np.ndarray, entity_chain: np.ndarray, n_tokens: int
) -> Concepts:
    """Read a list of concepts.

    Args:
        what: What to call one of them in a message.
        entries: Their objects in the file.
        memory: (entity, property), the world's, for a concept that gives none.
        entity_chain: (entity, next entity), the world's, for a concept that gives none.
        n_tokens: How many tokens a memory may use.
    """
    n_entities, n_properties = memory.shape
    start = np.empty((len(entries), n_entities, n_properties))
    chains = np.empty((len(entries), n_properties, n_properties))
    memories, entity_chains = {}, {}
    for index, entry in enumerate(entries):
        name = f"{what} {index}"
        optional = ("memory", "entity_transitions")
        _check_keys(name, entry, ("start", "property_transitions"), optional)
        if "memory" in entry:
            memories[index] = _memory(f"{name}'s memory", entry["memory"], n_tokens)
            if memories[index].shape != memory.shape:
                raise GincError(f"{name}'s memory should have shape {memory.shape}")
        if "entity_transitions" in entry:
            entity_chains[index] = read_distribution(
                f"{name}'s entity_transitions",
                entry["entity_transitions"],
                entity_chain.shape,
                by_row=True,
            )
        start[index] = read_distribution(f"{name}'s start", entry["start"], start.shape[1:])
        chains[index] = read_distribution(
            f"{name}'s property_transitions",
            entry["property_transitions"],
            chains.shape[1:],
            by_row=True,
        )

    def stacked(given: dict[int, np.ndarray], default: np.ndarray) -> np.ndarray | None:
        if not given:
            return None
        return np.stack([given.get(index, default) for index in range(len(entries))])

    return Concepts(start, chains, stacked(memories, memory), stacked(entity_chains, entity_chain))

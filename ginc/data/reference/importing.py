"""Read a folder in the reference's format, and check that its parts belong together."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ginc import checks, files
from ginc.config.parsing import stored_settings, validate
from ginc.data import reference
from ginc.data.dataset import Dataset
from ginc.data.documents import Documents
from ginc.data.ginc_world import ANY_START, DELIMITER, GincWorld, with_entities
from ginc.data.prompts import (
    Prompts,
    prompt_length,
    separator_positions,
    source_world,
    true_labels,
    true_outputs,
)
from ginc.data.reference import pickles
from ginc.data.reference.ablations import corpus_settings, first_impossible
from ginc.data.reference.conditions import plausible_conditions
from ginc.data.world_file import (
    WORLD_FILE,
    parse_ginc_world,
    pretraining_world,
    read_json,
    read_world,
)
from ginc.errors import GincError
from ginc.hmm.sampler import smallest_type

CORPUS_KEYS = ("corpus.prior", "corpus.noise")
"""What the reference's files do not say about their documents."""
_MEMORY = "fixed_params.pkl"


def read_reference(source: Path, given: dict[str, Any], out: Path) -> tuple[Dataset, str]:
    """The dataset, to be saved in `out`, and a digest of its content."""
    manifest = files.read_manifest(source)
    if manifest["kind"] == "export":
        if not manifest["is_whole"]:
            raise GincError(f"{source} is unfinished; run the command that made it again")
        world = with_entities(read_world(source / WORLD_FILE), "the reference's format")
        stored = stored_settings(manifest)
        for key in ("corpus.switch_rate", "corpus.fresh_concepts", "world.description_share"):
            if stored[key]:
                raise GincError(f"{source} has {key}, which import cannot check; use its dataset")
        given = {key: stored[key] for key in (*CORPUS_KEYS, "corpus.concept_zipf")} | given
    elif (source / _MEMORY).exists():
        world = _read_world(source)
    else:
        raise GincError(f"{source} is not in the reference's format: it has no {_MEMORY}")

    paths = [source / f"{stem}.json" for stem in reference.DOCUMENT_FILES.values()]
    train, validation = splits = [_read_documents(path, world) for path in paths]
    has_states = all(each.states is not None for each in splits if len(each))
    if not has_states:
        train, validation = (Documents(each.tokens, each.concepts) for each in splits)
    sizes = {
        "corpus.n_documents": len(train),
        "corpus.document_length": train.tokens.shape[1],
        "corpus.n_validation_documents": len(validation),
        "corpus.validation_length": validation.tokens.shape[1],
        "corpus.hidden_states": has_states,
    }
    config = validate(sizes | corpus_settings(world, splits, given))
    for path, documents in zip(paths, splits, strict=True):
        if (index := first_impossible(pretraining_world(world, config), documents)) is not None:
            raise GincError(
                f"document {index + 1} of {path} is impossible under its concept, so the documents "
                "and the parameters are not of one dataset"
            )

    sets = _read_prompt_files(source, world, trusts_names=manifest["kind"] == "export")
    digest = hashlib.sha256(repr((world.fingerprint(whole=True), list(sets))).encode())
    for part in (train, validation, *sets.values()):
        for array in vars(part).values():
            digest.update(array.tobytes() if isinstance(array, np.ndarray) else b"")
    dataset = Dataset(out, world, train, validation, {}, sets, config.flat("corpus"))
    return dataset, digest.hexdigest()[:16]


def _read_world(source: Path) -> GincWorld:
    memory = pickles.read_array(source / _MEMORY)
    with files.reading(path := source / reference.TOKENIZER, KeyError, TypeError, AttributeError):
        ids = read_json(path.read_bytes())["model"]["vocab"]
        if sorted(ids.values()) != list(range(len(ids))) or ids[reference.END_OF_TEXT] != 0:
            raise GincError(f"its ids should run from 0, with {reference.END_OF_TEXT} first")
    content: dict[str, Any] = {
        "vocabulary": sorted(ids, key=ids.get)[1:],
        "memory": memory,
    }
    for key, prefix in (("concepts", "id"), ("unseen_concepts", "ood")):
        if key == "unseen_concepts" and not any(source.glob("ood_*.pkl")):
            continue
        chains = pickles.read_pairs(path := source / f"{prefix}_params.pkl")
        starts = pickles.read_starts(source / f"{prefix}_hmms.pkl")
        with files.reading(path):
            if len(chains) != len(starts) or any(each.size != memory.size for each in starts):
                raise GincError(f"it does not match {prefix}_hmms.pkl and {_MEMORY}")
        content[key] = []
        for start, (properties, entities) in zip(starts, chains, strict=True):
            concept = {"start": start.reshape(memory.shape), "property_transitions": properties}
            # The first entity chain is the world's. With `--prior_values` the others differ.
            if not np.array_equal(content.setdefault("entity_transitions", entities), entities):
                concept["entity_transitions"] = entities
            content[key].append(concept)
    with files.reading(source, TypeError):
        return parse_ginc_world(content)


def _read_rows(path: Path, world: GincWorld) -> Iterator[tuple[str, dict[str, Any], np.ndarray]]:
    """Where each record is, its fields, and the ids of its text."""
    ids, dtype = (
        {name: i for i, name in enumerate(world.vocabulary)},
        smallest_type(world.vocab_size),
    )
    with files.reading(path), path.open(encoding="utf-8-sig") as lines:
        for number, line in enumerate(lines, start=1):
            if line.strip():
                try:
                    row = read_json(line)
                    tokens = np.fromiter(map(ids.__getitem__, row["text"].split()), dtype)
                except KeyError as error:
                    fault = f"the unknown token {error}" if "text" in row else "no text"
                    raise GincError(f"line {number} has {fault}") from None
                except (ValueError, TypeError, AttributeError, RecursionError) as error:
                    raise GincError(f"line {number} is not a JSON record: {error}") from None
                yield f"line {number} of {path}", row, tokens


def _number(where: str, name: str, value: Any, low: int, high: float) -> int:
    number = checks.as_integer(value)
    if number is None or not low <= number < high:
        raise GincError(f"{where}: {name} should be from {low} to {high - 1}, not {value!r}")
    return number


def _read_documents(path: Path, world: GincWorld) -> Documents:
    """An absent file holds no documents: the published folder has no train.json."""
    tokens: list[np.ndarray] = []
    concepts, states, state_type = [], [], smallest_type(world.memory.size)
    for where, row, ids in _read_rows(path, world) if path.exists() else ():
        if len(ids) < 2 or (tokens and len(ids) != len(tokens[0])):
            raise GincError(f"{where} has {len(ids)} tokens; documents need one length, above 1")
        tokens.append(ids)
        concepts.append(_number(where, "hmm_idx", row.get("hmm_idx"), 0, world.n_concepts))
        if "hiddens" in row:
            name = f"{where}: hiddens"
            walk = checks.integer_array(name, row["hiddens"], ("position",), 0, world.memory.size)
            if len(walk) != len(ids):
                raise GincError(f"{name} has {len(walk)} states for {len(ids)} tokens")
            states.append(walk.astype(state_type))
    shape = (len(tokens), len(tokens[0]) if tokens else 2)
    return Documents(
        np.array(tokens, smallest_type(world.vocab_size)).reshape(shape),
        np.array(concepts, np.int64),
        np.array(states, state_type).reshape(shape) if len(states) == len(tokens) else None,
    )


class _PromptRecord(NamedTuple):
    """One line of a file of prompts, before its condition is known."""

    where: str
    tokens: np.ndarray
    """(position,)"""
    label: int
    concept: int
    first_property: Any
    """`slot_pattern[0]`, not yet checked: a `reference-ood` prompt needs none."""


def _read_prompt_files(
    source: Path, world: GincWorld, trusts_names: bool
) -> dict[tuple[str, int, int], Prompts]:
    """Read every file of prompts in a folder.

    Args:
        source: The folder.
        world: The world that its parameters describe.
        trusts_names: Whether a file's name settles its condition, as it does in ginc's exports.

    Returns:
        The sets, in order of (condition, example length, number of examples).
    """
    sets: dict[tuple[str, int, int], Prompts] = {}
    paths: dict[tuple[str, int, int], Path] = {}
    for condition, prefix in reference.PROMPT_FILES.items():
        for path in sorted(source.glob(f"{prefix}{reference.PROMPT_INFIX}*.json")):
            for prompts in _read_prompts(path, world, condition, trusts_names):
                key = (prompts.condition, prompts.example_length, prompts.n_examples)
                if key in sets:
                    raise GincError(
                        f"{paths[key]} and {path} both hold {prompts.condition} prompts of "
                        f"example length {prompts.example_length}; move one of them away"
                    )
                sets[key], paths[key] = prompts, path
    return dict(sorted(sets.items()))


def _read_prompts(
    path: Path, world: GincWorld, named_condition: str, trusts_name: bool
) -> list[Prompts]:
    """A set for each number of examples in the file, under the first condition that fits."""
    ending = path.stem.split(reference.PROMPT_INFIX)[1]
    if not ending.isdecimal() or (length := int(ending)) < 2:
        raise GincError(f"the name of {path} should end with an example length")
    with files.reading(path):
        n_concepts = source_world(world, named_condition).n_concepts
    groups = _read_prompt_records(path, world, length, n_concepts)
    conditions = [named_condition]
    if named_condition == "reference-ood" and not trusts_name:
        batches = [_tokens_and_concepts(records) for records in groups.values()]
        conditions = plausible_conditions(world, batches, length)
    refusals = []
    for condition in conditions:
        try:
            return [
                _labelled_prompts(records, world, condition, length, n_examples)
                for n_examples, records in groups.items()
            ]
        except GincError as refusal:
            refusals.append(refusal)
    raise refusals[0]


def _read_prompt_records(
    path: Path, world: GincWorld, length: int, n_concepts: int
) -> dict[int, list[_PromptRecord]]:
    """The lines of a file whose examples have `length` tokens, by their number of examples."""
    groups = defaultdict(list)
    for where, row, ids in _read_rows(path, world):
        count = _number(where, "n_examples", row.get("n_examples"), 0, np.inf)
        is_laid_out = len(ids) == prompt_length(count, length)
        if not is_laid_out or (ids[separator_positions(len(ids), length)] != DELIMITER).any():
            raise GincError(f"{where} is not {count} examples of {length} tokens and a query")
        if row.get("label") not in world.vocabulary:
            raise GincError(f"{where} has the unknown label {row.get('label')!r}")
        label = world.vocabulary.index(row["label"])
        concept = _number(where, "hmm_id", row.get("hmm_id"), 0, n_concepts)
        pattern = row.get("slot_pattern")
        first_property = pattern[0] if isinstance(pattern, list) and pattern else None
        groups[count].append(_PromptRecord(where, ids, label, concept, first_property))
    return groups


def _tokens_and_concepts(records: list[_PromptRecord]) -> tuple[np.ndarray, np.ndarray]:
    """(prompt, position) and (prompt,)"""
    tokens = np.array([record.tokens for record in records])
    return tokens, np.array([record.concept for record in records])


def _labelled_prompts(
    records: list[_PromptRecord], world: GincWorld, condition: str, length: int, n_examples: int
) -> Prompts:
    """Label every query of these records, and check the file's labels against the last ones."""
    source = source_world(world, condition)
    tokens, concepts = _tokens_and_concepts(records)
    theirs = np.array([record.label for record in records])
    starts = np.full(len(records), ANY_START)
    if condition != "reference-ood":
        starts[:] = [
            _number(record.where, "slot_pattern[0]", record.first_property, 1, world.n_properties)
            for record in records
        ]
    labels = np.empty((len(records), n_examples + 1), dtype=np.int64)
    prompts = Prompts(tokens, labels, concepts, starts, length, condition, world)
    inputs = prompts.examples()[..., :-1]
    labels[:] = true_labels(source, concepts, starts, inputs)
    # Rounding may have broken a tie the other way for them. Theirs then stands.
    for rows, outputs in true_outputs(source, concepts, starts, inputs[:, -1:]):
        at, is_impossible = np.arange(len(rows)), np.isnan(outputs[:, 0, 0])
        is_right = outputs[at, 0, theirs[rows]] > outputs[at, 0, labels[rows, -1]] - 1e-9
        is_right |= is_impossible & (theirs[rows] == DELIMITER) & (starts[rows] == ANY_START)
        if not is_right.all():
            where = records[rows[~is_right][0]].where
            raise GincError(f"the label on {where} is not its concept's most probable output")
    labels[:, -1] = theirs
    return prompts

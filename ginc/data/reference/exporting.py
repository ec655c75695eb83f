"""Write a dataset as the reference's documents, prompts and tokenizer."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ginc import files
from ginc.data import reference
from ginc.data.dataset import Dataset
from ginc.data.documents import Documents
from ginc.data.ginc_world import DELIMITER, GincWorld, with_entities
from ginc.data.prompts import Prompts
from ginc.data.world_file import store_world
from ginc.errors import GincError

_ONE_WORD = re.compile(r"\w+|[^\w\s]+")  # what the tokenizer's `Whitespace` rule leaves whole


def write_reference(dataset: Dataset, folder: Path) -> None:
    world = with_entities(dataset.world, "the reference's format")
    for name in itertools.filterfalse(_ONE_WORD.fullmatch, world.vocabulary):
        raise GincError(f"the reference's tokenizer would split the token {name!r}; rename it")
    stored = files.check_writable_as(folder, "export")
    dataset.check()
    settings = dataset.settings | {"dataset": files.read_manifest(dataset.folder).get("imported")}
    files.check_same_settings(folder, stored.get("settings", {}), settings)
    files.write_manifest(folder, "export", settings=settings, is_whole=False)
    store_world(world, folder)
    files.write_text(folder / reference.TOKENIZER, json.dumps(_tokenizer(world)))

    for split, stem in reference.DOCUMENT_FILES.items():
        _write(folder / stem, _document_rows(world, getattr(dataset, split)), world)
    by_file = itertools.groupby(dataset.prompts_by_count().items(), lambda item: item[0][:2])
    for (condition, length), sets in by_file:
        stem = f"{reference.PROMPT_FILES[condition]}{reference.PROMPT_INFIX}{length}"
        _write(folder / stem, (row for _, each in sets for row in _prompt_rows(each)), world)
    files.write_manifest(folder, "export", settings=settings, is_whole=True)


def _write(stem: Path, rows: Iterable[dict[str, Any]], world: GincWorld) -> None:
    """JSON lines for the reference's Transformers, and the texts end to end for its LSTM."""
    with (
        files.atomic(stem.with_suffix(".json")) as lines_path,
        files.atomic(stem.with_suffix(".txt")) as text_path,
        lines_path.open("w", encoding="utf-8") as lines,
        text_path.open("w", encoding="utf-8") as text,
    ):
        for row in rows:
            lines.write(json.dumps(row, separators=(",", ":")) + "\n")
            text.write(f"{row['text']} {world.vocabulary[DELIMITER]} ")


def _document_rows(world: GincWorld, documents: Documents) -> Iterator[dict[str, Any]]:
    for index, (tokens, concept) in enumerate(
        zip(documents.tokens, documents.concepts, strict=True)
    ):
        row = {"text": world.decode(tokens.tolist()), "hmm_idx": int(concept), "hmm_type": "ID"}
        if documents.states is not None:
            row["hiddens"] = documents.states[index].tolist()
        yield row


def _prompt_rows(prompts: Prompts) -> Iterator[dict[str, Any]]:
    world, names = prompts.world, prompts.world.vocabulary
    for index, tokens in enumerate(prompts.tokens.tolist()):
        row = {
            "text": world.decode(tokens),
            "label": names[prompts.labels[index, -1]],
            "x": [names[token] for token in tokens[1 - prompts.example_length :]],
            "slot_pattern": [int(prompts.start_properties[index])],
            "hmm_type": f"{reference.PROMPT_FILES[prompts.condition].upper()}_sample",
            "n_examples": prompts.n_examples,
            "hmm_id": int(prompts.concepts[index]),
        }
        if prompts.states is not None:
            entities, properties = divmod(prompts.states[index, -1], world.n_properties)
            row |= {"slot_pattern": [*properties.tolist(), 0], "test_value": int(entities[-1])}
        yield row


def _tokenizer(world: GincWorld) -> dict[str, Any]:
    """A Hugging Face `tokenizers` file that maps words to ids."""
    ids = {name: index for index, name in enumerate((reference.END_OF_TEXT, *world.vocabulary))}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {
        "version": "1.0",
        **dict.fromkeys(("truncation", "padding", "normalizer", "post_processor", "decoder")),
        "added_tokens": [{"id": 0, "special": True, "content": reference.END_OF_TEXT, **flags}],
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "WordLevel", "vocab": ids, "unk_token": "<unk>"},
    }

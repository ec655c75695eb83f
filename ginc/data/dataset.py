"""A dataset folder: a world, and its documents and prompts as `.npy` files to memory-map."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ginc import files
from ginc.config.schema import Config, PromptsConfig
from ginc.data.documents import Documents, bytes_per_token, draw_documents
from ginc.data.prompts import Prompts, sample_prompts
from ginc.data.world import World
from ginc.data.world_file import WORLD_FILE, read_world, write_world
from ginc.errors import GincError
from ginc.hmm import keys
from ginc.hmm.sampler import Sampler

_TOKENS_AT_ONCE = 2**25
_PROMPT_ARRAYS = ("tokens", "labels", "concepts", "start_properties", "states")


@dataclass(frozen=True, eq=False)
class Dataset:
    folder: Path
    world: World
    train: Documents
    validation: Documents
    prompts: dict[tuple[str, int], Prompts]
    """By (condition, example_length)."""
    settings: dict[str, Any]
    """What it was generated from, by dotted key."""


def prompt_sets(
    world: World, config: PromptsConfig, hidden_states: bool = False
) -> Iterator[Prompts]:
    for condition in config.conditions:
        for length in config.example_lengths:
            yield sample_prompts(
                world,
                config.n_prompts,
                max(config.n_examples),
                length,
                config.seed,
                condition=condition,
                hidden_states=hidden_states,
            )


def write_dataset(folder: Path, world: World, config: Config, with_prompts: bool) -> None:
    """Generate into `folder`, which appears whole or not at all."""
    corpus = config.corpus
    sampler = Sampler(world.with_prior(corpus.prior, "corpus.prior").document_mixture())
    splits = {
        # A run on fresh documents has no use for a fixed corpus; a dataset always has one.
        "train": (corpus.n_documents * (with_prompts or not corpus.fresh), corpus.document_length),
        "validation": (corpus.n_validation_documents, corpus.validation_length),
    }
    with files.atomic(folder) as scratch:
        scratch.mkdir()
        n_tokens = sum(count * length for count, length in splits.values())
        needed = n_tokens * bytes_per_token(world, corpus.hidden_states)
        if needed > (free := shutil.disk_usage(scratch).free):
            raise GincError(
                f"the corpus needs {needed / 1e9:,.1f} GB and the disk has {free / 1e9:,.1f} GB; "
                "lower corpus.n_documents, or train with corpus.fresh=true"
            )
        write_world(world, scratch / WORLD_FILE)
        for split, (count, length) in splits.items():
            stream = keys.stream("documents", split, corpus.seed)
            at_once = max(1, _TOKENS_AT_ONCE // (length + 64))
            for first in range(0, max(count, 1), at_once):
                piece = keys.split(stream, min(first + at_once, count), first)[0]
                documents = draw_documents(sampler, piece, length, corpus.hidden_states)
                _append(scratch / split, vars(documents), count)
        listed = []
        if with_prompts:
            for prompts in prompt_sets(world, config.prompts, corpus.hidden_states):
                listed.append([prompts.condition, prompts.example_length])
                arrays = {name: getattr(prompts, name) for name in _PROMPT_ARRAYS}
                _append(_prompt_folder(scratch, *listed[-1]), arrays, len(prompts))
        settings = config.flat("world", "corpus", "prompts")
        files.write_manifest(scratch, "dataset", prompts=listed, settings=settings)


def _prompt_folder(folder: Path, condition: str, example_length: int) -> Path:
    return folder / "prompts" / f"{condition}-{example_length}"


def _append(folder: Path, arrays: dict[str, np.ndarray | None], n_rows: int) -> None:
    """Add rows to files of `n_rows` in all. A memory map would crash on a full disk."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, rows in arrays.items():
        if rows is not None:
            with (folder / f"{name}.npy").open("ab") as file:
                if file.tell() == 0:
                    header = np.lib.format.header_data_from_array_1_0(rows)
                    header["shape"] = (n_rows, *rows.shape[1:])
                    np.lib.format.write_array_header_1_0(file, header)
                file.write(rows.reshape(-1).data)


def load_dataset(folder: files.PathLike) -> Dataset:
    """Open what `ginc generate` wrote. Arrays are read-only memory maps."""
    folder = Path(folder)
    manifest = files.read_manifest(folder)
    if manifest["kind"] != "dataset":
        raise GincError(f"{folder} is not a dataset; `ginc generate` makes one")
    world = read_world(folder / WORLD_FILE)
    settings = manifest["settings"]

    def arrays(where: Path, *names: str) -> dict[str, Any]:
        found = {}
        for name in names:
            if name != "states" or settings["corpus.hidden_states"]:
                with files.reading(path := where / f"{name}.npy"):
                    found[name] = np.asarray(np.load(path, mmap_mode="r"))
        return found

    train, validation = (
        Documents(**arrays(folder / split, "tokens", "concepts", "states"))
        for split in ("train", "validation")
    )
    prompts = {
        (condition, length): Prompts(
            **arrays(_prompt_folder(folder, condition, length), *_PROMPT_ARRAYS),
            example_length=length,
            condition=condition,
            world=world,
        )
        for condition, length in manifest["prompts"]
    }
    return Dataset(folder, world, train, validation, prompts, settings)

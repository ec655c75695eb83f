"""A dataset folder: a world, and its documents and prompts as `.npy` files to memory-map."""

import itertools
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from ginc import checks, files, fingerprints
from ginc.config.keys import SEQUENCE_KEYS
from ginc.config.parsing import DEFAULTS
from ginc.config.schema import Config, PromptsConfig
from ginc.data.documents import Documents, DocumentSource, bytes_per_token
from ginc.data.ginc_world import GincWorld, with_entities
from ginc.data.prompts import Prompts, sample_prompts
from ginc.data.world import World
from ginc.data.world_file import WORLD_FILE, pretraining_world, read_world, store_world
from ginc.errors import GincError
from ginc.hmm import keys
from ginc.progress import working

_TOKENS_AT_ONCE = 2**25
_CHECKED_ON_OPENING = 2**24  # bytes; reading larger files through would slow the opening
_SPLITS = ("train", "validation")
_PROMPT_ARRAYS = ("tokens", "labels", "concepts", "start_properties", "states")


@dataclass(frozen=True, eq=False)
class Dataset:
    folder: Path
    world: World
    train: Documents
    validation: Documents
    prompts: dict[tuple[str, int], Prompts]
    """By (condition, example_length). Of imported ones, those with the most examples."""
    imported_prompts: dict[tuple[str, int, int], Prompts]
    """By (condition, example_length, n_examples): the reference draws each number afresh."""
    settings: dict[str, Any]
    """What it was generated from, by dotted key. An imported one has only `corpus.*`."""

    def check(self, *parts: str) -> None:
        """Read files through, and name any that has changed since it was written.

        Opening a dataset does that only for files of up to 16 MiB.

        Args:
            parts: any of `train`, `validation` and `prompts`; by default all.
        """
        for part in parts or (*_SPLITS, "prompts"):
            for path in (self.folder / part).rglob("*.npy"):
                fingerprints.check(self.folder / part, path)

    def checked_tokens(self) -> tuple[np.ndarray, np.ndarray]:
        """Those of training and validation, read through once: compiled loops will trust them."""
        self.check(*_SPLITS)
        for split in _SPLITS:
            with files.reading(self.folder / split / "tokens.npy"):
                checks.token_array(getattr(self, split).tokens, self.world.vocab_size)
        return self.train.tokens, self.validation.tokens

    def prompts_by_count(self) -> dict[tuple[str, int, int], Prompts]:
        """Prompts to be scored at their last query alone, as the reference's are."""
        return self.imported_prompts or {
            (*key, n_examples): prompts.cut(len(prompts), n_examples)
            for key, prompts in self.prompts.items()
            for n_examples in self.settings["prompts.n_examples"]
        }


def prompt_conditions(world: World, config: PromptsConfig) -> Sequence[str]:
    """Prompts need entities and a delimiter, so other worlds have none."""
    return config.conditions if isinstance(world, GincWorld) else []


def prompt_sets(
    world: World, config: PromptsConfig, hidden_states: bool = False
) -> Iterator[Prompts]:
    for condition in prompt_conditions(world, config):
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


def scored_sets(config: PromptsConfig) -> list[tuple[str, int, int]]:
    """The condition, length and examples of each set. A drawn set serves every smaller number."""
    counts = config.n_examples if config.imported else [max(config.n_examples)]
    return list(itertools.product(config.conditions, config.example_lengths, counts))


def scored_prompts(world: World, config: Config) -> Iterator[tuple[Prompts, list[int]]]:
    """Each set of prompts that a run is scored on, with the numbers of examples to score at."""
    wanted = config.prompts
    if not wanted.imported:
        yield from ((prompts, wanted.n_examples) for prompts in prompt_sets(world, wanted))
        return
    dataset = load_dataset(str(config.corpus.dataset))
    dataset.check("prompts")
    for key in scored_sets(wanted):
        yield dataset.imported_prompts[key].cut(wanted.n_prompts, key[-1]), [key[-1]]


def data_settings(config: Config) -> dict[str, Any]:
    """The settings that decide what a dataset holds."""
    settings = config.flat("world", "corpus", "prompts")
    unused = ("corpus.fresh", "prompts.imported", *SEQUENCE_KEYS)
    return {key: value for key, value in settings.items() if key not in unused}


def _stored_settings(manifest: dict[str, Any]) -> dict[str, Any]:
    """A key that a dataset does not list has its default. An imported one has only corpus keys."""
    sections = ("corpus.",) if "imported" in manifest else ("world.", "corpus.")
    return {key: DEFAULTS[key] for key in DEFAULTS if key.startswith(sections)} | manifest[
        "settings"
    ]


def write_dataset(folder: Path, world: World, config: Config, with_prompts: bool = True) -> None:
    """Generate whichever parts `folder` lacks. Each part appears whole or not at all."""
    corpus, settings = config.corpus, data_settings(config)
    stored = files.check_writable_as(folder, "dataset")
    if "imported" in stored:
        raise GincError(f"{folder} holds an imported dataset; choose another --out")
    if stored["kind"]:
        files.check_same_settings(folder, _stored_settings(stored), settings)
    splits = {
        "train": (corpus.n_documents, corpus.document_length),
        "validation": (corpus.n_validation_documents, corpus.validation_length),
    }
    splits = {split: shape for split, shape in splits.items() if not (folder / split).exists()}
    pretraining = pretraining_world(world, config)
    n_tokens = sum(count * length for count, length in splits.values())
    _check_disk(folder, n_tokens * bytes_per_token(pretraining, corpus.hidden_states))
    conditions = prompt_conditions(world, config.prompts) if with_prompts else []
    sets = list(itertools.product(conditions, config.prompts.example_lengths))
    files.write_manifest(folder, "dataset", prompts=sets, settings=settings)
    _store_world(world, folder)

    source = DocumentSource(pretraining)
    for split, (count, length) in splits.items():
        with _new_part(folder / split) as scratch, working(f"generating {split}") as note:
            stream = keys.stream("documents", split, corpus.seed)
            at_once = max(1, _TOKENS_AT_ONCE // (length + 64))
            for first in range(0, max(count, 1), at_once):
                note(f"document {first:,} of {count:,}")
                piece = keys.split(stream, min(first + at_once, count), first)[0]
                documents = source.draw(piece, length, corpus.hidden_states)
                _append(scratch, vars(documents), count)

    if sets and not (folder / "prompts").exists():
        with _new_part(folder / "prompts") as scratch, working("generating prompts"):
            for prompts in prompt_sets(world, config.prompts, corpus.hidden_states):
                _write_prompts(scratch, (prompts.condition, prompts.example_length), prompts)


def write_imported(dataset: Dataset, digest: str) -> None:
    """Save whichever parts its folder lacks. `digest` tells one source from another."""
    folder = dataset.folder
    stored = files.check_writable_as(folder, "dataset")
    if stored["kind"] and (stored.get("imported"), stored["settings"]) != (
        digest,
        dataset.settings,
    ):
        raise GincError(f"{folder} holds another dataset; choose another --out")
    sets = list(dataset.imported_prompts)
    files.write_manifest(
        folder, "dataset", prompts=sets, settings=dataset.settings, imported=digest
    )
    _store_world(dataset.world, folder)
    for split, documents in (("train", dataset.train), ("validation", dataset.validation)):
        if not (folder / split).exists():
            with _new_part(folder / split) as scratch:
                _append(scratch, vars(documents), len(documents))
    if sets and not (folder / "prompts").exists():
        with _new_part(folder / "prompts") as scratch:
            for key, prompts in dataset.imported_prompts.items():
                _write_prompts(scratch, key, prompts)


def _store_world(world: World, folder: Path) -> None:
    store_world(world, folder)
    written = [folder / WORLD_FILE, folder / files.MANIFEST]
    fingerprints.write(folder, fingerprints.of_files(folder, written))


@contextmanager
def _new_part(folder: Path) -> Iterator[Path]:
    """Yield a scratch folder to fill with arrays. It appears whole, with their fingerprints."""
    with files.atomic(folder) as scratch:
        yield scratch
        fingerprints.write(scratch, fingerprints.of_files(scratch, scratch.rglob("*.npy")))


def dataset_fingerprint(folder: Path) -> str:
    """Equal for datasets with the same world and documents, and the same prompts if imported.

    Drawn prompts do not count, since a run draws its own.
    """
    is_imported = "imported" in files.read_manifest(folder)
    content: dict[str, Any] = {"world": fingerprints.of_file(folder / WORLD_FILE)}
    for name in (*_SPLITS, "prompts") if is_imported else _SPLITS:
        part = folder / name
        content[name] = fingerprints.read(part) or fingerprints.of_files(part, part.rglob("*.npy"))
    return fingerprints.of_value(content)


def _write_prompts(folder: Path, key: tuple, prompts: Prompts) -> None:
    arrays = {name: getattr(prompts, name) for name in _PROMPT_ARRAYS}
    _append(folder / "-".join(map(str, key)), arrays, len(prompts))


def _check_disk(folder: Path, needed: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if needed > (free := shutil.disk_usage(folder).free):
        raise GincError(
            f"the corpus needs {needed / 1e9:,.1f} GB and the disk has {free / 1e9:,.1f} GB; "
            "lower corpus.n_documents, or train with corpus.fresh=true"
        )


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
    """Open what `ginc generate` or `ginc import` wrote. Arrays are read-only memory maps."""
    folder = Path(folder)
    manifest = files.read_manifest(folder)
    if manifest["kind"] != "dataset":
        raise GincError(f"{folder} is not a dataset; `ginc generate` makes one")
    world = read_world(folder / WORLD_FILE)
    for name in (WORLD_FILE, files.MANIFEST):
        fingerprints.check(folder, folder / name)
    with files.reading(folder / files.MANIFEST, KeyError, TypeError):
        settings, is_imported = _stored_settings(manifest), "imported" in manifest
        prompt_keys = sorted(map(tuple, manifest["prompts"]))

    def arrays(part: Path, subfolder: str, *names: str) -> dict[str, Any]:
        where = part / subfolder
        if not where.exists():
            raise GincError(f"{where} is missing; run the command that made {folder} again")
        found = {}
        for name in names:
            path = where / f"{name}.npy"
            if path.exists() and path.stat().st_size <= _CHECKED_ON_OPENING:
                fingerprints.check(part, path)
            with files.reading(path, SyntaxError, TokenError):  # NumPy parses the header as Python
                found[name] = np.asarray(np.load(path, mmap_mode="r"))
        return found

    states = ["states"] * settings["corpus.hidden_states"]
    train, validation = (
        Documents(**arrays(folder / split, "", "tokens", "concepts", *states)) for split in _SPLITS
    )
    names = [*_PROMPT_ARRAYS[:-1], *states * (not is_imported)]
    sets = {
        key: Prompts(
            **arrays(folder / "prompts", "-".join(map(str, key)), *names),
            example_length=key[1],
            condition=key[0],
            world=with_entities(world, "a prompt"),
        )
        for key in prompt_keys
    }
    longest = {key[:2]: prompts for key, prompts in sets.items()}
    return Dataset(folder, world, train, validation, longest, sets if is_imported else {}, settings)

"""What a run was trained from: its settings, its world and its dataset.

The run's `ginc.json` records them before training starts. A file or a dataset is known by its
content and not by its path, so it may move, and nothing else may take its place.
"""

import os
from pathlib import Path
from typing import Any

from ginc import files, fingerprints
from ginc.config.keys import RESULT_SECTIONS
from ginc.config.parsing import stored_settings
from ginc.config.schema import Config
from ginc.data.dataset import dataset_fingerprint
from ginc.data.world_file import WORLD_FILE, read_world
from ginc.errors import GincError

_PATH_KEYS = ("world.file", "corpus.dataset")


def result_settings(config: Config) -> dict[str, Any]:
    """The settings that decide a run's numbers. Of a path, only whether it is set counts."""
    return without_paths(config.flat(*RESULT_SECTIONS))


def without_paths(settings: dict[str, Any]) -> dict[str, Any]:
    return settings | {key: "set" for key in _PATH_KEYS if settings.get(key)}


def record(folder: Path, dataset: Path, **fields: Any) -> None:
    """Add `fields` to the folder's manifest, and whichever of the two fingerprints it lacks."""
    manifest = files.read_manifest(folder)
    manifest.setdefault("world", fingerprints.of_file(folder / WORLD_FILE))
    if "dataset" not in manifest and dataset.exists():  # a finished run may have lost its corpus
        manifest["dataset"] = dataset_fingerprint(dataset)
    if not dataset.is_relative_to(folder) and dataset.anchor == folder.resolve().anchor:
        manifest["dataset_from_here"] = Path(os.path.relpath(dataset, folder.resolve())).as_posix()
    files.write_manifest(folder, **manifest | fields)


def check_settings(folder: Path, config: Config, path: Path) -> None:
    """Refuse `config`, read from the file `path`, if the run was trained with other settings."""
    trained_with = stored_settings(files.read_manifest(folder))
    for key, value in result_settings(config).items():
        if trained_with.get(key, value) != value:
            raise GincError(
                f"{path} was edited: the run was trained with {key}={trained_with[key]}, and not "
                f"{value}. Undo that, and give a new run another --out"
            )


def check_world(folder: Path) -> None:
    path, expected = folder / WORLD_FILE, files.read_manifest(folder).get("world")
    if expected is not None and fingerprints.of_file(path) != expected:
        raise GincError(f"cannot read {path}: it is not the world that the run was trained on")


def trained_on(folder: Path) -> str | None:
    """The fingerprint of the run's dataset, if it was recorded."""
    return files.read_manifest(folder).get("dataset")


def check_dataset(folder: Path, dataset: Path) -> None:
    """Refuse a dataset that is missing, or that is not the one that the run was trained on."""
    if not dataset.exists():
        raise GincError(
            f"{dataset}, which {folder} was trained on, is missing; "
            "if it has moved, add corpus.dataset=ITS_NEW_PATH"
        )
    if not _is_its_dataset(folder, dataset):
        raise GincError(
            f"{dataset} is not the dataset that {folder} was trained on; put that one back, "
            "or train again with another --out"
        )


def _is_its_dataset(folder: Path, dataset: Path) -> bool:
    if files.read_manifest(dataset)["kind"] != "dataset":
        return False
    if expected := trained_on(folder):
        return dataset_fingerprint(dataset) == expected
    # Without a fingerprint, the world is all that there is to go by.
    of_run, of_dataset = (read_world(place / WORLD_FILE) for place in (folder, dataset))
    return of_run.fingerprint(whole=True) == of_dataset.fingerprint(whole=True)


def locate_dataset(folder: Path, last_seen: str) -> str:
    """Where a run's dataset is: beside it if the two have moved together, or else as last seen."""
    from_here = files.read_manifest(folder).get("dataset_from_here")
    if from_here is None:
        return last_seen
    beside = (folder.resolve() / from_here).resolve()
    has_moved = beside != Path(last_seen) and _is_its_dataset(folder, beside)
    return str(beside) if has_moved else last_seen


def follow_dataset(folder: Path, config: Config) -> None:
    """If `corpus.dataset` is gone because it has moved along with the run, point to it there."""
    path = config.corpus.dataset
    if path and not Path(path).exists():
        config.corpus.dataset = locate_dataset(folder, path)

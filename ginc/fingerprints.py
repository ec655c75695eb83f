"""Know stored things by their content, so that nothing is reused after it has changed.

A folder's `fingerprints.json` maps the name of each file that was finished there, or of each input
that the folder was made from, to a fingerprint. What it does not list is taken on trust, since
older folders have no such list.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ginc import files
from ginc.errors import GincError

FINGERPRINTS = "fingerprints.json"
_BINARY_SUFFIXES = (".npy", ".safetensors")
_N_DIGITS = 16


def of_value(value: Any) -> str:
    """The fingerprint of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:_N_DIGITS]


def of_file(path: Path) -> str:
    """The fingerprint of a file. That of a text ignores its line endings, which git may change."""
    with files.reading(path):
        if path.suffix not in _BINARY_SUFFIXES:
            return of_value(path.read_text(encoding="utf-8-sig"))
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:_N_DIGITS]


def of_files(folder: Path, paths: Iterable[Path]) -> dict[str, str]:
    """The fingerprints of files in or below `folder`, by their names in its list."""
    return {_name(folder, path): of_file(path) for path in sorted(paths)}


def read(folder: Path) -> dict[str, str]:
    """The folder's list, which is empty if it has none."""
    path = folder / FINGERPRINTS
    with files.reading(path, TypeError):
        return dict(json.loads(path.read_bytes())) if path.exists() else {}


def write(folder: Path, listed: Mapping[str, str]) -> None:
    files.write_text(folder / FINGERPRINTS, json.dumps(listed, indent=2) + "\n")


def check(folder: Path, path: Path) -> Path:
    """Return `path`, a file in or below `folder`, if it is as the folder's list says.

    Raises:
        GincError: if it was damaged, edited, or replaced by another file.
    """
    expected = read(folder).get(_name(folder, path))
    if expected is not None and of_file(path) != expected:
        raise GincError(
            f"cannot read {path}: it was damaged, edited or replaced after ginc wrote it"
        )
    return path


def is_stray(folder: Path, path: Path) -> bool:
    """Whether the folder has a list, and `path` is not on it."""
    listed = read(folder)
    return bool(listed) and _name(folder, path) not in listed


def _name(folder: Path, path: Path) -> str:
    return path.relative_to(folder).as_posix()

"""Files and folders that appear whole or not at all, and say which format they hold."""

import errno
import json
import os
import reprlib
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ginc.errors import GincError
from ginc.progress import working

if TYPE_CHECKING:
    from filelock import BaseFileLock

FORMAT_VERSION = 1
MANIFEST = "ginc.json"

_LOCK_WAIT_SECONDS = 2.0  # the workers of a killed command take a moment to follow it
# NFS clients may cache a file's times for 60 s, and so see a renewal that late.
_LEASE_SECONDS = 90.0
_NO_SYSTEM_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP)

PathLike = str | os.PathLike[str]


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path to make a file or folder at; it becomes `path` if all goes well."""
    scratch = path.with_name(f".partial-{path.name}")
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove(scratch)  # left by a killed process
    try:
        yield scratch
        # Flushed first: after a power cut, a renamed file could otherwise be empty.
        for written in filter(Path.is_file, [scratch, *scratch.rglob("*")]):
            # Windows flushes only what is open for writing, which a read-only copy cannot be.
            with suppress(PermissionError), written.open("r+b") as file:
                os.fsync(file.fileno())
        scratch.replace(path)
    except OSError as error:  # a failed write does not name its file
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        _remove(scratch)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


@contextmanager
def reading(path: Path, *errors: type[Exception]) -> Iterator[None]:
    """Name the file in any failure to read it. `errors` are those of the library in use."""
    failures: tuple[type[Exception], ...] = (OSError, ValueError, EOFError, *errors)
    try:
        yield
    except failures as error:
        cause = error.strerror if isinstance(error, OSError) and error.strerror else error
        raise GincError(f"cannot read {path}: {' '.join(str(cause).split())}") from error


def check_version(version: object) -> None:
    if str(version) != str(FORMAT_VERSION):
        raise GincError(f"its format version is {version}, and this ginc reads {FORMAT_VERSION}")


def write_manifest(folder: Path, kind: str, **fields: Any) -> None:
    manifest = {"kind": kind, "version": FORMAT_VERSION, **fields}
    write_text(folder / MANIFEST, json.dumps(manifest, indent=2) + "\n")


def read_manifest(folder: Path) -> dict[str, Any]:
    """What ginc keeps in `folder`. Its `kind` is dataset, run, grid, report, or None."""
    path = folder / MANIFEST
    if not path.exists():
        return {"kind": None}
    with reading(path, KeyError, TypeError):
        manifest = json.loads(path.read_bytes())
        check_version(manifest["version"])
        return {**manifest, "kind": manifest["kind"]}


def check_writable_as(folder: Path, kind: str) -> dict[str, Any]:
    """The manifest of a folder that is empty or holds ginc's own output of this kind."""
    manifest = read_manifest(folder)
    if manifest["kind"] is None and folder.exists():
        if any(not entry.name.startswith(".") for entry in folder.iterdir()):
            raise GincError(f"{folder} holds files that ginc did not make; choose another --out")
    elif manifest["kind"] not in (None, kind):
        raise GincError(f"{folder} holds a {manifest['kind']}, not a {kind}; choose another --out")
    return manifest


def check_same_settings(folder: Path, stored: dict[str, Any], wanted: dict[str, Any]) -> None:
    changes = [
        f"{key} is {reprlib.repr(stored[key])} there and {reprlib.repr(value)} here"
        for key, value in wanted.items()
        if stored.get(key, value) != value
    ]
    if changes:
        raise GincError(
            f"{folder} was made with other settings: {'; '.join(changes)}. Choose another --out"
        )


@contextmanager
def locked(folder: Path, name: str = ".lock") -> Iterator[None]:
    """Be the only writer of `folder`. A process that is killed does not keep others out.

    Args:
        folder: The folder to write, which is made if need be.
        name: The lock's file in it.

    Raises:
        GincError: Another process holds the lock.
    """
    from filelock import Timeout

    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = _acquire(folder / name)
    except Timeout:
        raise GincError(f"another ginc command is writing to {folder}") from None
    try:
        yield
    finally:
        lock.release()


def _acquire(path: Path) -> "BaseFileLock":
    """Take the system's lock, which dies with its process, or a lease where there is no such lock.

    Some cluster file systems have no `flock`. filelock's own fallback is then a marker file, which
    stays for good if its holder was killed on another node, as Slurm jobs are. A lease lapses once
    its holder stops renewing it.
    """
    from filelock import FileLock, SoftFileLease, SoftFileLock

    if FileLock is not SoftFileLock:  # they are the same where Python has no system locks at all
        lock = FileLock(path, fallback_to_soft=False)
        try:
            lock.acquire(timeout=_LOCK_WAIT_SECONDS)
            return lock
        except OSError as error:
            if error.errno not in _NO_SYSTEM_LOCKS:
                raise
    # A file of its own: the system lock's empty file would pass for a holder's marker.
    lease = SoftFileLease(path.with_name(f"{path.name}.lease"), lease_duration=_LEASE_SECONDS)
    with working(f"waiting for the lock on {path.parent}"):
        lease.acquire(timeout=_LEASE_SECONDS + _LOCK_WAIT_SECONDS)
    return lease

"""Weights and checkpoints as safetensors files, which hold no code."""

import json
import zlib
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from ginc import files
from ginc.errors import GincError

SNAPSHOTS = "snapshots"
"""A run's folder of earlier weights, each named by its step."""


def save_tensors(path: Path, tensors: dict[str, Tensor], **metadata: str) -> None:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    # Written from here, so that a full disk is an OSError and the file's mode follows the umask.
    metadata |= {"version": str(files.FORMAT_VERSION), "crc32": _checksum(plain)}
    content = memoryview(safetensors.torch.save(plain, metadata))
    # The library lists metadata in a random order, and equal weights should give equal files.
    end = 8 + int.from_bytes(content[:8], "little")
    header = json.dumps(json.loads(bytes(content[8:end])), sort_keys=True).encode()
    header += b" " * (-len(header) % 8)
    with files.atomic(path) as scratch, scratch.open("wb") as file:
        file.writelines([len(header).to_bytes(8, "little"), header, content[end:]])


def _checksum(tensors: dict[str, Tensor]) -> str:
    total = 0
    for name in sorted(tensors):
        total = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, total)
    return str(total)


def load_tensors(path: Path, model: nn.Module) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Set `model`'s weights from a file. Returns its other tensors and its metadata."""
    errors = (safetensors.SafetensorError, KeyError, RuntimeError)
    with files.reading(path, *errors), safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata() or {}
        files.check_version(metadata.get("version"))
        tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if "crc32" in metadata and metadata["crc32"] != _checksum(tensors):
            raise GincError("its numbers do not match their checksum")
        model.load_state_dict({name: tensors.pop(name) for name in weights(model)}, strict=False)
        return tensors, metadata


def origin(folder: Path) -> str:
    """What the run in `folder` is trained from, as its checkpoint records it."""
    manifest = files.read_manifest(folder)
    inputs = {name: manifest[name] for name in ("world", "dataset", "identity") if name in manifest}
    return json.dumps(manifest.get("settings", {}) | inputs, sort_keys=True)


def check_origin(path: Path) -> None:
    """Refuse a checkpoint that was made by another run than that of its folder."""
    with (
        files.reading(path, safetensors.SafetensorError),
        safetensors.safe_open(path, "pt") as file,
    ):
        recorded = json.loads((file.metadata() or {}).get("origin", "{}"))
        for key, value in json.loads(origin(path.parent)).items():
            if recorded.get(key, value) != value:
                raise GincError(f"it is the checkpoint of another run, whose {key} differs")


def weights(model: nn.Module) -> dict[str, Tensor]:
    """Parameters and buffers by name; a tied one appears once."""
    return dict([*model.named_parameters(), *model.named_buffers()])


def snapshots(folder: Path) -> dict[int, Path]:
    """A run's earlier weights, in order of their steps."""
    paths = (folder / SNAPSHOTS).glob("[0-9]*.safetensors")
    return dict(sorted((int(path.stem), path) for path in paths))


def optimizer_tensors(optimizers: list[torch.optim.Optimizer]) -> dict[str, Tensor]:
    return {
        f"optimizer/{index}/{parameter}/{name}": tensor
        for index, optimizer in enumerate(optimizers)
        for parameter, state in optimizer.state_dict()["state"].items()
        for name, tensor in state.items()
    }


def restore_optimizers(optimizers: list[torch.optim.Optimizer], tensors: dict[str, Tensor]) -> None:
    for index, optimizer in enumerate(optimizers):
        state: dict[int, dict[str, Tensor]] = {}
        for key, tensor in tensors.items():
            if key.startswith(f"optimizer/{index}/"):
                parameter, name = key.split("/")[2:]
                state.setdefault(int(parameter), {})[name] = tensor
        optimizer.load_state_dict({**optimizer.state_dict(), "state": state})

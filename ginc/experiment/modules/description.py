"""What a module is made of: its tensors, plain attributes and code, each as text by name."""

import ast
import dis
import inspect
import os
import site
import sys
import sysconfig
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from torch import nn

import ginc
from ginc import fingerprints
from ginc.training import checkpoint

INNER = "inner"
"""The name of the user's module in the wrapper that `fit` trains."""

_LIBRARY_FOLDERS = (
    sysconfig.get_path("stdlib"),
    *site.getsitepackages(),
    site.getusersitepackages(),
    f"{Path(ginc.__file__).parent}{os.sep}",
)
_TORCH_ATTRIBUTES = vars(nn.Module()).keys()
_SAYS_WHERE_FROM = ("path", "version", "device", "commit_hash")  # as in `name_or_path`


def as_written(name: str) -> str:
    """A tensor's name in the user's module, from its name in the wrapper."""
    return name.removeprefix(f"{INNER}.")


def tensors(wrapper: nn.Module) -> dict[str, str]:
    """The kind, type and shape of each parameter and persistent buffer."""
    persistent = wrapper.state_dict()
    described = {}
    for name, tensor in checkpoint.weights(wrapper).items():
        if name not in persistent:  # such as a cache; the outputs show what it does
            continue
        if not isinstance(tensor, nn.Parameter):
            kind = "buffer"
        else:
            kind = "trainable parameter" if tensor.requires_grad else "frozen parameter"
        dtype = str(tensor.dtype).removeprefix("torch.")
        described[as_written(name)] = f"a {dtype} {kind} of shape {tuple(tensor.shape)}"
    return described


def attributes(wrapper: nn.Module) -> dict[str, str]:
    """The class of each part, its plain attributes, and those of any config that it holds."""
    described, seen = {}, set()
    for path, part in wrapper.get_submodule(INNER).named_modules():
        prefix = f"{path}." if path else ""
        if path:
            described[path] = f"a {type(part).__name__}"
        for name, value in vars(part).items():
            if name in _TORCH_ATTRIBUTES:
                continue
            described[prefix + name] = _as_text(value)
            if id(value) not in seen:  # every layer may hold the same config
                seen.add(id(value))
                for field, setting in _fields(value).items():
                    described[f"{prefix}{name}.{field}"] = _as_text(setting)
    return {
        name: text
        for name, text in described.items()
        if text is not None and not name.endswith(_SAYS_WHERE_FROM)
    }


def _fields(value: Any) -> dict[Any, Any]:
    if isinstance(value, dict):
        return value
    return {} if callable(value) else getattr(value, "__dict__", {})


def _as_text(value: Any) -> Any:
    """A number, a text, a list of those or a function's name. Anything else gives None."""
    if value is None or isinstance(value, int | float | str):
        return repr(value)
    if isinstance(value, list | tuple):
        is_plain = all(isinstance(item, int | float | str) for item in value)
        return repr(value) if is_plain else None
    if callable(value):
        return getattr(value, "__name__", type(value).__name__)
    return None


@contextmanager
def watching_code() -> Iterator[dict[str, str]]:
    """Describe each function of the user's that is called in the block, and the numbers it reads.

    Libraries are left out, so that they can be upgraded. Comments and layout do not count.
    """
    described: dict[str, str] = {}
    seen = set()

    def on_event(frame: FrameType, event: str, _: Any) -> None:
        code = frame.f_code
        if event != "call" or code in seen or code.co_filename.startswith(_LIBRARY_FOLDERS):
            return
        seen.add(code)
        if code.co_name.isidentifier():  # the source of a lambda would be its whole line
            with suppress(OSError, SyntaxError):  # its source is not at hand
                source = ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(code))))
                described[f"the code of {code.co_qualname}"] = fingerprints.of_value(source)
        read = {name: frame.f_globals.get(name) for name in _global_names(code)}
        read |= {name: frame.f_locals.get(name) for name in code.co_freevars}
        for name, value in read.items():
            if isinstance(value, int | float):
                described[f"{name} in {code.co_qualname}"] = repr(value)

    earlier = sys.getprofile()
    sys.setprofile(on_event)
    try:
        yield described
    finally:
        sys.setprofile(earlier)


def _global_names(code: CodeType) -> set[str]:
    return {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}

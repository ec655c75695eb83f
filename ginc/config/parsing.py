"""From YAML and KEY=VALUE text to checked settings, with one-line errors."""

import difflib
import re
import reprlib
from collections.abc import Iterable, Mapping
from numbers import Real
from pathlib import Path
from typing import Any, ClassVar, get_args

import yaml
from pydantic import ValidationError

from ginc.config.schema import Config
from ginc.errors import GincError
from ginc.files import reading

DEFAULTS = Config().flat()
KEYS = list(DEFAULTS)
SECTIONS = list(Config.model_fields)
_PATH_KEYS = ("world.file", "corpus.dataset")
_MAX_BYTES = 4_000_000

Settings = dict[str, Any]
"""Values by dotted key."""


def _holds_integers(annotation: Any) -> bool:
    return annotation is int or any(map(_holds_integers, get_args(annotation)))


WHOLE_NUMBER_KEYS = frozenset(
    f"{section}.{name}"
    for section, settings in Config()
    for name, field in type(settings).model_fields.items()
    if _holds_integers(field.annotation)
)
"""The keys whose value is a whole number, or a list of them."""


def as_whole(value: Any) -> Any:
    """Read `3.0`, `"3."` or `"1e4"` as an integer, and likewise the items of a list.

    Anything else comes back as it is, for the schema to refuse with the key's name.
    """
    if hasattr(value, "tolist"):  # an array or a scalar of NumPy's
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_as_whole_number(part) for part in value]
    return _as_whole_number(value)


def _as_whole_number(value: Any) -> Any:
    if not isinstance(value, str | Real):
        return value
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return value
    is_exact = abs(number) < 2**53
    return int(number) if number.is_integer() and is_exact else value


class _Loader(yaml.SafeLoader):
    """Leaves scalars as text for the schema to read. YAML 1.1 would make 010 eight, `1e-3` a
    string and a time of 1:30 ninety."""

    yaml_implicit_resolvers: ClassVar[dict] = {}  # type: ignore[misc]

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise ValueError(f"{key.value} is set twice (line {key.start_mark.line + 1})")
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


_Loader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile(r"(~|null|None|)$"), None)
_Loader.add_implicit_resolver(  # so that 1e4 can be a number of steps
    "tag:yaml.org,2002:float", re.compile(r"\d+(\.\d+)?[eE]\+?\d+$"), None
)


def read_yaml(path: Path) -> dict[str, Any]:
    with reading(path, yaml.YAMLError, RecursionError):
        if path.stat().st_size > _MAX_BYTES:
            raise ValueError(f"a config has at most {_MAX_BYTES:,} bytes")
        content = yaml.load(path.read_bytes(), _Loader)
        if content is None:
            raise ValueError("it is empty; the config `paper` holds the defaults")
        if not isinstance(content, dict):
            raise ValueError("a config is a mapping of sections, such as `world:` and `train:`")
        return content


def parse_overrides(*groups: str | Iterable[str] | Mapping[str, Any]) -> dict[str, Any]:
    parsed: dict[str, Any] = {}
    for group in groups:
        if isinstance(group, Mapping):
            parsed |= group
        else:
            parsed |= map(_parse_override, [group] if isinstance(group, str) else group)
    return parsed


def _parse_override(override: str) -> tuple[str, Any]:
    key, equals, text = (part.strip() for part in override.partition("="))
    if not equals:
        raise GincError(f"expected KEY=VALUE, such as train.steps=500, not {override!r}")
    try:
        # A path may hold `#` or `: `, so it is not read as YAML. A W&B sweep writes null as None.
        is_path = key in _PATH_KEYS and text not in ("null", "None")
        return key, text if is_path else yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError, RecursionError):
        raise GincError(f"{key}: cannot read the value {reprlib.repr(text)}") from None


def nearest(word: str, choices: Iterable[str]) -> str:
    return difflib.get_close_matches(word.lower(), list(choices), n=1, cutoff=0)[0]


def check_key(key: str) -> None:
    if key not in KEYS:
        # A right name in the wrong section is nearer than a like name in the right one.
        namesakes = [known for known in KEYS if known.split(".")[1] == key.split(".")[-1]]
        raise GincError(f"unknown key {key}; the nearest is {nearest(key, namesakes or KEYS)}")


def flatten(content: Mapping[str, Any], folder: Path) -> Settings:
    """Sections and dotted keys to dotted keys alone. Paths are taken from `folder`."""
    settings: Settings = {}
    for name, value in content.items():
        if isinstance(value, Mapping) and name not in KEYS:
            pairs = [(f"{name}.{key}", inner) for key, inner in value.items()]
        elif name in SECTIONS and value is None:  # a section whose keys are commented out
            pairs = []
        else:
            pairs = [(str(name), value)]
        for key, setting in pairs:
            check_key(key)
            if key in settings:
                raise GincError(f"{key} is set twice")
            if key in _PATH_KEYS and isinstance(setting, str | Path):
                setting = str((folder / Path(setting).expanduser()).resolve())
            settings[key] = setting
    return settings


def allowed_changes(overrides: Iterable[Any], allowed: tuple[str, ...]) -> Settings:
    """The settings of `overrides`, each of which must start with one of `allowed`."""
    changes = flatten(parse_overrides(*overrides), Path.cwd())
    for key in changes:
        if not key.startswith(allowed):
            listed = ", ".join(each + "*" * each.endswith(".") for each in allowed)
            raise GincError(f"{key} cannot change here; this command takes {listed}")
    return changes


def stored_settings(manifest: Mapping[str, Any]) -> Settings:
    """Those of a folder, if it has any. A key that it does not list has its default."""
    return DEFAULTS | manifest["settings"] if "settings" in manifest else {}


def validate(settings: Settings) -> Config:
    sections: dict[str, dict[str, Any]] = {}
    for key, value in settings.items():
        section, name = key.split(".")
        if key in WHOLE_NUMBER_KEYS:
            if isinstance(DEFAULTS[key], list) and isinstance(value, str):
                value = [part.strip() for part in value.split(",")]
            value = as_whole(value)
        sections.setdefault(section, {})[name] = value
    try:
        return Config.model_validate(sections)
    except ValidationError as error:
        raise GincError(_explain(error.errors()[0])) from None


def _explain(error: Any) -> str:
    message = error["msg"].removeprefix("Value error, ").split(", unable to")[0]
    if len(error["loc"]) < 2:  # a rule over several keys, which names them itself
        return message
    key, value = ".".join(error["loc"][:2]), error["input"]
    message = re.sub(r"^(Input|List|Value) ", "", message).replace(" after validation, not 0", "")
    message = f"{key} {message}, not {reprlib.repr(value)}"
    if error["type"] == "literal_error" and isinstance(value, str):
        choices = re.findall(r"'(.*?)'", error["ctx"]["expected"])
        message += f"; the nearest is {nearest(value, choices)}"
    return message

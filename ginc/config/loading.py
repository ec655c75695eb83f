"""Lay a config over those it extends and under its overrides, and expand its grid into runs."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ginc.config import parsing
from ginc.config.names import run_name
from ginc.config.parsing import Settings
from ginc.config.schema import Config, WorldConfig
from ginc.errors import GincError
from ginc.files import PathLike

MAX_RUNS = 10_000
MAX_EXTENDS = 16

Source = PathLike | Mapping[str, Any]
"""A config's name, its path, or its content."""
Overrides = str | Iterable[str] | Mapping[str, Any]
"""`"train.steps=500"`, a list of those, or `{"train.steps": 500}`."""

# A world or a dataset on disk replaces all that the layers below say about one.
_REPLACES = {"world.file": ("world.",), "corpus.dataset": ("world.", "corpus.")}
_UNSET = object()  # in a grid's choice: drop what the layers below say about this key
_PACKAGE = Path(__file__).parents[1]
# A wheel holds the named configs inside the package, a checkout beside it.
_NAMED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def named_configs() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_NAMED.glob("*.yaml"))}


@dataclass
class Plan:
    """Settings, and the grid's axes: each maps a label to the settings of that choice."""

    settings: Settings = field(default_factory=dict)
    axes: dict[str, dict[str, Settings]] = field(default_factory=dict)

    def apply(self, content: Mapping[str, Any], folder: Path) -> None:
        """Lay `content` on top. What it sets holds in every run, so it ends an axis of that key."""
        content = dict(content)
        grid = content.pop("grid", {})
        if grid is None:
            self.axes.clear()
        elif not isinstance(grid, Mapping):
            raise GincError("grid should map keys to lists, such as `train.seed: [0, 1, 2]`")
        dotted = [key for key in content if str(key).startswith("grid.")]
        grid = {**(grid or {}), **{key.removeprefix("grid."): content.pop(key) for key in dotted}}

        settings = parsing.flatten(content, folder)
        ended = settings.keys() | _replaced_by(settings)
        for key in ended:
            self.axes.pop(key, None)
            self.settings.pop(key, None)
            for choice in (choice for axis in self.axes.values() for choice in axis.values()):
                choice.pop(key, None)
        self.settings |= settings
        for name, values in grid.items():
            if values is None and name in self.axes:
                del self.axes[name]
            else:
                self.axes[name] = self._axis(name, values, folder)
                for choice in self.axes[name].values():
                    inherited = _replaced_by(choice) & (self.settings.keys() - settings.keys())
                    choice |= dict.fromkeys(inherited - choice.keys(), _UNSET)

    def _axis(self, name: str, values: Any, folder: Path) -> dict[str, Settings]:
        if isinstance(values, Mapping) and values:  # named variants, each with its own settings
            if not all(isinstance(content, Mapping | None) for content in values.values()):
                example = "`train.seed: [0, 1]`, or `size: {small: {model.width: 32}}`"
                raise GincError(f"grid.{name} should list values or name variants: {example}")
            return {
                str(label): parsing.flatten(content or {}, folder)
                for label, content in values.items()
            }
        if isinstance(values, str):
            values = [part.strip() for part in values.split(",")]
        elif hasattr(values, "tolist"):  # an array, such as np.linspace(2, 10, 5)
            values = values.tolist()
        if name in self.axes and name not in parsing.KEYS:  # choose among named variants
            variants = self.axes[name]
            if not (isinstance(values, list) and values and {*map(str, values)} <= variants.keys()):
                raise GincError(f"grid.{name} should name some of {', '.join(variants)}")
            return {str(label): variants[str(label)] for label in values}
        parsing.check_key(name)
        if not isinstance(values, list | tuple | range) or not 0 < len(values) <= MAX_RUNS:
            raise GincError(f"grid.{name} should be a list of 1 to {MAX_RUNS:,} values")
        axis = {_label(name, value): parsing.flatten({name: value}, folder) for value in values}
        if len(axis) < len(values):
            raise GincError(f"grid.{name} lists a value twice")
        return axis

    def runs(self) -> dict[str, Config]:
        """Each run by the name of its folder. With no grid there is one, named ''."""
        n_runs = math.prod(len(axis) for axis in self.axes.values())
        if n_runs > MAX_RUNS:
            raise GincError(f"the grid has {n_runs:,} runs, and the limit is {MAX_RUNS:,}")
        runs: dict[str, Config] = {}
        names: dict[str, str] = {}
        for choices in itertools.product(*(axis.items() for axis in self.axes.values())):
            name = run_name(label for label, _ in choices) if choices else ""
            if name in runs:
                raise GincError(f"the grid lists a value twice, so two runs are named {name}")
            settings = dict(self.settings)
            for _, choice in choices:
                settings |= choice
            settings = {key: value for key, value in settings.items() if value is not _UNSET}
            runs[name] = parsing.validate(settings)
            _refuse_unused_world_keys(runs[name])
            if (twin := names.setdefault(runs[name].model_dump_json(), name)) != name:
                raise GincError(
                    f"runs {twin} and {name} have the same settings; grid.NAME=null drops an axis"
                )
        return runs


def _refuse_unused_world_keys(config: Config) -> None:
    """A stored world cannot be drawn anew, even with a value that happens to be the default."""
    given = config.world.model_fields_set
    if given == WorldConfig.model_fields.keys():  # a run's config.yaml, which lists every key
        given = set(config.world.model_dump(exclude_defaults=True))
    if not config.world.file:
        given = given - {"file"}
    if config.corpus.dataset and given:
        raise GincError(
            f"world.{min(given)} cannot be set with corpus.dataset, which has its world"
        )
    if config.world.file and (unused := given - {"file", "transition_floor", "prior"}):
        raise GincError(f"world.{min(unused)} cannot be set with world.file")


def _replaced_by(settings: Settings) -> set[str]:
    sources = (prefixes for source, prefixes in _REPLACES.items() if settings.get(source))
    return {key for prefixes in sources for key in parsing.KEYS if key.startswith(prefixes)}


def _label(key: str, value: Any) -> str:
    if key == "model.kind" and isinstance(value, str):
        return value
    parts = value if isinstance(value, list | tuple) else [value]
    if any(isinstance(part, list | Mapping) for part in parts):
        raise GincError(f"grid.{key} holds a value that is nested too deeply")
    return f"{key}=" + "+".join(str(part).strip() for part in parts)


def load_runs(source: Source, *overrides: Overrides) -> dict[str, Config]:
    plan = Plan()
    for content, folder in reversed(list(_layers(source))):
        plan.apply(content, folder)
    plan.apply(parsing.parse_overrides(*overrides), Path.cwd())
    return plan.runs()


def _layers(source: Source | None) -> Iterator[tuple[dict[str, Any], Path]]:
    """A config and then those that it extends, each with the folder of its relative paths."""
    folder, path = Path.cwd(), None
    for _ in range(MAX_EXTENDS):
        if source is None:
            return
        if isinstance(source, Mapping):
            content = dict(source)
        else:
            path = _find(source, folder, extended_by=path)
            content, folder = parsing.read_yaml(path), path.parent
        source = content.pop("extends", None)
        if not isinstance(source, str | Path | None):
            raise GincError("extends should be the name or the path of one config")
        yield content, folder
    raise GincError(f"configs extend one another in a circle, or more than {MAX_EXTENDS} deep")


def _find(source: PathLike, folder: Path, extended_by: Path | None) -> Path:
    path, named = folder / Path(source).expanduser(), named_configs()
    if path.is_file() and path != extended_by:
        return path
    if str(source) not in named:
        raise GincError(
            f"no config file or named config {str(source)!r}; "
            f"the nearest name is {parsing.nearest(str(source), named)}"
        )
    return named[str(source)]

"""The names of a grid's runs, which are also the names of their folders."""

import unicodedata
from collections.abc import Iterable
from urllib.parse import quote, unquote

from ginc.config import parsing
from ginc.config.schema import Config
from ginc.errors import GincError

_MAX_BYTES = 200  # file systems allow 255


def run_name(labels: Iterable[str]) -> str:
    """Join the labels of a run's choices, such as `train.seed=0` and `small`, with commas.

    Raises:
        GincError: The name cannot be that of a folder in a grid.
    """
    name = ",".join(map(_spell, labels))
    opens_with_punctuation = name[:1].isascii() and not name[:1].isalnum()
    if opens_with_punctuation or name == "figures" or len(name.encode()) > _MAX_BYTES:
        raise GincError(f"the grid names a run {name!r}, which cannot be its folder")
    return name


def with_stored_names(configs: dict[str, Config], stored: Iterable[str]) -> dict[str, Config]:
    """Give runs the names under which a grid's folder already holds them.

    A folder may spell a run `caf%C3%A9` or `train.seed=1.0` where `run_name` gives `café` or
    `train.seed=1`. Such a run must be resumed, and not trained again beside itself.

    Args:
        configs: The runs by name, as `load_runs` gives them.
        stored: The names in the grid's manifest.

    Returns:
        The same runs in the same order, some under their stored names.
    """
    stored_names: dict[str, str] = {}
    for stored_name in stored:
        name = ",".join(_spell(unquote(label)) for label in stored_name.split(","))
        if name == stored_name or name not in stored_names:
            stored_names[name] = stored_name
    return {stored_names.get(name, name): config for name, config in configs.items()}


def _spell(label: str) -> str:
    """One spelling for each label: whole numbers as integers, and only unsafe characters quoted."""
    key, _, values = label.partition("=")
    if key in parsing.WHOLE_NUMBER_KEYS:
        whole = parsing.as_whole(values)  # the plus of `1e+4` does not join two values
        numbers = [whole] if isinstance(whole, int) else map(parsing.as_whole, values.split("+"))
        label = f"{key}=" + "+".join(map(str, numbers))
    characters = []
    for character in unicodedata.normalize("NFC", label):  # macOS would merge the other forms
        if character.isprintable() and not character.isascii():
            characters.append(character)
        else:
            characters.append(quote(character, safe="=+", errors="replace"))
    return "".join(characters)

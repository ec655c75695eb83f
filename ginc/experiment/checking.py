"""`ginc check`: what a config's world allows, before any training."""

from pathlib import Path

import pandas as pd

from ginc import files
from ginc.config.keys import LAW_KEYS, SCORING_KEYS
from ginc.config.loading import Overrides, Source, load_runs
from ginc.config.parsing import Settings, stored_settings
from ginc.config.schema import Config
from ginc.data.world import World
from ginc.errors import GincError
from ginc.evaluation.results import write_results
from ginc.experiment import preflight
from ginc.progress import working
from ginc.reporting.check_text import describe_check
from ginc.studies.check import check_world

_CORPUS = ("corpus.dataset", "corpus.document_length", "eval.n_pool_concepts", *LAW_KEYS)
_USED = (
    "world.",
    *_CORPUS,
    "train.context_length",
    *(key for key in SCORING_KEYS if key != "study."),
)


def check(config: Source, *overrides: Overrides, out: files.PathLike | None = None) -> pd.DataFrame:
    """Print what a config's world allows, before any training.

    A grid is checked once for each of its variants: the runs that differ in their world, their
    corpus or their prompts. Runs that differ only in their model or its training share a check.

    Args:
        config: A config's name, its path or its content.
        overrides: Settings to change, such as `"world.n_concepts=10"`.
        out: A folder for the table and the figures. Several variants get a folder each in it.

    Returns:
        The table of what was printed. With several variants, its `run` column names them.

    Raises:
        GincError: The settings are not valid, or `out` holds something else.
    """
    variants = _variants(load_runs(config, *overrides))
    folder = None if out is None else Path(out)
    settings = {name: _used(variant) for name, variant in variants.items()}
    is_grid = len(variants) > 1

    for variant in variants.values():
        preflight.adopt_dataset(variant)
    if folder is not None:
        _check_folder(folder, settings)
    if not is_grid:
        (world,) = preflight.worlds(variants.values())
        preflight.check_data(variants[""], world)
        return _check_variant(world, variants[""], settings[""], folder)

    # Refuse a bad variant before the first is checked. Worlds can be large, so none is kept.
    for variant, world in zip(variants.values(), preflight.worlds(variants.values()), strict=True):
        preflight.check_data(variant, world)
    if folder is not None:
        with files.locked(folder):
            files.write_manifest(folder, "check", variants=list(variants))
    tables = []
    for name, world in zip(variants, preflight.worlds(variants.values()), strict=True):
        print(f"== {name} ==\n", flush=True)
        variant_folder = None if folder is None else folder / name
        table = _check_variant(world, variants[name], settings[name], variant_folder)
        tables.append(table.assign(run=name).astype({"run": object}))
        print()
    table = pd.concat(tables, ignore_index=True)
    if folder is not None:
        with files.locked(folder):
            write_results(table, folder / "results.csv")
    return table


def _variants(runs: dict[str, Config]) -> dict[str, Config]:
    """One run for each distinct check, by the labels that its runs share. A lone one is ''."""
    groups: dict[str, list[str]] = {}
    for name, run in runs.items():
        groups.setdefault(repr(_used(run)), []).append(name)
    if len(groups) == 1:
        return {"": next(iter(runs.values()))}
    variants = {}
    for names in groups.values():
        axes = zip(*(name.split(",") for name in names), strict=True)
        shared = ",".join(labels[0] for labels in axes if len(set(labels)) == 1)
        is_usable = shared[:1].isalnum() and shared not in variants
        variants[shared if is_usable else names[0]] = runs[names[0]]
    return variants


def _check_folder(folder: Path, settings: dict[str, Settings]) -> None:
    """Refuse a folder that holds anything but these checks. `settings` are by variant."""
    manifest = files.check_writable_as(folder, "check")
    if manifest["kind"] is not None and ("variants" in manifest) != (len(settings) > 1):
        content = "a grid" if "variants" in manifest else "one world"
        raise GincError(f"{folder} holds the check of {content}; choose another --out")
    for name, variant_settings in settings.items():
        stored = files.check_writable_as(folder / name, "check")
        files.check_same_settings(folder / name, stored_settings(stored), variant_settings)


def _check_variant(
    world: World, config: Config, settings: Settings, folder: Path | None
) -> pd.DataFrame:
    with working("checking"):
        table = check_world(world, config)
    print(describe_check(world, table))
    if folder is not None:
        from ginc.reporting.check_figures import save_check_figures

        with files.locked(folder):
            files.write_manifest(folder, "check", settings=settings)
            write_results(table, folder / "results.csv")
            save_check_figures(world, table, folder / "figures")
    return table


def _used(config: Config) -> Settings:
    return {key: value for key, value in config.flat().items() if key.startswith(_USED)}

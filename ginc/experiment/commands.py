"""The commands, as Python functions.

`config` is a config's name, its path or its content. An override is `"train.steps=500"`, a list
of such strings, or `{"train.steps": 500}`. Libraries that only some commands need load late.
"""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ginc import files
from ginc.config import parsing
from ginc.config.keys import SCORING_KEYS
from ginc.config.loading import Overrides, Source, load_runs, named_configs
from ginc.config.names import with_stored_names
from ginc.config.schema import Config
from ginc.data.dataset import Dataset, data_settings, load_dataset, write_dataset
from ginc.data.world import World
from ginc.data.world_file import WORLD_FILE, pretraining_world, read_world
from ginc.errors import GincError
from ginc.experiment import inputs, preflight
from ginc.experiment.combinations import check_corpus
from ginc.experiment.folders import Run, open_runs
from ginc.experiment.job import Job
from ginc.studies import METHOD_STUDIES, check_study, conduct

if TYPE_CHECKING:
    import pandas as pd

    from ginc.prompting import Method

_PLACE_KEYS = ("launch.", "wandb.", "corpus.dataset")
"""Where a trained run is scored, where that is mirrored, and where its dataset has moved to."""


def load_world(source: Source, *overrides: Overrides, pretraining: bool = False) -> World:
    """The world of a config, a world file, a dataset or a run folder.

    With `pretraining`, it is as the config's corpus shows it, for `sample_documents` and `infer`.
    """
    path = Path(source) if isinstance(source, str | Path) else None
    kind = files.read_manifest(path)["kind"] if path and path.is_dir() else None
    if path and kind:
        if kind in ("grid", "run"):
            worlds = [run.world() for run in open_runs(path)]
        else:
            worlds = [read_world(path / WORLD_FILE)]
        if overrides or pretraining:
            raise GincError(
                "overrides and pretraining= apply to a config or a world file, not to a folder"
            )
        if source in named_configs():
            (named,) = preflight.worlds([*load_runs(source).values()][:1])
            if named.fingerprint(whole=True) != worlds[0].fingerprint(whole=True):
                raise GincError(f"{source} is a config, and a folder of another world: ./{source}")
    else:
        is_file = path and path.suffix.lower() == ".json"
        configs = load_runs({"world.file": path} if is_file else source, *overrides)
        worlds = list(preflight.worlds(configs.values()))
        if pretraining:
            config = preflight.first_of_alike(configs.values(), data_settings, "a corpus has one")
            preflight.adopt_dataset(config)
            check_corpus(config, worlds[0])
            return pretraining_world(worlds[0], config)
    if len({world.fingerprint(whole=True) for world in worlds}) > 1:
        raise GincError(f"{source} is a grid of several worlds; name one run, or fix its keys")
    return worlds[0]


def generate(config: Source, *overrides: Overrides, out: files.PathLike) -> Dataset:
    """Write a dataset: the world, its documents and its prompts."""
    configs, out = load_runs(config, *overrides).values(), Path(out)
    first = preflight.first_of_alike(configs, data_settings, "a dataset has one")
    if first.corpus.dataset:
        raise GincError("corpus.dataset names a dataset to train on; `generate` makes a new one")
    if first.prompts.imported:
        raise GincError("prompts.imported names prompts to score; `generate` draws new ones")
    (world,) = preflight.worlds([first])
    preflight.check_data(first, world)
    files.check_writable_as(out, "dataset")
    with files.locked(out):
        write_dataset(out, world, first)
    return load_dataset(out)


def train(config: Source, *overrides: Overrides, out: files.PathLike) -> Path:
    """Generate corpora and train every run, resuming where an earlier call stopped."""
    _train(load_runs(config, *overrides), Path(out), evaluates=False)
    return Path(out)


def run(
    config: Source,
    *overrides: Overrides,
    out: files.PathLike,
    published: files.PathLike | None = None,
) -> "pd.DataFrame":
    """Generate, train, evaluate and report, resuming where an earlier call stopped.

    `published` is a CSV file of the paper's curves, to draw beside ours.
    """
    configs, curves = load_runs(config, *overrides), _read_published(published)
    results = _train(configs, Path(out), evaluates=True, curves=curves)
    assert results is not None
    return results


def eval(folder: files.PathLike, *overrides: Overrides) -> "pd.DataFrame":
    """Evaluate trained runs, perhaps on other prompts, and update their report.

    Rows that are out of date are computed again, those of studies included.
    """
    changes = parsing.allowed_changes(overrides, (*SCORING_KEYS, "report.studies", *_PLACE_KEYS))
    return _score(Path(folder), changes, Run.config, renews_studies=True)


def study(
    name: str,
    subject: Any,
    *overrides: Overrides,
    world: World | None = None,
    methods: "Mapping[str, Method] | None" = None,
) -> "pd.DataFrame":
    """The rows of one study: of the runs in a folder, whose report it joins, or of a predictor.

    Runs take the settings of their latest evaluation, and a predictor the defaults and `overrides`.
    `world` is needed for a predictor that does not know its own. `methods` are your own transforms,
    selectors or orderers by name, to try on a predictor beside the study's.
    """
    check_study(name)
    if methods and name not in METHOD_STUDIES:
        raise GincError(f"only these studies take methods: {', '.join(METHOD_STUDIES)}")
    if world is None and isinstance(subject, str | os.PathLike):
        if methods:
            raise GincError("methods need a predictor and not a folder; ginc.load_model gives one")
        changes = parsing.allowed_changes(overrides, ("study.", *_PLACE_KEYS))
        changes["report.studies"] = [name]
        results = _score(Path(subject), changes, Run.latest_config)
        return results[results["condition"] == name].reset_index(drop=True)
    world = world or getattr(subject, "world", None)
    if not isinstance(world, World):
        raise GincError("a study of this predictor needs world=, such as ginc.load_world('paper')")
    config = parsing.validate(parsing.allowed_changes(overrides, SCORING_KEYS))
    return conduct(name, subject, world, config, **({"methods": methods} if methods else {}))


def _score(
    folder: Path,
    changes: parsing.Settings,
    settings_of: Callable[[Run], Config],
    renews_studies: bool = False,
) -> "pd.DataFrame":
    jobs, failures = [], {}
    has_moved = "corpus.dataset" in changes
    for each in open_runs(folder):
        if each.weights.exists():
            # One device, and wherever this is: the machine that trained it may be another.
            here = {
                "accelerator": "auto",
                "devices": 1,
                "nodes": 1,
                "slurm": False,
                "threads": None,
            }
            stored = settings_of(each).flat() | {f"launch.{key}": here[key] for key in here}
            config = parsing.validate(stored | changes)
            if has_moved:
                each.check_reusable(_with_dataset(each.config(), config))
            elif config.prompts.imported and config.corpus.dataset:
                inputs.check_dataset(each.folder, each.corpus(config))
            if renews_studies and each.is_evaluated_as(config):
                config.report.studies = sorted(
                    {*config.report.studies, *each.out_of_date_studies()}
                )
            preflight.check_evaluation(config, each.world())
            jobs.append(Job(each, config, evaluates=True))
        else:
            failures[each.name] = "it has not finished training"
    with files.locked(folder):
        for job in jobs if has_moved else ():
            job.run.record_inputs(_with_dataset(job.run.config(), job.config))
        results = _finish(jobs, folder, failures, evaluates=True)
    assert results is not None
    return results


def _with_dataset(trained_with: Config, scored_with: Config) -> Config:
    """A run's own settings, with the new place of its dataset. They must agree with that one's."""
    if not (trained_with.corpus.dataset and scored_with.corpus.dataset):
        raise GincError("here corpus.dataset can only say where a run's own dataset has moved to")
    trained_with.corpus.dataset = scored_with.corpus.dataset
    preflight.adopt_dataset(trained_with)
    return trained_with


def report(
    *folders: files.PathLike,
    out: files.PathLike | None = None,
    published: files.PathLike | None = None,
    against: str | list[str] | None = None,
) -> "pd.DataFrame":
    """Write results.csv, the figures and report.html for these runs, by default in the first.

    `published` is as in `run`, and `against` adds to the runs' own `report.against`.
    """
    from ginc.experiment.gathering import gather
    from ginc.reporting.report import write_report

    axes = parsing.validate({"report.against": against or []}).report.against
    curves = _read_published(published)
    records, left_out = gather([Path(folder) for folder in folders])
    preflight.check_against(axes, *(record.settings for record in records))
    out = Path(out or folders[0])
    is_own = any(out.resolve() == Path(folder).resolve() for folder in folders)
    if not is_own:
        files.check_writable_as(out, "report")
    with files.locked(out):
        if not is_own:
            files.write_manifest(out, "report")
        _keep_published(curves, out)
        return write_report(records, left_out, out, axes)


def _read_published(path: files.PathLike | None) -> "pd.DataFrame | None":
    if path is None:
        return None
    from ginc.reporting.published import read_published

    return read_published(Path(path))


def _keep_published(curves: "pd.DataFrame | None", out: Path) -> None:
    """Every later report in `out` draws them too."""
    if curves is not None:
        from ginc.evaluation.results import write_results
        from ginc.reporting.published import PUBLISHED

        write_results(curves, out / PUBLISHED)


def _train(
    configs: dict[str, Config], out: Path, evaluates: bool, curves: "pd.DataFrame | None" = None
) -> "pd.DataFrame | None":
    configs = with_stored_names(configs, files.read_manifest(out).get("runs", []))
    for name, config in configs.items():
        inputs.follow_dataset(out / name, config)
        preflight.adopt_dataset(config)
    for config, world in zip(configs.values(), preflight.worlds(configs.values()), strict=True):
        preflight.check_training(config, world)
    jobs = [
        Job(Run(name or config.model.kind, out / name), config, evaluates)
        for name, config in configs.items()
    ]
    if any(job.config.launch != jobs[0].config.launch for job in jobs):
        raise GincError("a grid cannot vary the launch.* keys")
    kind = "run" if "" in configs else "grid"
    files.check_writable_as(out, kind)
    with files.locked(out):
        for job in jobs:
            job.run.check_reusable(job.config)
        if kind == "grid":  # a grid may grow: earlier runs stay in it
            earlier = files.check_writable_as(out, kind).get("runs", [])
            files.write_manifest(out, kind, runs=list(dict.fromkeys([*earlier, *configs])))
        failures = {}
        for job, world in zip(jobs, preflight.worlds(configs.values()), strict=True):
            try:
                job.run.prepare(job.config, world)
            except GincError as error:
                failures[job.run.name] = str(error)
        _keep_published(curves, out)
        return _finish(jobs, out, failures, evaluates)


def _finish(
    jobs: list[Job], out: Path, failures: dict[str, str], evaluates: bool
) -> "pd.DataFrame | None":
    """Complete the jobs and report on those that succeed; then raise if any has failed."""
    from ginc.experiment.launcher import complete, open_pool

    total = len({job.run.name for job in jobs} | failures.keys())
    pending = [job for job in jobs if job.run.name not in failures and not job.is_done()]
    if pending:
        failures = failures | complete(pending, open_pool(jobs[0].config.launch, len(jobs)))
    results = None
    if evaluates and len(failures) < total:
        from ginc.experiment.gathering import gather
        from ginc.reporting.report import write_report

        results = write_report(*gather([out]), out)
    if failures:
        reasons = "; ".join(f"{name}: {reason}" for name, reason in failures.items())
        raise GincError(f"{len(failures)} of {total} runs failed. {reasons}")
    return results

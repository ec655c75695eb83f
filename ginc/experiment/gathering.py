"""Collect, from run folders, the tables that a report is made of."""

from dataclasses import replace
from itertools import islice
from pathlib import Path

import pandas as pd

from ginc.config.keys import RESULT_SECTIONS
from ginc.config.schema import Config
from ginc.data.dataset import prompt_conditions
from ginc.data.world_file import pretraining_world
from ginc.errors import GincError
from ginc.evaluation.methods import is_out_of_date
from ginc.evaluation.results import DOCUMENTS, LOG, read_results, table
from ginc.experiment import inputs
from ginc.experiment.folders import ENVIRONMENT, Run, open_runs
from ginc.reporting.pooling import KEYS, Record
from ginc.reporting.published import paper_corpus
from ginc.studies import STUDIES

_MOST_PEERS = 8


def gather(folders: list[Path]) -> tuple[list[Record], list[str]]:
    """The evaluated runs in `folders`, and the names of the others."""
    distinct = list(dict.fromkeys(folder.resolve() for folder in folders))
    has_twins = len({folder.name for folder in distinct}) < len(distinct)
    records, left_out, seen = [], [], set()
    dataset_names: dict[str, str] = {}
    for index, folder in enumerate(distinct, start=1):
        prefix = f"{index}-{folder.name}/" if has_twins else f"{folder.name}/"
        prefix = prefix if prefix[0].isalnum() else f"./{prefix}"  # or a spreadsheet sees a formula
        for run in open_runs(folder):
            if run.folder in seen:  # named by itself and through its grid
                continue
            seen.add(run.folder)
            name = prefix + run.name if len(distinct) > 1 else run.name
            if run.is_evaluated():
                records.append(record(run, name, dataset_names))
            else:
                left_out.append(name)
    if not records:
        raise GincError("no run there has been evaluated; `ginc eval DIR` does that")
    return [_with_transfers(each, records) for each in records], left_out


def _with_transfers(target: Record, records: list[Record]) -> Record:
    """How it does with the orders that other runs choose, which no run's own study can know."""

    def ordering(run: Record) -> pd.DataFrame:
        rows = run.results
        return rows[
            (rows["condition"] == "ordering") & (rows["predictor"] == run.settings["model.kind"])
        ]

    if (own := ordering(target)).empty:
        return target
    from ginc.studies.ordering.transfer import transfer

    others = (each for each in records if each is not target and each.setup == target.setup)
    peers = ((each.name, rows) for each in others if len(rows := ordering(each)))
    rows = [
        row
        for name, theirs in islice(peers, _MOST_PEERS)
        for row in transfer(theirs, own, f"run {name}")
    ]
    return replace(target, results=pd.concat([target.results, table(rows)])) if rows else target


def record(run: Run, name: str, dataset_names: dict[str, str] | None = None) -> Record:
    """A run's latest evaluation, with its studies and the log of its training.

    Args:
        run: one that has been evaluated.
        name: what the report calls it.
        dataset_names: by fingerprint, those of the datasets of the report's other runs.
    """
    evaluation, world, config = run.latest_evaluation(), run.world(), run.latest_config()
    assert evaluation
    studies = filter(Path.exists, map(run.study_file, STUDIES))
    logs = [read_results(run.checked(run.folder / LOG))]
    logs += map(run.read_scores, evaluation.glob(LOG))  # scores that were computed again
    log = _without_superseded(pd.concat(logs), run.config(), config)
    tables = [log, *map(run.read_scores, [evaluation / "results.csv", *studies])]
    # At the last step, the full evaluation replaces the log's smaller one.
    rows = pd.concat(tables).drop_duplicates(["predictor", *KEYS], keep="last")
    rows, is_old = rows.assign(run=name), is_out_of_date(rows)
    settings = config.flat(*RESULT_SECTIONS)
    if config.world.file or config.corpus.dataset:  # the defaults of a world that was not drawn
        kept = ("world.file", "world.transition_floor", "world.prior") * bool(config.world.file)
        settings = {key: settings[key] for key in settings if "world." not in key or key in kept}
        settings |= {f"world.{key}": getattr(world, key) for key in ("vocab_size", "n_concepts")}
    if config.corpus.dataset and dataset_names is not None:
        settings["corpus.dataset"] = _dataset_name(run, config.corpus.dataset, dataset_names)
    settings["prompts.conditions"] = prompt_conditions(world, config.prompts)
    run.checked(run.folder / ENVIRONMENT)
    return Record(
        name=name,
        settings=settings,
        world=world.fingerprint(whole=True),
        vocab_size=world.vocab_size,
        environment=run.read_note(ENVIRONMENT, {})["launches"][-1],
        results=rows[~is_old],
        out_of_date=rows[is_old],
        paper_corpus=paper_corpus(world, pretraining_world(world, config)),
        against=run.config().report.against,
    )


def _without_superseded(
    log: pd.DataFrame, trained_with: Config, scored_with: Config
) -> pd.DataFrame:
    """After an evaluation with other settings, the log's last scores on prompts have no place."""
    if trained_with.flat("prompts", "eval") == scored_with.flat("prompts", "eval"):
        return log
    return log[(log["step"] < trained_with.train.steps) | (log["condition"] == DOCUMENTS)]


def _dataset_name(run: Run, path: str, names: dict[str, str]) -> str:
    """One name for each content, wherever it lies, since runs are pooled by their settings."""
    fingerprint = inputs.trained_on(run.folder)
    if fingerprint is None:
        return path
    is_taken = path in names.values()
    return names.setdefault(fingerprint, f"{path} ({fingerprint})" if is_taken else path)

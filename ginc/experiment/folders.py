"""The folder of a run, and that of a grid of runs. docs/formats.md lists what they hold."""

import json
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from ginc import files, fingerprints
from ginc.config import parsing
from ginc.config.schema import Config
from ginc.data.dataset import Dataset, load_dataset, write_dataset
from ginc.data.world import World
from ginc.data.world_file import WORLD_FILE, read_world, store_world
from ginc.errors import GincError
from ginc.experiment import inputs
from ginc.studies import STUDIES

if TYPE_CHECKING:
    import pandas as pd

CONFIG_FILE = "config.yaml"
ENVIRONMENT = "environment.json"
_SCORED = "the weights that were scored"  # an entry among the fingerprints of an evaluation


def write_config(config: Config, path: Path) -> None:
    content = config.model_dump()
    files.write_text(path, yaml.safe_dump(content, sort_keys=False, allow_unicode=True))


def read_config(path: Path) -> Config:
    content = parsing.read_yaml(path)
    with files.reading(path):
        if "wandb" not in content:  # the last section; what is lost would pass for the defaults
            raise GincError("it is cut short")
        return parsing.validate(parsing.flatten(content, path.parent))


@dataclass(frozen=True)
class Run:
    name: str
    folder: Path

    @property
    def weights(self) -> Path:
        """Written when training has finished."""
        return self.folder / "model.safetensors"

    @property
    def output(self) -> Path:
        return self.folder / "output.txt"

    def config(self) -> Config:
        """That of its training."""
        path = self.folder / CONFIG_FILE
        config = self._read_config(path)
        inputs.check_settings(self.folder, config, path)
        return config

    def _read_config(self, path: Path) -> Config:
        config = read_config(path)
        if config.corpus.dataset:
            config.corpus.dataset = inputs.locate_dataset(self.folder, config.corpus.dataset)
        return config

    def world(self) -> World:
        world = read_world(self.folder / WORLD_FILE)
        inputs.check_world(self.folder)
        return world

    def corpus(self, config: Config) -> Path:
        return Path(config.corpus.dataset or self.folder / "corpus")

    def dataset(self, config: Config) -> Dataset:
        """The one that it trains on, and no other that has taken its place."""
        inputs.check_dataset(self.folder, self.corpus(config))
        return load_dataset(self.corpus(config))

    def check_reusable(self, config: Config) -> None:
        files.check_writable_as(self.folder, "run")
        if (self.folder / CONFIG_FILE).exists():
            stored, wanted = map(inputs.result_settings, (self.config(), config))
            files.check_same_settings(self.folder, stored, wanted)
            if config.corpus.dataset:
                inputs.check_dataset(self.folder, self.corpus(config))

    def prepare(self, config: Config, world: World) -> None:
        """Record the settings and the world, and generate the corpus."""
        if files.read_manifest(self.folder)["kind"] is None:
            files.write_manifest(self.folder, "run")
        if not self.weights.exists():
            self.write_corpus(config, world)
        store_world(world, self.folder)
        self.record_inputs(config)

    def record_inputs(self, config: Config) -> None:
        """Write down what it is trained from, and where its dataset is now."""
        inputs.record(self.folder, self.corpus(config), settings=inputs.result_settings(config))
        write_config(config, self.folder / CONFIG_FILE)

    def forget_training(self) -> None:
        """Training is about to write the run's files again, so their fingerprints go."""
        (self.folder / fingerprints.FINGERPRINTS).unlink(missing_ok=True)

    def record_training(self) -> None:
        """Take the fingerprints of what the finished training has left."""
        written = [self.weights, self.folder / "log.csv", self.folder / ENVIRONMENT]
        written += self.folder.glob("snapshots/[0-9]*.safetensors")
        fingerprints.write(
            self.folder, fingerprints.of_files(self.folder, filter(Path.exists, written))
        )

    def checked(self, path: Path) -> Path:
        """`path`, one of the files that training left, if it has not changed since."""
        return fingerprints.check(self.folder, path)

    def _weights_fingerprint(self) -> str | None:
        """Results stay readable once the weights are deleted, so the list is asked first."""
        listed = fingerprints.read(self.folder).get(self.weights.name)
        if listed is None and self.weights.exists():
            return fingerprints.of_file(self.weights)
        return listed

    def write_corpus(self, config: Config, world: World) -> None:
        if not config.corpus.dataset:
            needed = config.model_copy(deep=True)
            needed.corpus.n_documents *= not config.corpus.fresh
            write_dataset(self.corpus(config), world, needed, with_prompts=False)

    def latest_evaluation(self) -> Path | None:
        numbered = (self.folder / "evaluations").glob("[0-9]*")
        return max(numbered, key=lambda path: (len(path.name), path.name), default=None)

    def latest_config(self) -> Config:
        """That of the latest evaluation, or of training if there has been none."""
        trained_with, latest = self.config(), self.latest_evaluation()
        if latest is None:
            return trained_with
        config = read_config(fingerprints.check(latest, latest / CONFIG_FILE))
        config.corpus.dataset = trained_with.corpus.dataset  # it may have moved since
        return config

    def is_evaluated(self) -> bool:
        """Whether it has an evaluation, and of these weights: it may have been trained again."""
        latest = self.latest_evaluation()
        if latest is None:
            return False
        return fingerprints.read(latest).get(_SCORED) in (None, self._weights_fingerprint())

    def is_evaluated_as(self, config: Config) -> bool:
        if not self.is_evaluated():
            return False
        return inputs.result_settings(self.latest_config()) == inputs.result_settings(config)

    def read_scores(self, path: Path) -> "pd.DataFrame":
        """A table of the latest evaluation."""
        from ginc.evaluation.results import read_results

        latest = self.latest_evaluation()
        assert latest
        return read_results(fingerprints.check(latest, path))

    def needs_evaluation(self, config: Config) -> bool:
        """Whether the latest evaluation is missing, has other settings, or is out of date."""
        from ginc.evaluation import methods

        latest = self.latest_evaluation()
        if latest is None or not self.is_evaluated_as(config):
            return True
        return methods.evaluation_needs_renewing(self.read_scores(latest / "results.csv"))

    def add_evaluation(
        self, config: Config, table: "pd.DataFrame", log: "pd.DataFrame | None" = None
    ) -> None:
        """Earlier evaluations stay; the report shows the latest.

        `log` holds any scores of the run's log that were computed again. If the settings are
        those of the last evaluation, its studies still hold, and are carried over.
        """
        from ginc.evaluation.results import LOG, write_results

        latest, weights = self.latest_evaluation(), self._weights_fingerprint()
        assert weights
        number = int(latest.name) + 1 if latest else 1
        with files.atomic(self.folder / "evaluations" / str(number)) as scratch:
            write_config(config, scratch / CONFIG_FILE)
            write_results(table, scratch / "results.csv")
            if log is not None:
                write_results(log, scratch / LOG)
            if latest and (latest / "studies").exists() and self.is_evaluated_as(config):
                for path in latest.glob("studies/*.csv"):
                    fingerprints.check(latest, path)
                shutil.copytree(latest / "studies", scratch / "studies")
            written = fingerprints.of_files(scratch, filter(Path.is_file, scratch.rglob("*")))
            fingerprints.write(scratch, {_SCORED: weights, **written})

    def study_file(self, name: str) -> Path:
        """A study belongs to the latest evaluation, whose settings it takes."""
        latest = self.latest_evaluation()
        assert latest
        return latest / "studies" / f"{name}.csv"

    def add_study(self, name: str, table: "pd.DataFrame") -> None:
        """A table that is out of date stays, under the version of its method."""
        from ginc.evaluation.results import write_results

        path = self.study_file(name)
        evaluation, entry = path.parents[1], f"studies/{path.name}"
        listed = fingerprints.read(evaluation)
        if path.exists():
            version = self.read_scores(path)["method_version"].max()
            with files.atomic(path.with_suffix(f".method-{version}.csv")) as scratch:
                shutil.copyfile(path, scratch)
            # A kill must not leave the new table beside the old one's fingerprint.
            listed.pop(entry, None)
            fingerprints.write(evaluation, listed)
        write_results(table, path)
        fingerprints.write(evaluation, listed | {entry: fingerprints.of_file(path)})

    def out_of_date_studies(self, names: Iterable[str] = STUDIES) -> list[str]:
        """Those of `names` that the latest evaluation holds, by a method that has since changed."""
        from ginc.evaluation.methods import study_needs_renewing

        stored = [name for name in names if self.study_file(name).exists()]
        return [
            name
            for name in stored
            if study_needs_renewing(name, self.read_scores(self.study_file(name)))
        ]

    def missing_studies(self, config: Config) -> list[str]:
        """Those of `report.studies` that have to be done, or done again."""
        asked = config.report.studies
        absent = [name for name in asked if not self.study_file(name).exists()]
        return absent + self.out_of_date_studies(asked)

    def read_note(self, name: str, default: Any) -> Any:
        """A small JSON file of the run, or `default` if there is none."""
        path = self.folder / name
        with files.reading(path):
            return json.loads(path.read_bytes()) if path.exists() else default

    def write_note(self, name: str, content: Any) -> None:
        files.write_text(self.folder / name, json.dumps(content, indent=2) + "\n")


def open_runs(folder: files.PathLike) -> list[Run]:
    """The run in `folder`, or the runs of the grid there."""
    folder = Path(folder)
    manifest = files.read_manifest(folder)
    if manifest["kind"] == "grid":
        return [Run(name, folder / name) for name in manifest["runs"]]
    if manifest["kind"] == "run":
        return [Run(read_config(folder / CONFIG_FILE).model.kind, folder)]
    raise GincError(f"{folder} holds no run; `ginc run` or `ginc train` makes one")

"""What a worker is asked to do, and how it says where it has got to."""

from dataclasses import dataclass
from typing import Any

from ginc.config.schema import Config
from ginc.errors import GincError
from ginc.experiment.folders import Run

MIRRORED = "wandb.json"
_STATUS = ".status.json"


@dataclass(frozen=True)
class Job:
    """Train the run if it is unfinished; then, if `evaluates`, score it under `config`."""

    run: Run
    config: Config
    evaluates: bool

    def is_done(self) -> bool:
        run = self.run
        if not run.weights.exists() or (self.evaluates and run.needs_evaluation(self.config)):
            return False
        if self.evaluates and run.missing_studies(self.config):
            return False
        is_mirrored = run.read_note(MIRRORED, {}).get("finished") == self.mirror_state()
        return self.config.wandb.mode == "disabled" or is_mirrored

    def mirror_state(self) -> dict[str, Any]:
        latest = self.run.latest_evaluation()
        return {**self.config.wandb.model_dump(), "evaluation": latest.name if latest else None}

    def status(self) -> dict[str, Any]:
        """`stage`, and perhaps `share` of it done, `detail`, the time `left`, or `error`."""
        try:
            return self.run.read_note(_STATUS, {"stage": "waiting"})
        except GincError:  # a network file system may fail a read that races a replacement
            return {"stage": "running"}

    def set_status(self, stage: str, **fields: Any) -> None:
        self.run.write_note(_STATUS, {"stage": stage, **fields})

    def failure(self, ending: str) -> str | None:
        """Once its processes have ended: why it is not done, if it is not."""
        if self.is_done():
            return None
        return self.status().get("error", ending)

"""Copy a run's record to Weights & Biases. Nothing is ever read back from there."""

import os
import secrets
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd

from ginc.errors import GincError
from ginc.evaluation.results import DOCUMENTS, LOG, read_results
from ginc.experiment.job import MIRRORED, Job


class Mirror:
    def __init__(self, job: Job) -> None:
        settings = job.config.wandb
        # Before the import: otherwise even an offline run may send error reports.
        os.environ |= {"WANDB_MODE": settings.mode, "WANDB_ERROR_REPORTING": "false"}
        import wandb

        self._job, self._wandb, self._logged = job, wandb, 0
        self._id = job.run.read_note(MIRRORED, {}).get("id") or secrets.token_hex(6)
        job.run.write_note(MIRRORED, {"id": self._id})  # a resumed run continues the same one
        try:
            self._run = wandb.init(
                id=self._id,
                resume="allow" if settings.mode == "online" else None,
                name=job.run.name,
                project=settings.project,
                entity=settings.entity,
                dir=job.run.folder,
                config=job.config.model_dump(),
            )
        except wandb.errors.Error as error:
            raise GincError(
                f"Weights & Biases did not start ({error}); run `wandb login`, "
                "or set wandb.mode=offline"
            ) from error
        self._run.define_metric("*", step_metric="step")

    def log(self, rows: list[dict[str, Any]]) -> None:
        """Send the rows of the growing log that this process has not sent."""
        self._send(rows[self._logged :])
        self._logged = len(rows)

    def _send(self, rows: list[dict[str, Any]]) -> None:
        by_step: dict[int, dict[str, float]] = {}
        for row in rows:
            name = f"{'bayes_' * (row['predictor'] == 'bayes')}{row['metric']}"
            if row["condition"] != DOCUMENTS:
                name += f"/length_{row['example_length']}_examples_{row['n_examples']}"
            by_step.setdefault(int(row["step"]), {})[name] = row["value"]
        for step, values in by_step.items():
            self._run.log({"step": step, **values})

    def finish(self) -> None:
        from ginc.experiment.gathering import record
        from ginc.reporting.figures import save_figures
        from ginc.reporting.pooling import sections

        run = self._job.run
        log = read_results(run.checked(run.folder / LOG))
        is_training_loss = log["metric"] == "train_loss"
        self.log(log[~is_training_loss].to_dict("records"))
        self._send(log[is_training_loss].to_dict("records"))
        with tempfile.TemporaryDirectory() as folder:
            if run.is_evaluated():
                own = record(run, run.name)
                cells = own.results.astype(object).where(pd.notna(own.results), None)
                table = self._wandb.Table(
                    list(cells), cells.to_numpy().tolist(), allow_mixed_types=True
                )
                images = {
                    f"figures/{figure.name}": self._wandb.Image(
                        str(figure.png), caption=figure.caption
                    )
                    for figure in save_figures(sections([own])[0], Path(folder), "")
                }
                self._run.log({"results": table, **images})
            self._run.finish()
        run.write_note(MIRRORED, {"id": self._id, "finished": self._job.mirror_state()})

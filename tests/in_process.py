"""A tiny run through the worker's own code, without the seconds that a new process takes."""

import os
from unittest import mock

from ginc.config.loading import load_runs
from ginc.experiment import preflight, worker
from ginc.experiment.folders import Run
from ginc.experiment.job import Job

TINY = {
    "extends": "smoke",
    "grid": None,
    "prompts": {"n_prompts": 20, "example_lengths": [3], "conditions": ["gold"]},
    "train": {"steps": 6, "context_length": 16, "precision": "float32"},
    "eval": {"n_progress_points": 1, "n_read_out_prompts": 0},
    "launch": {"accelerator": "cpu"},
}
READ_OUT = "eval.n_read_out_prompts=2500"
"""The default, which TINY turns off: its fit takes longer than the rest of a tiny run."""


def run_here(folder, *overrides, evaluates=True):
    config = load_runs(TINY, *overrides)[""]
    preflight.adopt_dataset(config)
    run = Run(config.model.kind, folder)
    run.prepare(config, *preflight.worlds([config]))
    work_here(Job(run, config, evaluates))
    return run


def work_here(job):
    with (
        mock.patch.dict(os.environ, RANK="0"),
        mock.patch.object(worker, "available_cores", lambda: 1),
    ):
        worker.work(job)


class InProcessPool:
    """Does each job as it is started."""

    capacity, poll_seconds = 1, 0

    def __init__(self):
        self.ended = []

    def start(self, job):
        work_here(job)
        self.ended.append((job, ""))

    def finished(self):
        ended, self.ended = self.ended, []
        return ended

    def stop(self):
        pass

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
    "eval": {"n_progress_points": 1},
    "launch": {"accelerator": "cpu"},
}


def run_here(folder, *overrides, evaluates=True):
    config = load_runs(TINY, *overrides)[""]
    preflight.adopt_dataset(config)
    run = Run(config.model.kind, folder)
    run.prepare(config, *preflight.worlds([config]))
    with (
        mock.patch.dict(os.environ, RANK="0"),
        mock.patch.object(worker, "available_cores", lambda: 1),
    ):
        worker.work(Job(run, config, evaluates))
    return run

"""Run jobs on a Slurm cluster, through submitit."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
from dataclasses import replace

import submitit

from ginc.config.schema import LaunchConfig
from ginc.errors import GincError
from ginc.experiment.job import Job
from ginc.experiment.local import worker_variables
from ginc.experiment.slurm_options import DEFAULT_THREADS, submitit_parameters

_SUBMITTED = "slurm.json"
_REQUEUES = 100


class _Task(submitit.helpers.Checkpointable):
    """One rank. Slurm requeues it at a time limit, and it resumes from its checkpoint."""

    def __call__(self, job: Job) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # submitit would sit out `scancel`
        submitit.helpers.TorchDistributedEnvironment().export(
            set_cuda_visible_devices=False, overwrite=True
        )
        os.environ["NODE_RANK"] = os.environ["SLURM_NODEID"]
        from ginc.experiment.worker import work

        work(job)


class SlurmPool:
    """Jobs outlive a lost terminal, and the same command picks them up again."""

    poll_seconds = 5.0

    def __init__(self, launch: LaunchConfig, n_runs: int) -> None:
        if not shutil.which("sbatch"):
            raise GincError("launch.slurm is true, and this machine has no sbatch")
        self._launch, self.capacity = launch, launch.workers or n_runs
        self._parameters = submitit_parameters(launch)
        self._running: dict[str, Job] = {}

    def start(self, job: Job) -> None:
        # Slurm reuses job ids, so the name must match too.
        note = job.run.read_note(_SUBMITTED, {})
        earlier, earlier_name = note.get("job"), note.get("name", _job_name(job))
        if earlier and self._queue().get(earlier) == earlier_name:
            self._running[earlier] = job
            return
        folder = job.run.folder.resolve()
        variables = worker_variables(self._launch.threads or DEFAULT_THREADS).items()
        parameters = {"job_name": _job_name(job)} | self._parameters
        executor = submitit.SlurmExecutor(
            folder / "slurm", _REQUEUES, python=f"{shlex.quote(sys.executable)} -P"
        )
        executor.update_parameters(
            **parameters,
            setup=[f"export {name}={value}" for name, value in variables],
            srun_args=["--kill-on-bad-exit"],
            stderr_to_stdout=True,
        )
        try:
            submitted = executor.submit(_Task(), replace(job, run=replace(job.run, folder=folder)))
        except submitit.core.utils.FailedJobError as error:
            raise GincError(f"Slurm refused the job: {' '.join(str(error).split())}") from None
        job.run.write_note(_SUBMITTED, {"job": submitted.job_id, "name": parameters["job_name"]})
        self._running[submitted.job_id] = job

    def finished(self) -> list[tuple[Job, str]]:
        try:
            gone = self._running.keys() - self._queue().keys()
        except GincError:  # a busy controller; the jobs are unharmed
            return []
        ended = {number: self._running.pop(number) for number in gone}
        return [
            (job, f"Slurm job {number} ended early; see {job.run.folder / 'slurm'}")
            for number, job in ended.items()
        ]

    def stop(self) -> None:
        if self._running:
            subprocess.run(["scancel", *self._running], check=False)

    def _queue(self) -> dict[str, str]:
        """Names by job id. submitit's own view needs accounting, which not every cluster has."""
        listed = subprocess.run(
            ["squeue", "--me", "--all", "--noheader", "--format=%i %j"],
            capture_output=True,
            text=True,
        )
        if listed.returncode:
            raise GincError(f"squeue failed: {' '.join(listed.stderr.split())}")
        return dict(line.partition(" ")[::2] for line in listed.stdout.splitlines())


def _job_name(job: Job) -> str:
    return f"ginc:{job.run.name}"

"""Turn `launch.slurm_options` into submitit's parameters.

submitit writes additional options over its own without reading them. So an option that submitit or
ginc relies on, such as the time limit, cannot simply be passed through.
"""

import math
import re
from typing import Any

from ginc.config.schema import LaunchConfig
from ginc.errors import GincError

DEFAULT_MINUTES = 24 * 60
DEFAULT_THREADS = 2
_UNLIMITED_MINUTES = 10**9  # submitit's timer needs a number

# submitit writes every option with two dashes, and `--t` is not `-t` to sbatch.
_LONG_NAMES = {
    "A": "account",
    "a": "array",
    "C": "constraint",
    "c": "cpus_per_task",
    "D": "chdir",
    "d": "dependency",
    "e": "error",
    "G": "gpus",
    "J": "job_name",
    "L": "licenses",
    "N": "nodes",
    "n": "ntasks",
    "o": "output",
    "p": "partition",
    "Q": "quiet",
    "q": "qos",
    "t": "time",
    "w": "nodelist",
    "x": "exclude",
}
_HIDES_JOB_ID = "submitit reads the job's id from sbatch's usual answer"
_REFUSED = {
    "array": "each run is one job; a grid such as grid.train.seed=0,1,2 makes several",
    "parsable": _HIDES_JOB_ID,
    "quiet": _HIDES_JOB_ID,
    "wrap": "ginc writes the job's command",
}

Options = dict[str, str | bool | None]


def submitit_parameters(launch: LaunchConfig) -> dict[str, Any]:
    """Merge the user's options for sbatch with those that ginc sets.

    Args:
        launch: The launch settings, with `slurm_options`.

    Returns:
        Keywords for `SlurmExecutor.update_parameters`. They hold `job_name` only if the user
        chose one.

    Raises:
        GincError: An option is given twice, or would break the job or its requeueing.
    """
    options = _by_long_name(launch.slurm_options)
    given: Options = {name: value for name, value in options.items() if value not in (None, False)}
    _refuse_conflicts(given, launch)

    parameters: dict[str, Any] = {
        "time": DEFAULT_MINUTES,
        "nodes": launch.nodes,
        "ntasks_per_node": launch.devices,
        "cpus_per_task": launch.threads or DEFAULT_THREADS,
        "gpus_per_node": launch.devices if launch.accelerator == "cuda" else None,
    }
    # Leave out our own request where the user turns it off, or asks for the same in another way.
    for name in ("cpus_per_task", "gpus_per_node", "wckey"):
        if name in options and name not in given:
            parameters[name] = None
    if "cpus_per_gpu" in given:
        parameters["cpus_per_task"] = None
    if given.keys() & {"gpus", "gpus_per_task"} or "gpu" in str(given.get("gres", "")):
        parameters["gpus_per_node"] = None

    if "job_name" in given:
        parameters["job_name"] = str(given.pop("job_name"))
    if "time" in given:
        minutes = _minutes(str(given.pop("time")))
        if minutes == 0:
            parameters["time"], given["time"] = _UNLIMITED_MINUTES, "UNLIMITED"
        else:
            parameters["time"] = minutes
    return parameters | {"additional_parameters": given}


def _by_long_name(options: Options) -> Options:
    """Spell `t`, `-t` and `--time` alike, with underscores as submitit has them."""
    renamed: Options = {}
    for spelling, value in options.items():
        name = spelling.lstrip("-").replace("-", "_")
        name = _LONG_NAMES.get(name, name)
        if len(name) < 2:
            raise GincError(f"launch.slurm_options needs the long name of the option {spelling!r}")
        if name in renamed:
            raise GincError(f"launch.slurm_options sets {name} twice")
        renamed[name] = value
    return renamed


def _refuse_conflicts(given: Options, launch: LaunchConfig) -> None:
    for name, reason in _REFUSED.items():
        if name in given:
            raise GincError(f"launch.slurm_options cannot set {name}: {reason}")
    # Each task is one rank of the run, and the ranks divide the batch between them.
    task_counts = {
        "nodes": (launch.nodes, "launch.nodes"),
        "ntasks_per_node": (launch.devices, "launch.devices"),
        "ntasks": (launch.n_ranks, "launch.nodes times launch.devices"),
    }
    for name, (count, setting) in task_counts.items():
        if name in given and given[name] != str(count):
            raise GincError(
                f"launch.slurm_options sets {name} to {given[name]}, but {setting} is {count}; "
                "use launch.nodes and launch.devices in its place"
            )
    if "signal" in given and not re.fullmatch(r"(R:)?(SIG)?USR2(@\d+)?", str(given["signal"])):
        raise GincError(
            f"launch.slurm_options sets signal to {given['signal']}, but a job requeues itself "
            "only on USR2; write for example USR2@120"
        )


def _minutes(limit: str) -> int:
    """Read a time limit as sbatch does: seconds round up, and 0 means that there is none."""
    if limit.upper() in ("UNLIMITED", "INFINITE", "-1"):
        return 0
    match = re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", limit)
    if not match:
        raise GincError(
            f"launch.slurm_options has the time {limit!r}; write MINUTES, MINUTES:SECONDS, "
            "HOURS:MINUTES:SECONDS, DAYS-HOURS, DAYS-HOURS:MINUTES or DAYS-HOURS:MINUTES:SECONDS"
        )
    days, clock = match.groups()
    fields = [int(field) for field in clock.split(":")]
    starts_with_hours = days is not None or len(fields) == 3
    units = (3600, 60, 1) if starts_with_hours else (60, 1)
    seconds = sum(field * unit for field, unit in zip(fields, units, strict=False))
    return int(days or 0) * 24 * 60 + math.ceil(seconds / 60)

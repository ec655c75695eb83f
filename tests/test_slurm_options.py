"""The scripts that submitit writes for `launch.slurm_options`. Nothing is submitted."""

import pickle
from pathlib import Path

import pytest
from in_process import TINY
from submitit.core.utils import CommandFunction

import ginc
from ginc.config.loading import load_runs
from ginc.experiment.folders import Run, read_config, write_config
from ginc.experiment.job import Job
from ginc.experiment.slurm import SlurmPool


@pytest.fixture
def submit(tmp_path, monkeypatch):
    """Start a job with these options. Gives sbatch's flags, and the requeue timer in minutes."""
    scripts = []

    def sbatch(command):
        scripts.append(Path(command.command[-1]).read_text())
        return "Submitted batch job 7"

    monkeypatch.setattr("shutil.which", lambda name: name)
    monkeypatch.setattr(CommandFunction, "__call__", sbatch)

    def start(options):
        overrides = ["launch.accelerator=cuda", f"launch.slurm_options={options}"]
        config = load_runs(TINY, overrides)[""]
        write_config(config, tmp_path / "config.yaml")
        assert read_config(tmp_path / "config.yaml") == config
        SlurmPool(config.launch, 1).start(Job(Run("a", tmp_path), config, evaluates=False))
        (script,) = scripts
        flags = [line[8:] for line in script.splitlines() if line.startswith("#SBATCH")]
        task = pickle.loads((tmp_path / "slurm" / "7_submitted.pkl").read_bytes())
        return flags, task._timeout_min

    return start


def test_true_is_a_bare_flag_and_false_or_null_is_none(submit):
    flags, _ = submit(
        "{exclusive: TRUE, requeue: True, hold: fAlse, qos: NULL, mem: ~, wckey: null,"
        " time: Null, export: NONE, p: gpu, --mail-type: END}"
    )
    assert {"--exclusive", "--requeue", "--export=NONE", "--partition=gpu"} <= set(flags)
    assert {"--mail-type=END", "--time=1440"} <= set(flags)
    assert not any(flag.startswith(("--hold", "--qos", "--mem", "--wckey")) for flag in flags)


def test_options_may_be_python_values():
    options = {"time": 90, "nice": 5.0, "exclusive": True, "qos": None, "chdir": Path("a")}
    launch = load_runs(TINY, {"launch.slurm_options": options})[""].launch
    assert list(launch.slurm_options.values()) == ["90", "5", True, None, "a"]


@pytest.mark.parametrize(
    ("option", "minutes"),
    [
        ("time: 90", 90),
        ("t: 90.0", 90),
        ("time: 10:30", 11),
        ("time: 02:00:00", 120),
        ("--time: 2-12", 3600),
        ("-t: 1-01:30", 1530),
        ("time: 1-00:00:01", 1441),
    ],
)
def test_the_requeue_timer_follows_the_time_limit(submit, option, minutes):
    flags, timer = submit(f"{{{option}}}")
    assert [flag for flag in flags if flag.startswith("--t")] == [f"--time={minutes}"]
    assert timer == minutes


@pytest.mark.parametrize("limit", ["0", "unlimited"])
def test_a_job_without_a_limit_never_times_out(submit, limit):
    flags, timer = submit(f"{{time: {limit}}}")
    assert "--time=UNLIMITED" in flags and timer > 10**6


def test_another_way_to_ask_for_cores_or_gpus_replaces_ours(submit):
    flags, _ = submit("{gres: 'gpu:a100:1', cpus-per-gpu: 8, nodes: 1}")
    assert not any(flag.startswith(("--gpus-per-node", "--cpus-per-task")) for flag in flags)


def test_a_job_with_a_name_of_the_users_is_picked_up_again(submit, monkeypatch):
    assert "--job-name=mine" in submit("{J: mine}")[0]
    monkeypatch.setattr(SlurmPool, "_queue", lambda _: {"7": "mine"})
    submit("{J: mine}")  # which fails if there is a second script


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("{time: 2h}", "write MINUTES"),
        ("{time: true}", "write MINUTES"),
        ("{time: 5, t: 6}", "sets time twice"),
        ("{N: 2}", "launch.nodes is 1"),
        ("{ntasks-per-node: 4}", "launch.devices is 1"),
        ("{signal: USR1@60}", "only on USR2"),
        ("{array: 0-3}", "each run is one job"),
        ("{z: 1}", "the long name"),
        ("{exclude: [a, b]}", "slurm_options should hold text"),
    ],
)
def test_an_option_that_would_break_the_job_is_refused(submit, options, message):
    with pytest.raises(ginc.GincError, match=message):
        submit(options)

"""Try ginc on a real one-node Slurm, which this script starts on loopback and stops again.

It needs root and Debian's `slurm-wlm`, so it is not part of the test suite: `make slurm-check`.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pandas as pd

GINC = Path(sys.executable).with_name("ginc")
CONFIGURATION = """
ClusterName=ginc
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort=16817
SlurmdPort=16818
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket,cred_expire=10
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
NodeName={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=main Nodes=ALL Default=YES State=UP
"""


def output(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def wait_for(what, condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.1)


def start_slurm(folder, stack):
    def daemon(*command):
        log = stack.enter_context((folder / f"{command[0]}.log").open("w"))
        process = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
        stack.callback(process.terminate)

    host = socket.gethostname().split(".")[0]
    (folder / "slurm.conf").write_text(CONFIGURATION.format(host=host, folder=folder))
    os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
    (folder / "munge.key").write_bytes(os.urandom(128))
    (folder / "munge.key").chmod(0o600)
    paths = {"key-file": "key", "socket": "socket", "pid-file": "pid", "seed-file": "seed"}
    daemon(
        "munged",
        "--foreground",
        "--force",
        *(f"--{flag}={folder}/munge.{end}" for flag, end in paths.items()),
    )
    wait_for("munge", (folder / "munge.socket").exists)
    daemon("slurmctld", "-D")
    daemon("slurmd", "-D")
    wait_for("an idle node", lambda: output("sinfo", "--noheader", "--format=%T") == "idle")
    stack.callback(output, "scancel", "--me")


def check(folder):
    settings = ["smoke", "train.steps=3000", "launch.threads=1", "launch.checkpoint_seconds=0.5"]
    on_slurm = ["launch.slurm=true", "launch.slurm_options={time: 30, comment: a test}"]
    grid = folder / "on slurm"
    command = [GINC, "run", *settings, *on_slurm, "--out", grid]

    def job(run):
        return json.loads((grid / run / "slurm.json").read_text())["job"]

    print("A cancelled job fails its run, and the other run finishes.", flush=True)
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    wait_for("a checkpoint", (grid / "lstm" / "checkpoint.safetensors").exists)
    cancelled, finished = job("lstm"), job("transformer")
    assert "Comment=a test" in output("scontrol", "show", "job", cancelled)
    output("scancel", cancelled)
    assert process.wait() == 1
    assert set(pd.read_csv(grid / "results.csv")["run"]) == {"transformer"}

    print(
        "The same command resubmits that run alone, and a killed command finds its job again.",
        flush=True,
    )
    process = subprocess.Popen(command)
    wait_for("a new job", lambda: job("lstm") != cancelled)
    resubmitted = job("lstm")
    process.send_signal(signal.SIGKILL)
    process.wait()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    assert (job("lstm"), job("transformer")) == (resubmitted, finished)
    assert len(json.loads((grid / "lstm" / "environment.json").read_text())["launches"]) == 2

    print("The results equal, bit for bit, those of an unbroken local run.", flush=True)
    subprocess.run(
        [GINC, "run", *settings, "--out", folder / "local"], check=True, capture_output=True
    )
    assert (grid / "results.csv").read_bytes() == (folder / "local" / "results.csv").read_bytes()

    print("Two Slurm tasks share one run, and match one process.", flush=True)
    short = [
        GINC,
        "train",
        "smoke",
        "model.kind=lstm",
        "train.precision=float32",
        "launch.threads=1",
    ]
    subprocess.run([*short, *on_slurm, "launch.devices=2", "--out", folder / "two"], check=True)
    subprocess.run([*short, "--out", folder / "one"], check=True)
    one, two = (
        pd.read_csv(folder / name / "log.csv").query("metric == 'train_loss'")
        for name in ("one", "two")
    )
    assert (one["value"] - two["value"]).abs().max() < 1e-3

    print("A job that Slurm refuses is an error with Slurm's reason.", flush=True)
    refused = [*short, "launch.slurm=true", "launch.slurm_options={partition: none}"]
    done = subprocess.run([*refused, "--out", folder / "refused"], capture_output=True, text=True)
    assert done.returncode == 1 and "invalid partition" in done.stderr.lower(), done.stderr


if __name__ == "__main__":
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        try:
            start_slurm(folder, stack)
            check(folder)
        except BaseException:
            for log in sorted([*folder.glob("*.log"), *folder.rglob("*log.out")]):
                print(log, *log.read_text().splitlines()[-15:], sep="\n  ")
            raise
    print("Slurm check passed.")

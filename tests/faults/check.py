"""Stop commands at random moments, run them again, and compare every file with an unbroken run's.

It takes about five minutes, so it is not part of the test suite: `make fault-check`.
"""

import collections
import json
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

GINC = Path(sys.executable).with_name("ginc")
SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT)
ON_CPU = ["launch.accelerator=cpu", "launch.checkpoint_seconds=0.2", "model.dropout=0.1"]
# Each command, how many times to stop it in each stage, and for how long a stage may go on first.
TRIALS = {
    "generate": (
        ["generate", "paper", "corpus.n_documents=40000", "prompts.n_prompts=20000"],
        {"generating": (9, 1.0)},
    ),
    "grid": (
        [
            "run",
            "smoke",
            "train.steps=3000",
            "prompts.n_prompts=40000",
            "report.studies=recognition",
            *ON_CPU,
        ],
        {
            "starting": (3, 4.0),
            "training": (12, 1.0),
            "evaluating": (6, 1.0),
            "studying": (3, 0.3),
            "reporting": (3, 1.0),
        },
    ),
}
OF_EACH_LAUNCH = ("environment.json", "output.txt", ".status.json", ".lock", ".worker-lock")


def has_reached(stage, folder, started):
    if stage == "generating":
        return any(path.stat().st_mtime > started for path in folder.glob("ginc.json"))
    if stage == "reporting":
        return any(path.stat().st_mtime > started for path in folder.glob("results.csv"))
    notes = [path for path in folder.glob("*/.status.json") if path.stat().st_mtime > started]
    return stage == "starting" or stage in [
        json.loads(path.read_bytes())["stage"] for path in notes
    ]


def stop(command, folder, stage, delay, number):
    """Whether the signal came in time. If so, the command must have failed."""
    started = time.time()
    with subprocess.Popen(
        command,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # as in a terminal
    ) as process:
        while process.poll() is None and not has_reached(stage, folder, started):
            time.sleep(0.02)
        time.sleep(delay)
        if process.poll() is not None:
            assert process.returncode == 0, f"after the last stop it failed: {command}"
            return False
        os.killpg(process.pid, number)  # the whole group, as Ctrl-C does
    assert process.returncode != 0, f"{number.name} while {stage} gave status 0"
    return True


def contents(folder):
    paths = (
        path for path in folder.rglob("*") if path.is_file() and path.name not in OF_EACH_LAUNCH
    )
    # A run's list of fingerprints has a line for environment.json, which holds its timings.
    return {
        str(path.relative_to(folder)): hash(
            re.sub(rb'"environment.json": "\w+"', b"", path.read_bytes())
        )
        for path in paths
    }


def main(root, seed):
    chance, stops = random.Random(seed), collections.Counter()
    for name, (arguments, stages) in TRIALS.items():
        broken, unbroken = root / "broken" / name, root / "unbroken" / name
        subprocess.run([GINC, *arguments, "--out", unbroken], check=True, capture_output=True)
        command = [GINC, *arguments, "--out", broken]
        for stage, (count, longest) in stages.items():
            for turn in range(count):
                number = SIGNALS[turn % len(SIGNALS)]
                if not stop(command, broken, stage, chance.uniform(0, longest), number):
                    break
                stops[stage] += 1
        subprocess.run(command, check=True, capture_output=True)
        found, expected = contents(broken), contents(unbroken)
        differing = sorted(
            path for path in found | expected if found.get(path) != expected.get(path)
        )
        assert not differing, f"these files differ: {differing}"
        print(f"{name}: {len(found)} files are bit-identical", flush=True)
    print(f"{stops.total()} stops: {dict(stops)}")
    assert stops.total() >= 30, "commands finished too soon to be stopped often enough"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 0)

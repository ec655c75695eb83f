"""Timing, and the rows of the table."""

import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

HEADER = "| task | ginc | peer | peer's figure | ratio |\n|---|---|---|---|---|"


@dataclass(frozen=True)
class Options:
    device: str
    tiny: bool

    def size(self, usual, tiny):
        return tiny if self.tiny else usual


def seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def in_turn(measures, rounds):
    """The median of each measure by name. They alternate, so that drift hits them all alike."""
    taken = {name: [] for name in measures}
    for _ in range(rounds):
        for name, measure in measures.items():
            taken[name].append(measure())
    return {name: statistics.median(values) for name, values in taken.items()}


def warm_seconds(works, rounds):
    """The median time of each function, after one call that compiles it."""
    for work in works.values():
        work()
    return in_turn({name: lambda work=work: seconds(work) for name, work in works.items()}, rounds)


def command_seconds(*arguments, **variables):
    command = [Path(sys.executable).with_name("ginc"), *map(str, arguments)]
    return seconds(
        lambda: subprocess.run(command, check=True, capture_output=True, env=os.environ | variables)
    )


def _rate(tokens_a_second):
    scale, unit = (1e6, "M") if tokens_a_second >= 1e6 else (1e3, "k")
    return f"{tokens_a_second / scale:.3g} {unit} tokens/s"


def rate_row(task, ours, peer, theirs):
    return f"| {task} | {_rate(ours)} | {peer} | {_rate(theirs)} | {ours / theirs:,.2f} |"


def time_row(task, ours, peer, theirs):
    return f"| {task} | {ours:.3g} s | {peer} | {theirs:.3g} s | {theirs / ours:,.2f} |"


def lone_row(task, figure):
    return f"| {task} | {figure} | | | |"

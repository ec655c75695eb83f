import subprocess
import sys

import pytest
from conftest import ROOT


@pytest.mark.slow
@pytest.mark.parametrize(
    ("parts", "n_rows"),
    [
        (["data"], 5),
        (["throughput", "overhead", "evaluation", "recipe", "search", "quality", "scaling"], 18),
    ],
)
def test_the_benchmark_runs(parts, n_rows, tmp_path):
    if "data" in parts:
        pytest.importorskip("dynamax", reason="`make benchmark` installs it")
    script = [sys.executable, ROOT / "eval" / "benchmark"]
    subprocess.run([*script, *parts, "--tiny", "--out", tmp_path / "table.md"], check=True)
    rows = [
        line for line in (tmp_path / "table.md").read_text().splitlines() if line.startswith("| ")
    ]
    assert len(rows[1:]) == n_rows and all(row.count("|") in (6, 9) for row in rows)

import os
from pathlib import Path
from unittest import mock

import pytest
from filelock import FileLock
from hypothesis import settings

import ginc
from ginc.startup import quicken

quicken()
os.environ |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "HF_HUB_OFFLINE": "1"}
# Test processes run side by side, and idle threads would spin against each other.
os.environ |= {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "OMP_WAIT_POLICY": "passive"}
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

ROOT = Path(__file__).parents[1]
OPEN_POOL = "ginc.experiment.launcher.open_pool"


@pytest.fixture(scope="session", autouse=True)
def one_torch_thread():
    import torch

    torch.set_num_threads(1)


@pytest.fixture(scope="session", autouse=True)
def open_real_pool():
    """Jobs run in the test's own process, since a worker takes seconds to start.

    The `ginc` command, the `smoke` run and a test with `real_workers` still start them.
    """
    from in_process import InProcessPool

    from ginc.experiment.launcher import open_pool

    def open_quick_pool(launch, n_runs):
        needs_processes = launch.slurm or launch.devices > 1
        return open_pool(launch, n_runs) if needs_processes else InProcessPool()

    with mock.patch(OPEN_POOL, open_quick_pool):
        yield open_pool


@pytest.fixture
def real_workers(open_real_pool, monkeypatch):
    monkeypatch.setattr(OPEN_POOL, open_real_pool)


@pytest.fixture(autouse=True)
def png_alone(request, monkeypatch):
    """PDFs double the time of a report. The `smoke` run and tests marked `pdf` still draw them."""
    if not request.node.get_closest_marker("pdf"):
        monkeypatch.setattr("ginc.reporting.saving._METADATA", {"png": {}})


@pytest.fixture(scope="session")
def paper():
    return ginc.load_world("paper")


@pytest.fixture(scope="session")
def reference():
    folder = ROOT.parent / "shared" / "reference"
    if not folder.exists():
        pytest.skip("the paper's released files are not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def smoke(tmp_path_factory, open_real_pool):
    """A finished `ginc run smoke`. Copy it before changing it."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root  # one for all processes
    folder = root / "smoke é"
    with FileLock(root / "smoke.lock"), mock.patch(OPEN_POOL, open_real_pool):
        if not (folder / "report.html").exists():
            ginc.run("smoke", "launch.accelerator=cpu", out=folder)
    return folder


def pytest_runtest_setup(item):
    import torch

    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")

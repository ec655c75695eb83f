"""The wheel, in an environment of its own, beside a user's `train.py` and `eval.py`.

As a test it borrows the libraries that are already installed. `make install-check` runs this file,
which installs everything afresh, from a wheel and from a git URL.
"""

import os
import re
import site
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# Every process of the environment loads this, and dies if it reaches for the network.
OFFLINE = (
    "import sys; sys.addaudithook(lambda event, _: event in "
    "('socket.connect', 'socket.getaddrinfo', 'socket.sendto') and __import__('os')._exit(9))"
)


def build_wheel(folder):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder],
        cwd=ROOT,
        check=True,
    )
    return next(folder.glob("*.whl"))


def install(source, folder, borrows):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin" / "python", "install", "--quiet"]
    subprocess.run(
        [
            *pip,
            *(["--no-deps", "--no-index"] if borrows else ["-c", ROOT / "constraints.txt"]),
            source,
        ],
        check=True,
    )
    libraries = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    (libraries / "check.pth").write_text("\n".join([*site.getsitepackages() * borrows, OFFLINE]))
    return libraries / "ginc"


def use(environment, package, work):
    """With no compiler on the path, and nowhere to write in the package."""
    work.mkdir()
    for name in ("train.py", "eval.py"):
        (work / name).write_text("raise SystemExit('ginc imported a file of its user')")
    for cache in list(package.rglob("__pycache__")):  # root ignores permissions, but not this
        subprocess.run(["rm", "-r", cache], check=True)
        cache.touch()
    before = sorted(package.rglob("*"))
    variables = {"PATH": str(environment / "bin"), "HOME": str(work), "OMP_NUM_THREADS": "1"}
    variables |= {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    (work / "example.py").write_text(f"{example}print(ginc.__file__)")
    printed = [
        subprocess.check_output(command, cwd=work, env=variables, text=True)
        for command in (["python", "example.py"], ["ginc", "run", "smoke", "--out", "my runs/é"])
    ]
    assert "accuracy" in printed[0] and str(package) in printed[0] and "Accuracy (%)" in printed[1]
    assert (work / "my runs" / "é" / "report.html").exists() and sorted(
        package.rglob("*")
    ) == before


def test_the_wheel_holds_the_package_the_configs_and_the_licence(tmp_path):
    names = set(zipfile.ZipFile(build_wheel(tmp_path)).namelist())
    sources = [*ROOT.glob("ginc/**/*.py"), *ROOT.glob("ginc/**/*.html")]
    assert {path.relative_to(ROOT).as_posix() for path in sources} <= names
    assert {f"ginc/configs/{path.name}" for path in ROOT.glob("configs/*.yaml")} <= names
    assert any(name.endswith("licenses/LICENSE") for name in names)


@pytest.mark.slow
def test_the_wheel_works_outside_the_checkout(tmp_path):
    package = install(build_wheel(tmp_path), tmp_path / "environment", borrows=True)
    use(tmp_path / "environment", package, tmp_path / "work")


if __name__ == "__main__":
    for kind in ("wheel", "git"):
        with tempfile.TemporaryDirectory() as name:
            scratch = Path(name)
            source = build_wheel(scratch) if kind == "wheel" else f"git+{ROOT.resolve().as_uri()}"
            use(
                scratch / "environment",
                install(source, scratch / "environment", borrows=False),
                scratch / "work",
            )
            print(f"{kind}: works")

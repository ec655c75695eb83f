PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

.PHONY: run test setup benchmark gpu-check slurm-check fault-check settings-check slow-check install-check lowest-check

run: setup
	$(BIN)/ginc run quickstart --out runs/quickstart

test: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -q -n 2 --dist worksteal

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) -e '.[test]'
	touch $@

benchmark: setup
	$(INSTALL) -e '.[benchmark]'
	$(BIN)/python eval/benchmark --out runs/benchmark.md

# Where the libraries are already installed: make -o setup gpu-check BIN=<the folder of python>
gpu-check: setup
	mkdir -p runs
	$(BIN)/python -m pytest -q -m gpu --junitxml=runs/gpu-tests.xml; tests=$$?; \
	$(BIN)/python eval/benchmark throughput recipe --out runs/gpu-check.md && exit $$tests

slurm-check: setup
	$(BIN)/python tests/slurm/check.py

fault-check: setup
	$(BIN)/python tests/faults/check.py

settings-check: setup
	$(BIN)/python tests/faults/combinations.py

slow-check: setup
	$(BIN)/pytest -q -n 2 -m slow

install-check: setup
	$(BIN)/python tests/test_install.py

# The smoke config on the lowest versions that pyproject.toml allows, in a scratch environment.
lowest-check:
	set -e; scratch=$$(mktemp -d); trap 'rm -rf "$$scratch"' EXIT; bin=$$scratch/venv/bin; \
	$(PYTHON) -m venv $$scratch/venv; \
	$$bin/pip install --quiet --disable-pip-version-check uv; \
	$$bin/uv pip install --python $$bin/python --resolution lowest-direct -r pyproject.toml; \
	$$bin/uv pip install --python $$bin/python --no-deps .; \
	cd $$scratch; \
	$$bin/ginc check smoke --world.n_concepts=3 --out check; \
	$$bin/ginc run smoke --out run; \
	$$bin/ginc study bayes run

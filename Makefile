PYTHON ?= python3
BIN := .venv/bin
TORCH ?= torch==2.13.0

# The tests start many processes, and without cached bytecode each would compile every module that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo compile quick test test-extended test-sb3 lint benchmarks lowest

demo: .venv/.installed
	$(BIN)/goodpolicy find CartPole-v1 --threshold 475 --return-range 0 500 --seed 0

# Fills the kernel cache, so that the test workers do not each compile the same kernels.
compile: .venv/.installed-dev
	$(BIN)/goodpolicy sweep single-chain --threshold 3 --threshold 5 --method betting --method bee-gpi \
		--trials 1 --workers 1 > /dev/null

quick: compile
	$(BIN)/pytest -q -n auto --dist worksteal -m "not slow and not extended" --ignore tests/sb3

test: compile
	$(BIN)/pytest -q -n auto --dist worksteal -m "not extended" --ignore tests/sb3

test-extended: compile
	$(BIN)/pytest -q -n auto --dist worksteal -m extended --ignore tests/sb3

test-sb3: .venv/.installed-sb3
	$(BIN)/pytest -q tests/sb3

lint: .venv/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

lowest: .venv/.installed-dev
	$(BIN)/uv venv -q --clear --python $(PYTHON) .venv/lowest
	$(BIN)/uv pip install -q --python .venv/lowest --resolution lowest-direct -e '.[dask]'
	$(BIN)/uv pip freeze -q --python .venv/lowest --exclude-editable > .venv/lowest/pins.txt
	$(BIN)/uv pip install -q --python .venv/lowest -c .venv/lowest/pins.txt \
		clarabel cvxpy hypothesis openpyxl pytest pytest-xdist uv
	.venv/lowest/bin/pytest -q -n auto --ignore tests/test_install.py --ignore tests/test_mutants.py --ignore tests/sb3

benchmarks: .venv/.installed-sb3
	$(BIN)/pip install -q -e '.[peers,sepsis]'
	for script in episodes outside varied errors checks checkpoints speed overhead scale studies controlled_studies parallel vectors rules targets target_peers; do \
		$(BIN)/python benchmarks/$$script.py || exit 1; done

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/.installed-dev: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q uv
	$(BIN)/uv pip install -q --python $(BIN)/python -e '.[dev]'
	touch $@ .venv/.installed

# PyTorch comes first, so that the extra does not select another build. The tests import only a part of its modules.
.venv/.installed-sb3: .venv/.installed-dev
	$(BIN)/pip install -q --no-compile '$(TORCH)'
	$(BIN)/uv pip install -q --python $(BIN)/python -e '.[sb3]'
	touch $@

PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
OLDEST_PYTHON ?= python3.12
BIN := .venv/bin
OLDEST := .venv/oldest
ORACLE := libreyolo==1.6.0
PYTEST := -m pytest --numprocesses auto --maxprocesses 8 --dist worksteal

.PHONY: demo test test-all test-oldest lint

demo: .venv/installed
	$(BIN)/yolo-accel train demo

test: .venv/installed-for-tests
	$(BIN)/python $(PYTEST) -m "not slow"

test-all: .venv/installed-for-tests
	$(BIN)/python $(PYTEST)

test-oldest: $(OLDEST)/installed
	$(OLDEST)/bin/python $(PYTEST) -m "not slow"

lint: .venv/installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

# libreyolo is only an oracle. Its own dependencies would replace the headless OpenCV.
.venv/installed-for-tests: .venv/installed
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	$(BIN)/python -m pip install --quiet --no-deps $(ORACLE)
	touch $@

# Every lower bound in pyproject.toml, which pip cannot ask for.
$(OLDEST)/installed: pyproject.toml
	$(OLDEST_PYTHON) -m venv --clear $(OLDEST)
	$(OLDEST)/bin/python -m pip install --quiet uv
	$(OLDEST)/bin/uv pip install --quiet --python $(OLDEST) --resolution lowest-direct --editable ".[dev]"
	$(OLDEST)/bin/uv pip install --quiet --python $(OLDEST) --no-deps $(ORACLE)
	touch $@

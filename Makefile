PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest --numprocesses auto --maxprocesses 8 --dist worksteal

.PHONY: demo test test-all lint

demo: .venv/installed
	$(BIN)/yolo-accel train demo

test: .venv/installed-for-tests
	$(PYTEST) -m "not slow"

test-all: .venv/installed-for-tests
	$(PYTEST)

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
	$(BIN)/python -m pip install --quiet --no-deps libreyolo==1.6.0
	touch $@

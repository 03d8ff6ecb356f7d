PYTHON ?= python3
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

# Each lower bound in pyproject.toml becomes a pin. uv finds what goes with those far sooner than pip does.
$(OLDEST)/installed: pyproject.toml
	$(PYTHON) -m venv --clear $(OLDEST)
	$(OLDEST)/bin/python -m pip install --quiet uv
	grep -oE '[A-Za-z][A-Za-z0-9_-]*>=[0-9.]+' pyproject.toml | sed 's/>=/==/' > $(OLDEST)/pins.txt
	$(OLDEST)/bin/uv pip install --quiet --python $(OLDEST) --constraints $(OLDEST)/pins.txt --editable ".[dev]"
	$(OLDEST)/bin/uv pip install --quiet --python $(OLDEST) --no-deps $(ORACLE)
	touch $@

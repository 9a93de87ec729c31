PYTHON ?= python3
BIN := .venv/bin
EXPERIMENTS := scores seeds time_to_error memory stream_scores stream_order stream_cost \
	time_scores time_series time_cost nonlinear_scores nonlinear_cost exploring counts densities

.PHONY: demo test lint experiments

demo: .venv/installed
	$(BIN)/python experiments/demo.py

test: .venv/installed
	$(BIN)/python -m pytest --numprocesses=auto --maxprocesses=4

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

experiments: .venv/installed
	$(BIN)/pip install --quiet --editable '.[peers]'
	for name in $(EXPERIMENTS); do $(BIN)/python experiments/$$name.py || exit 1; done

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet torch==2.13.0
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

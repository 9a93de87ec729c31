PYTHON ?= python3
BIN := .venv/bin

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
	$(BIN)/python experiments/scores.py
	$(BIN)/python experiments/seeds.py
	$(BIN)/python experiments/time_to_error.py
	$(BIN)/python experiments/memory.py
	$(BIN)/python experiments/stream_scores.py
	$(BIN)/python experiments/stream_order.py
	$(BIN)/python experiments/stream_cost.py

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet torch==2.13.0
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

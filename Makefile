PYTHON ?= python3
BIN := .venv/bin
# `make TORCH=cpu ...` takes that build from PyTorch's own index. Unset, pip takes its usual one.
TORCH ?=

.PHONY: demo test test-long lint docs figures bench experiments

demo: .venv/installed
	$(BIN)/python experiments/demo.py

PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal

test: .venv/installed
	$(PYTEST) -m "not long"

test-long: .venv/installed
	$(PYTEST) -m long

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/pip install --quiet --editable '.[docs]'
	PATH="$(CURDIR)/$(BIN):$$PATH" mkdocs build --strict

figures: .venv/installed
	$(BIN)/python experiments/guides.py

bench: .venv/peers
	$(BIN)/python experiments/run.py speed

experiments: test-long bench
	$(BIN)/python experiments/run.py results
	$(BIN)/python experiments/ablation.py
	$(BIN)/python experiments/batches.py
	$(BIN)/python experiments/propagation.py
	$(BIN)/python experiments/priors.py

.venv/peers: .venv/installed
	$(BIN)/pip install --quiet --editable '.[peers]'
	touch $@

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
ifeq ($(TORCH),)
	@echo "Installing PyTorch. On Linux, pip's usual build brings CUDA, which is a download of several gigabytes."
	@echo "For the far smaller CPU build, press Ctrl-C and run make again with TORCH=cpu."
endif
	$(BIN)/pip install torch==2.13.0 $(if $(TORCH),--index-url https://download.pytorch.org/whl/$(TORCH))
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

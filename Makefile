PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
RIVAL := .tools/video2dataset
CLIPS ?= $(or $(DANCEREC_TEST_DATA),../shared/data)/bachata-720p

.PHONY: install weights test-weights demo test lint bench

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable ".[dev]"
	$(BIN)/python -m compileall -q dancerec
	touch $@

weights: install
	$(BIN)/dancerec weights

test-weights: weights
	$(BIN)/dancerec weights --streams dinov2

demo: install
	$(BIN)/dancerec demo --out runs/demo

test: test-weights
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: weights $(RIVAL)/.installed
	$(BIN)/python -m benchmarks.speed "$(CLIPS)" --video2dataset $(RIVAL)/bin/python

# It pins an old torch and NumPy, so it has an environment of its own.
$(RIVAL)/.installed:
	$(PYTHON) -m venv $(RIVAL)
	$(RIVAL)/bin/pip install video2dataset==1.3.0 "pyarrow<18"
	touch $@

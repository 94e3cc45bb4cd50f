PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: serve test check installs oldest

serve: .venv/.installed
	$(BIN)/kpuforge serve

test: .venv/.installed-dev
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile -ra

check: .venv/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

installs:
	$(PYTHON) -m tests.installs wheel git

oldest:
	$(PYTHON) -m tests.installs oldest

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable .
	touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable '.[dev]'
	touch $@ .venv/.installed

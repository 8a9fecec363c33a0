# Thin aliases for the `tumorbench` command. See README.md.
PYTHON ?= python3
VENV ?= .venv
NAME ?= demo
BIN := $(VENV)/bin

# Values reach the shell as variables, so a path with spaces or quotes stays one word.
export NAME DATA BUDGET OUT SET

.PHONY: experiment tables setup test lint

experiment: $(VENV)/.installed
	@set -f; set --; for setting in $$SET; do set -- "$$@" --set "$$setting"; done; \
	$(BIN)/tumorbench run "$$NAME" $${DATA:+--data "$$DATA"} $${BUDGET:+--budget "$$BUDGET"} $${OUT:+--out "$$OUT"} "$$@"

tables: $(VENV)/.installed
	@$(BIN)/tumorbench report "$${OUT:-results/$$(basename "$${NAME%.y*ml}")}"

setup: $(VENV)/.installed

test: $(VENV)/.installed
	$(BIN)/pytest

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable ".[dev]"
	@touch $@

PYTHON ?= python$(shell cat .python-version)
export PATH := $(CURDIR)/.venv/bin:$(PATH)
export DVC_NO_ANALYTICS := 1
export MLFLOW_DISABLE_TELEMETRY := true

# pip would compile the libraries on one core.
define install
.venv/bin/pip install --quiet --no-compile -c constraints.txt -e $(1)
.venv/bin/python -W ignore -m compileall -q -j 0 .venv/lib
endef

.PHONY: repro test test-gpu lint pytest references

repro: .venv/.core
	.venv/bin/zoo pipeline
	.venv/bin/dvc repro
	.venv/bin/zoo register

test: .venv/.dev
	$(MAKE) -j2 lint pytest

test-gpu: .venv/.dev
	.venv/bin/pytest tests/gpu/check_cuda.py

references: .venv/.dev
	PYTHONPATH=tests .venv/bin/python -m behavior.references

lint: .venv/.dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/lint-imports --no-logo
	.venv/bin/mypy

pytest: .venv/.dev
	.venv/bin/python -m compileall -q zoo
	.venv/bin/pytest -n 2 --dist worksteal

.venv/bin/python:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml constraints.txt | .venv/bin/python
	$(call install,.)
	touch $@

.venv/.dev: pyproject.toml constraints.txt | .venv/bin/python
	$(call install,'.[dev]')
	touch $@ .venv/.core

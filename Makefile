# Each target installs what it needs into .venv, at the versions in constraints.txt.
# `test-newest` also keeps an environment of its own, in NEWEST_VENV, with the newest version of everything.
PYTHON ?= python3
NEWEST_PYTHON ?= python3.12
NEWEST_VENV ?= .venv-newest
TESTS ?= -m "not slow"
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable
pytest = OMP_NUM_THREADS=1 $(1)/pytest --numprocesses=2 --dist=loadfile --quiet --durations=10

# The test install leaves its packages uncompiled, as little of them is imported. So Python must keep what it compiles.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all test-newest lint docs install

demo: .venv/installed
	$(BIN)/boostcl train --config digits

test: lint docs
	$(call pytest,$(BIN)) $(TESTS)

test-all: lint docs
	$(call pytest,$(BIN))

# PyTorch is left out, as its default build brings gigabytes of CUDA. The tests that need it skip.
test-newest: .venv/installed | $(NEWEST_VENV)/bin/pip
	$(NEWEST_VENV)/bin/pip install --quiet --disable-pip-version-check --no-compile \
		--upgrade --upgrade-strategy=eager --editable ".[dev]"
	$(NEWEST_VENV)/bin/pip list --disable-pip-version-check | grep -E "^(jax|flax|optax|orbax-checkpoint|numpy) "
	OTHER_PYTHON=$(BIN)/python $(call pytest,$(NEWEST_VENV)/bin) $(TESTS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy

docs: .venv/installed-dev
	mkdir -p build/docs/pages
	ln -sf $(addprefix ../../../,$(wildcard README.md CHANGELOG.md docs examples)) build/docs/pages
	$(BIN)/mkdocs build

install: .venv/installed

$(BIN)/pip:
	$(PYTHON) -m venv .venv

$(NEWEST_VENV)/bin/pip:
	$(NEWEST_PYTHON) -m venv $(NEWEST_VENV)

.venv/installed: setup.py constraints.txt | $(BIN)/pip
	$(INSTALL) .
	touch $@

.venv/installed-dev: setup.py constraints.txt | $(BIN)/pip
	$(INSTALL) ".[dev,torch]" --no-compile
	touch .venv/installed $@

PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest --dist=loadgroup

.PHONY: setup setup-runtime demo test test-slow test-exhaustive test-lowest test-all lint docs

setup: .venv/installed

# For a cluster's nodes: the same versions, without the tools for tests.
setup-runtime: .venv/installed-runtime

.venv/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.exit(0 if (3, 11) <= sys.version_info < (3, 15) else "infotune needs Python 3.11 to 3.14. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/installed-runtime: requirements.txt pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --constraint requirements.txt setuptools
	$(BIN)/python -m pip install --quiet --constraint requirements.txt --no-build-isolation --editable '.[cloud]'
	touch $@

.venv/installed: requirements.txt pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/python -m pip install --quiet $(PIP_FLAGS) --requirement requirements.txt
	$(BIN)/python -m pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@

demo: setup
	$(BIN)/python search/run.py --task demo --objective cifm --time-limit 110s --trials 4 --steps 100 \
		--model sentence-transformers/all-MiniLM-L6-v2 --set layers=6

test: setup
	$(PYTEST) --numprocesses=2 -m "not slow"

# One process more than two cores, since these tests often wait for a server or a cluster.
test-slow: setup
	$(PYTEST) --numprocesses=3 --no-loadscope-reorder -m "slow and not exhaustive"

test-exhaustive: setup
	$(PYTEST) --numprocesses=3 --no-loadscope-reorder -m "exhaustive and not alone"
	$(PYTEST) -m alone

# The oldest transformers and MLflow that pyproject.toml admits, in front of the pinned ones.
lowest = $(shell sed -n 's/.*"$(1)>=\([0-9.]*\).*/\1/p' pyproject.toml)
.venv/lowest: pyproject.toml | .venv/installed
	rm -rf $@
	$(BIN)/python -m pip install --quiet $(PIP_FLAGS) --no-deps --target $@ transformers==$(call lowest,transformers) \
		$(foreach name,mlflow mlflow-skinny mlflow-tracing,$(name)==$(call lowest,mlflow))

test-lowest: .venv/lowest
	PYTHONPATH=$(CURDIR)/$< $(PYTEST) --numprocesses=2 -m "not slow" tests/unit/trainables/test_encoders.py \
		$(foreach name,exports formats tracking,tests/integration/test_$(name).py) tests/system/test_study.py

test-all: test test-slow test-exhaustive test-lowest

docs: setup
	$(BIN)/python docs/reference.py
	$(BIN)/python benchmarks/table.py

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

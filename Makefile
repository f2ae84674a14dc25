PYTHON ?= python3
VENV ?= .venv
BIN = $(abspath $(VENV))/bin
PIP = $(BIN)/python -m pip install --quiet --disable-pip-version-check
# Tests in real time mostly wait, so more workers than cores pay off.
PYTEST = $(BIN)/python -m pytest -n 6 --dist worksteal
# Tests that need other packages, a browser or a package index have targets of their own.
TESTS ?= tests --ignore tests/neighbours
# How often the benchmarks that give a median are run.
REPEAT ?= 1
BENCHMARKS = $(addprefix bench-,overhead arena fleet forecast trouble simulated preflight memory storage)

# Each test worker and crawl would otherwise compile the sources anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-all test-neighbours test-package lint worlds worlds-basic worlds-stacks worlds-generated
.PHONY: apps bench bench-quick arena-setup $(BENCHMARKS)

demo: $(VENV)/.package
	cd example_project && $(BIN)/python demo.py

test: $(VENV)/.test
	$(PYTEST) -m "not slow" $(TESTS)

test-slow: $(VENV)/.test
	$(PYTEST) -m slow $(TESTS)

test-all: $(VENV)/.test
	$(PYTEST) $(TESTS)

test-neighbours: $(VENV)/.test $(VENV)/.neighbours
	$(PYTEST) -n 3 tests/neighbours

test-package: $(VENV)/.test
	$(BIN)/python -m pytest tests/package/check_install.py

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict

worlds: $(VENV)/.package
	$(MAKE) --keep-going --jobs 1 worlds-basic worlds-stacks worlds-generated

worlds-basic: $(VENV)/.package
	$(BIN)/python -m worlds --client all --seeds 5 --mean 0.88

worlds-stacks: $(VENV)/.package
	$(BIN)/python -m worlds --client all --seeds 5 --mean 0.80 --suite stacks

worlds-generated: $(VENV)/.package
	$(BIN)/python -m worlds.generated --count 300

apps: $(VENV)/.package
	$(BIN)/python -m benchmarks.apps $(ARGS)
	$(if $(ARGS),,$(BIN)/python -m benchmarks.apps.nights)

# One benchmark's miss does not keep the others from running. Each is a target too, as in: make bench-arena
bench:
	$(MAKE) --keep-going --jobs 1 $(BENCHMARKS)

$(BENCHMARKS) bench-quick: $(VENV)/.test
bench-arena bench-fleet bench-forecast bench-quick: arena-setup

arena-setup:
	sh benchmarks/arena/setup.sh

bench-quick:
	$(BIN)/python benchmarks/arena/run.py --quick --jobs 3

bench-overhead:
	$(BIN)/python benchmarks/overhead.py --pairs $(REPEAT)

bench-arena:
	$(BIN)/python benchmarks/arena/run.py --client all --jobs 6 --repeat $(REPEAT)

bench-fleet:
	$(BIN)/python benchmarks/permits.py
	$(BIN)/python benchmarks/arena/fleet.py --keys --jobs 3 --repeat $(REPEAT)
	$(BIN)/python benchmarks/arena/fleet.py --jobs 2 --repeat $(REPEAT)

bench-forecast:
	$(BIN)/python benchmarks/forecast.py --jobs 4

bench-trouble:
	$(BIN)/python -m benchmarks.trouble

bench-simulated:
	$(BIN)/python -m benchmarks.simulated

bench-preflight:
	$(BIN)/python -m benchmarks.preflight --runs $(REPEAT) --pages 300

bench-memory:
	$(BIN)/python benchmarks/memory.py

bench-storage:
	$(BIN)/python benchmarks/journal.py --attempts 200000
	$(BIN)/python benchmarks/history.py --pairs $(REPEAT)
	$(BIN)/python benchmarks/cache.py --entries 20000

# SCRAPY picks another version, as in: make test VENV=.venv-old SCRAPY="scrapy==2.14.*"
$(VENV)/.package: setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(PIP) --editable . $(if $(SCRAPY),"$(SCRAPY)")
	touch $@

$(VENV)/.%: $(VENV)/.package
	$(PIP) --editable ".[$*]" $(if $(SCRAPY),"$(SCRAPY)")
	touch $@

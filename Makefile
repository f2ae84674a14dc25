PYTHON ?= python3
VENV ?= .venv
BIN = $(abspath $(VENV))/bin
PIP = $(BIN)/python -m pip install --quiet --disable-pip-version-check
# Tests in real time mostly wait, so more workers than cores pay off.
PYTEST = $(BIN)/python -m pytest -n 6 --dist worksteal
# Tests that need other packages, a browser or a package index have targets of their own.
TESTS ?= tests --ignore tests/neighbours

# Each test worker and crawl would otherwise compile the sources anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-neighbours test-package lint worlds apps bench bench-quick

demo: $(VENV)/.package
	cd example_project && $(BIN)/python demo.py

test: $(VENV)/.test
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
	$(BIN)/python -m worlds --seeds 5 --mean 0.88
	$(BIN)/python -m worlds --seeds 5 --mean 0.80 --suite stacks
	$(BIN)/python -m worlds.generated --count 300

apps: $(VENV)/.package
	$(BIN)/python -m benchmarks.apps $(ARGS)
	$(if $(ARGS),,$(BIN)/python -m benchmarks.apps.nights)

bench: $(VENV)/.test
	sh benchmarks/arena/setup.sh
	$(BIN)/python benchmarks/arena/run.py --jobs 3 --client all --repeat 3
	$(BIN)/python benchmarks/arena/fleet.py --repeat 3
	$(BIN)/python benchmarks/arena/fleet.py --keys --repeat 3
	$(BIN)/python benchmarks/permits.py
	$(BIN)/python -m benchmarks.trouble
	$(BIN)/python -m benchmarks.simulated
	$(BIN)/python benchmarks/overhead.py
	$(BIN)/python benchmarks/scale.py
	$(BIN)/python benchmarks/journal.py
	$(BIN)/python benchmarks/history.py
	$(BIN)/python -m benchmarks.preflight
	$(BIN)/python benchmarks/forecast.py
	$(BIN)/python benchmarks/cache.py

bench-quick: $(VENV)/.test
	sh benchmarks/arena/setup.sh
	$(BIN)/python benchmarks/arena/run.py --quick --jobs 3

# SCRAPY picks another version, as in: make test VENV=.venv-old SCRAPY="scrapy==2.14.*"
$(VENV)/.package: setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(PIP) --editable . $(if $(SCRAPY),"$(SCRAPY)")
	touch $@

$(VENV)/.%: $(VENV)/.package
	$(PIP) --editable ".[$*]" $(if $(SCRAPY),"$(SCRAPY)")
	touch $@

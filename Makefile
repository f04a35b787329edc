PYTHON ?= python3
BIN := .venv/bin
# The tests mostly wait for devices and containers, so a few run at once.
PYTEST_ARGS ?= -n 3 --dist loadfile --no-loadscope-reorder --durations 20
# Code that runs in an image, or beside the lab, against packages that this environment lacks.
CONTAINED := images/analysis images/base/files/usr/local/share/nxlab images/explorer images/exporter/nxlab_export images/packages \
	images/virtual-device/virtual_device benchmarks/generated benchmarks/lowering compose dashboards/generator

.PHONY: bench demo docs lint quick test

demo: .venv/installed
	@if $(BIN)/python -c 'from nxlab.containers.engine import connect; connect()' 2>/dev/null; then \
		$(BIN)/nxlab submit examples/sharpen --virtual 2 && \
		echo && echo "The two virtual devices live until: $(BIN)/nxlab virtual down"; \
	else \
		$(BIN)/nxlab submit examples/sharpen --device kind=host && \
		echo && echo "There is no Docker engine, so this ran on the host device." && \
		echo "Left out: virtual devices, NX cycles, MLIA and model export. $(BIN)/nxlab doctor says how to get them."; \
	fi

test: .venv/installed-dev
	$(BIN)/pytest $(PYTEST_ARGS)

quick: .venv/installed-dev
	$(BIN)/pytest --quick -n auto --dist worksteal -q -rfE

docs: .venv/installed-dev
	$(BIN)/python docs/generate.py
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs . site

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --ignore-missing-imports $(CONTAINED)
	$(BIN)/mypy --explicit-package-bases benchmarks/speed
	$(BIN)/mypy docs
	$(BIN)/lint-imports --no-logo

bench: .venv/installed-bench
	$(BIN)/python -m benchmarks.speed $(ROWS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "nxlab needs Python 3.11 or later: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	@echo "Installing nxlab into .venv"
	$(BIN)/pip install --quiet --no-compile --editable .
	@touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	@echo "Installing nxlab and its test tools into .venv"
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@ .venv/installed

.venv/installed-bench: pyproject.toml | $(BIN)/pip
	@echo "Installing nxlab and the peers that it is measured against into .venv"
	$(BIN)/pip install --quiet --editable '.[bench]'
	@touch $@ .venv/installed

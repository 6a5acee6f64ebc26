PYTHON ?= python3
BIN := .venv/bin
# opentine, the judge of compatibility, lives in environments of its own.
JUDGES := $(foreach version,0.12.1 0.4.0 0.3.0,.judges/$(version)/.installed)

.PHONY: demo test lint soak bench picture clean

demo: .venv/.installed
	rm -rf .demo
	$(BIN)/python clients/examples/fleet.py .demo
	$(BIN)/tine ls --repo .demo
	$(BIN)/tine show demo/shared --repo .demo
	$(BIN)/tine fsck --repo .demo

test: .venv/.dev $(JUDGES)
	$(BIN)/python -m compileall -q tined protocol clients tests/support
	$(BIN)/pytest -q -n 3

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

soak: .venv/.dev
	$(BIN)/python -m tests.faults --seeds 10000

bench: .venv/.dev $(JUDGES)
	$(BIN)/python -m compileall -q tined protocol clients
	$(BIN)/python -m tests.benchmarks

picture: .venv/.installed
	$(BIN)/python docs/picture.py

clean:
	rm -rf .venv .judges .demo

.venv/.installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install -q --disable-pip-version-check -e .
	$(BIN)/python -m compileall -q tined protocol clients
	touch $@

.venv/.dev: .venv/.installed
	$(BIN)/pip install -q --disable-pip-version-check -e '.[dev]'
	touch $@

.judges/%/.installed:
	$(PYTHON) -m venv .judges/$*
	.judges/$*/bin/pip install -q --disable-pip-version-check 'opentine$(if $(filter 0.12.1,$*),[zstd])==$*'
	touch $@

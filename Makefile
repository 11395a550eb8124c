PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder

# Without bytecode, every one of Airflow's processes starts two to three times slower.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test lint test-cluster test-servers test-kubernetes test-upgrade test-faults test-celery test-vllm test-images test-families families-table astro

install: .venv/.local

demo: .venv/.local
	$(BIN)/modelyard run examples/smollm2.json

test: lint
	$(PYTEST) -m "not servers"

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

# Side by side, since each leaves a core idle while it waits for Airflow or a pod.
test-cluster: .venv/.dev .venv/.benchmarks
	$(MAKE) --jobs 2 --output-sync=line test-servers test-kubernetes test-upgrade

test-servers: .venv/.dev .venv/.benchmarks
	$(PYTEST) -m servers --ignore tests/upgrade --numprocesses 0

test-upgrade: .venv/.dev
	$(PYTEST) tests/upgrade --numprocesses 0

test-kubernetes: .venv/.dev .venv/.benchmarks
	tests/on_cluster/run
	tests/on_cluster/run tests/on_cluster/faults -k quick

test-faults: .venv/.dev
	AIRFLOW__LOGGING__LOGGING_LEVEL=ERROR $(PYTEST) tests/sequences/long_sequences.py --numprocesses 0
	tests/on_cluster/run tests/on_cluster/faults

test-celery: .venv/celery/.installed
	tests/on_cluster/run tests/on_cluster/celery

test-vllm: .venv/.dev .venv/.benchmarks
	$(BIN)/pytest tests/real_vllm

test-images: .venv/.dev
	$(BIN)/python -m tests.on_cluster.images.build
	tests/on_cluster/run tests/on_cluster/images

test-families: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/python -m tests.quantizer.families.run_all

families-table: .venv/.dev
	$(BIN)/python -m tests.quantizer.families.write_table
	OMP_NUM_THREADS=1 $(BIN)/python -m tests.quantizer.families.write_expected

astro:
	$(PYTHON) astro/stage.py

.venv/.local .venv/.dev .venv/.benchmarks: .venv/.%: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing Modelyard and its dependencies into .venv (a few minutes, about 2 GB)."
	$(PIP) --editable ".[$*]"
	@touch $@

# It sees the packages of .venv, and .venv does not see its providers.
.venv/celery/.installed: tests/on_cluster/celery/requirements.txt .venv/.dev
	$(BIN)/python -m venv --clear --without-pip $(@D)
	$(BIN)/python -c 'import site; print(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")' \
		> "$$(echo $(@D)/lib/python*/site-packages)/project.pth"
	$(@D)/bin/python -m pip install --quiet --constraint constraints.txt --requirement $<
	@touch $@

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --upgrade pip

# Each target makes the virtual environment that it needs. PYTHON chooses the interpreter.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
GPU_VENV ?= .venv-gpu
PYTEST := $(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadfile

.PHONY: demo test test-slow lint notebooks bench gpu-check api animation

demo: $(VENV)/.examples
	$(BIN)/python examples/inverse_kinematics.py

test: $(VENV)/.dev
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/.dev
	$(PYTEST) -m slow

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

notebooks: $(VENV)/.dev
	$(BIN)/python -m notebooks.run

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks

# JAX's build for CUDA 13 needs driver 580 and compute capability 7.5. With no GPU, this is empty.
JAX_CUDA = $(shell nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader 2>/dev/null \
	| awk -F, 'NR == 1 && /^[0-9]/ { print (int($$1) >= 580 && int(10 * $$2) >= 75 ? "cuda13" : "cuda12") }')

# An environment of its own keeps the other targets on the CPU.
gpu-check:
	$(if $(JAX_CUDA),,$(error No NVIDIA GPU: nvidia-smi is missing or lists none))
	$(PYTHON) -m venv $(GPU_VENV)
	$(GPU_VENV)/bin/python -m pip install --quiet --editable ".[dev]" mujoco-mjx "jax[$(JAX_CUDA)]"
	$(GPU_VENV)/bin/python -m benchmarks.gpu

api: $(VENV)/.dev
	$(BIN)/python docs/write_api.py

animation: $(VENV)/.dev
	$(BIN)/python -m docs.write_animation

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.examples $(VENV)/.dev $(VENV)/.bench: $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

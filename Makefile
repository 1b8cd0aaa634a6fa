# Each target sets up .venv by itself, with the CUDA packages that match the driver and the GPU if there is one.
PYTHON ?= python3
DRIVER_CUDA := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[A-Z ]* Version: *\([0-9]*\).*/\1/p')
# CUDA 13 needs a driver that has it, and compiles for no GPU below compute capability 7.5.
OLD_GPUS := $(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | awk '/^[0-9]/ && $$1 < 7.5')
GPU_EXTRA ?= $(if $(DRIVER_CUDA),$(if $(filter 11 12,$(DRIVER_CUDA))$(OLD_GPUS),cuda12,cuda13))
comma := ,

.PHONY: check test

check: .venv/installed-$(GPU_EXTRA)
	.venv/bin/kernelproof check

test: .venv/installed-test-$(GPU_EXTRA)
	.venv/bin/python -m pytest -q -n auto --maxprocesses 8 $(ARGS)

.venv/installed-$(GPU_EXTRA): pyproject.toml | .venv/bin/pip
	.venv/bin/pip install --quiet --editable '.$(if $(GPU_EXTRA),[$(GPU_EXTRA)])'
	touch $@

.venv/installed-test-$(GPU_EXTRA): pyproject.toml | .venv/bin/pip
	.venv/bin/pip install --quiet --editable '.[test$(if $(GPU_EXTRA),$(comma)$(GPU_EXTRA))]'
	touch $@

.venv/bin/pip:
	$(PYTHON) -m venv .venv

# Every target sets up what it needs in a local virtual environment, without root.
# Options go in ARGS, as in `make bench ARGS=--quick` or `make test ARGS="-k events"`.

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install -qq --disable-pip-version-check --prefer-binary
READY := $(VENV)/.ready
OLDEST := $(VENV)/oldest
PYTEST := -m pytest --numprocesses auto --maxprocesses 8 --dist worksteal --timeout 600

# The extra for this machine's GPU, if it has one. CUDA 13 needs driver 580 and a Turing or later.
NVIDIA = $(shell nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader 2>/dev/null \
	| awk -F', ' 'NR == 1 && $$1 + 0 { print ($$1 + 0 >= 580 && $$2 + 0 >= 7.5 ? "cuda13" : "cuda12") }')
AMD = $(if $(wildcard /dev/kfd),$(if $(wildcard /opt/rocm $(ROCM_HOME)),rocm))
GPU ?= $(or $(NVIDIA),$(AMD))

.PHONY: demo test test-oldest bench docs lint venv opencl

demo: $(READY)-gpu
	$(BIN)/python examples/demo.py

test: $(READY)-gpu opencl
	$(BIN)/python $(PYTEST) $(ARGS)

# The tests that lean most on other libraries, with the oldest versions that pyproject.toml allows.
# It needs Python 3.11, for which those have wheels.
test-oldest: $(READY)-oldest
	$(OLDEST)/bin/python $(PYTEST) --backend cpu -k "not (opencl or cuda or rocm)" $(ARGS) $(addprefix tests/, \
		frontend arguments planning running aggregation results jax kernel/linear \
		kernel/events/test_events.py kernel/steppers/test_mass_matrices.py kernel/steppers/test_noise.py)
	$(OLDEST)/bin/python -m pytest --backend opencl -k opencl $(ARGS) \
		tests/frontend/library/test_table.py tests/running/test_statistics_on_devices.py

bench: $(READY)-peers
	$(BIN)/python -m benchmarks $(ARGS)

docs: $(READY)-docs
	$(BIN)/python -m mkdocs build --strict

lint: $(READY)-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

venv: $(READY)

# The PoCL from PyPI builds no kernel on a processor that is newer than it, such as AMD's Zen 5.
# If no runtime of the system's works either, take conda-forge's. `tests/conftest.py` finds it.
HAS_OPENCL = $(BIN)/python -c 'import sys, tests.conftest as c; sys.exit(c.why_missing("opencl"))'
opencl: $(READY)-test
	@$(HAS_OPENCL) || { test ! -e $(VENV)/pocl/etc/OpenCL && command -v micromamba >/dev/null \
		&& micromamba create -qy --prefix $(abspath $(VENV))/pocl --channel conda-forge pocl-cpu \
		&& $(HAS_OPENCL); } \
		|| echo "The OpenCL tests will skip. To run them, install your system's PoCL, or micromamba."

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(READY): pyproject.toml | $(BIN)/python
	$(INSTALL) "pip>=25.1"
	$(INSTALL) --editable .
	@touch $@

$(READY)-test $(READY)-docs $(READY)-lint: $(READY)-%: $(READY)
	$(INSTALL) --group $*
	@touch $@

# The extras that are left out need a GPU or a compiler, or, as PyTorch does, take gigabytes.
$(READY)-oldest: $(READY) .ci/oldest.py
	$(PYTHON) -m venv --clear --without-pip $(OLDEST)
	pins=$$($(BIN)/python .ci/oldest.py opencl numba dask jax plot data) && PIP_PYTHON=$(OLDEST) \
		$(INSTALL) --no-compile --only-binary :all: --group test --editable . $$pins
	@touch $@

$(READY)-gpu: $(READY)
	$(if $(GPU),$(INSTALL) --editable ".[$(GPU)]" && touch $@ || echo "No CuPy: using the CPU.",@touch $@)

# A peer that will not install is listed as missing in the results. numbalsoda needs gfortran.
$(READY)-peers: $(READY)-gpu
	$(INSTALL) matplotlib
	-$(INSTALL) --group jax-peers $(if $(filter cuda%,$(GPU)),"jax[$(GPU)]")
	-$(INSTALL) --group torch-peers
	-$(INSTALL) --group numba-peer
	-$(INSTALL) --group heyoka-peer --only-binary :all:
	-$(INSTALL) --group cantera-peer --only-binary :all:
	-$(INSTALL) --group roadrunner-peer --only-binary :all:
	-$(INSTALL) --group rebop-peer --only-binary :all:
	-$(INSTALL) --group jitcdde-peer
	-$(INSTALL) --group bngsim-peer --only-binary :all:
	-$(INSTALL) numbalsoda
	-$(INSTALL) --group mpi
	-$(if $(filter cuda12,$(GPU)),,$(INSTALL) --group compilers)
	@touch $@

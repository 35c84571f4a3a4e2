PYTHON ?= python3
BIN := .venv/bin
UV := $(BIN)/uv
# `make install EXTRA=gpu` adds TensorFlow's CUDA libraries.
CORE := tfbench_core[$(or $(EXTRA),tensorflow)]
PLUGINS := $(addprefix -e ,$(wildcard plugins/tfbench_*))
TORCH ?= torch==2.13.0
OLDEST := .venv/oldest
# Tests that depend on TensorFlow's version, and need no JAX, tf_keras or runtime beside it.
OLDEST_TESTS := \
	$(patsubst %,tests/backends/tensorflow/test_%.py,accelerator_setup fit_input gpu_branches profile) \
	$(patsubst %,tests/worker/test_%.py,context_timers long_runs processes) \
	$(patsubst %,tests/workloads/test_%.py,accuracy pruning switch_combinations training_step) \
	tests/planning/test_machine.py tests/plugins/test_imagenet_models.py tests/scripts/test_keras_call.py
JOBS ?= 2
PARALLEL := -n $(JOBS) --dist worksteal

.PHONY: demo test test-extended test-all test-slow test-gpu test-oldest lint docs install wheels lock

demo: install
	$(BIN)/tfbench run resnet50:xla_8_gpu_fp16_tweaked

# The fast tests, and one real run of each main command. tests/conftest.py has the rule.
test: install
	$(BIN)/pytest $(PARALLEL) -m 'not slow and not extended'

# What test-all adds to test.
test-extended: install
	$(BIN)/pytest $(PARALLEL) -m 'not slow and extended'

test-all: install
	$(BIN)/pytest $(PARALLEL) -m 'not slow'

test-slow: install | .venv/torch
	$(BIN)/pytest -m slow

# It installs nothing, and runs in .venv or else in the Python that has tfbench.
test-gpu:
	$(or $(wildcard $(BIN)/python),$(PYTHON)) tests/on_gpu.py

# In a folder of its own, which only the tests of that back end put on their path.
.venv/torch: | $(UV)
	$(BIN)/python -m pip install --quiet --target $@ '$(TORCH)'

# Beside tensorflow-cpu, which shows too that tfbench installs no TensorFlow over it.
test-oldest: | $(UV)
	$(UV) venv --quiet --allow-existing --python $(BIN)/python $(OLDEST)
	$(UV) pip install --quiet --python $(OLDEST)/bin/python 'tensorflow-cpu==2.18.*' 'keras==3.5.*' \
		hypothesis pytest pytest-timeout pytest-xdist -e tfbench_core $(PLUGINS)
	$(OLDEST)/bin/pytest $(PARALLEL) -m 'not slow or each_family' $(OLDEST_TESTS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/python docs/generate.py

install: .venv/installed$(EXTRA)

.venv/installed$(EXTRA): requirements.lock $(wildcard pyproject.toml */pyproject.toml plugins/*/pyproject.toml) | $(UV)
	$(UV) pip install --quiet --python $(BIN)/python --constraints requirements.lock --group dev \
		-e '$(CORE)' $(PLUGINS)
	$(BIN)/python -m compileall -q tfbench_core/src plugins
	@touch $@

wheels: $(UV)
	$(UV) build --all-packages --wheel

lock: $(UV)
	$(UV) export --quiet --all-packages --all-extras --no-emit-workspace --no-hashes --no-header \
		--no-annotate --output-file requirements.lock

$(UV):
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "tfbench needs Python 3.11 or later. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet "uv>=0.9"

# make catalog   builds the default matrix into artifacts/
# make test      runs the tests, but for the slow ones; those that need a GPU skip without one
# make test-vllm runs those of the vLLM plugin, in an environment of their own
# make lint      checks style, types and the layers of imports
# Add CUDA=12 for drivers older than 580. ARGS goes to `cubinet build` or to pytest.

CUDA ?= 13
PYTHON ?= python3
ARGS ?=

# cuda-bindings 12 and 13 cannot share an environment.
ifeq ($(CUDA),13)
VENV := .venv
COMPILER := nvcc
else ifeq ($(CUDA),12)
VENV := .venv-cu12
COMPILER := nvrtc
else
$(error CUDA must be 12 or 13, not "$(CUDA)")
endif

BIN := $(VENV)/bin
PIP_INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
TYPED_FOLDERS := runtime build_tool templates benchmarks examples

.PHONY: catalog test test-vllm lint

catalog: $(VENV)/.installed
	$(BIN)/cubinet build --compiler $(COMPILER) $(ARGS)

test: $(VENV)/.installed-test
	$(BIN)/python -m pytest --numprocesses=auto --maxprocesses=8 -m 'not slow' $(ARGS)

test-vllm: .venv-vllm/.installed
	.venv-vllm/bin/python -m pytest tests/runtime/adapters/vllm $(ARGS)

lint: $(VENV)/.installed-test $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy $(TYPED_FOLDERS)
	PYTHONPATH=runtime:build_tool $(BIN)/lint-imports --no-cache
	find templates examples tests -name '*.cuh' -o -name '*.cu' \
		| xargs $(BIN)/clang-format --dry-run --Werror

$(VENV)/.installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or \
	sys.exit("cubinet needs Python 3.11 or newer: try make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	$(PIP_INSTALL) --editable '.[cu$(CUDA)]'
	touch $@

$(VENV)/.installed-%: $(VENV)/.installed
	$(PIP_INSTALL) --editable '.[cu$(CUDA),$*]'
	touch $@

.venv-vllm/.installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check \
		--editable '.[cu13,hub]' vllm==0.36.0 hypothesis pytest
	touch $@

VENV ?= .venv
BIN := $(VENV)/bin
UV ?= $(or $(shell command -v uv),.uv/bin/uv)
INSTALL := $(UV) pip install --quiet --python $(VENV) --compile-bytecode --constraint constraints.txt
PYTEST := $(BIN)/pytest -q --numprocesses 2 --dist loadfile --no-loadscope-reorder
PINS := pyproject.toml constraints.txt

.PHONY: venv install run play test test-all lint constraints

# Any Python can fetch uv. It is run from outside, since pyenv would ask for the version in .python-version here.
.uv/bin/uv:
	cd / && python3 -m venv "$(CURDIR)/.uv"
	.uv/bin/pip install --quiet uv

# uv reads .python-version, and fetches that Python if the machine lacks it.
$(VENV)/.made: .python-version | $(UV)
	$(BIN)/python --version 2>&1 | grep -qF "Python $$(cat .python-version)." || $(UV) venv --quiet --clear --seed $(VENV)
	touch $@

$(VENV)/.core: $(VENV)/.made $(PINS)
	@echo "A first install downloads about 3.5 GB, of which 3.1 GB is torch for CUDA."
	@echo "With no GPU, put UV_TORCH_BACKEND=cpu before make to leave CUDA out."
	$(INSTALL) --editable .
	touch $@

$(VENV)/.doom: $(VENV)/.core
	$(INSTALL) --editable '.[doom]'
	touch $@

# Box2D is compiled, so only this needs a C++ compiler.
$(VENV)/.all: $(VENV)/.core
	$(INSTALL) --editable '.[dev,doom,box2d,minari,onnx,cluster]'
	touch $@

venv: $(VENV)/.made

install: $(VENV)/.all

run: $(VENV)/.core
	$(BIN)/dreamray train cartpole

play: $(VENV)/.doom
	$(BIN)/dreamray play experiments/agents/take-cover.safetensors

test: install
	$(PYTEST) -m 'not slow'

test-all: install
	$(PYTEST)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

constraints: | $(UV)
	$(UV) pip compile --quiet --upgrade --all-extras --no-annotate --custom-compile-command 'make constraints' \
		pyproject.toml --output-file constraints.txt

# The simulator, and so the tests, need one of these versions. The rest also runs on later ones.
TESTED := import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14))
ifndef PYTHON
PYTHON := $(firstword $(shell for each in python3 python3.13 python3.12 python3.11; do $$each -c '$(TESTED)' 2>/dev/null && echo $$each; done) python3)
endif
simulated = @$(BIN)/python -c '$(TESTED)' || { echo "The simulator needs Python 3.11 to 3.13. Install one, remove $(VENV), and try again." >&2; exit 1; }
VENV ?= .venv
BIN := $(VENV)/bin
LLAMA := $(abspath $(VENV))/llama
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
APT := $(SUDO) apt-get update -qq && $(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends --no-upgrade
# Installs the Debian packages $(2) if one of the programs $(1) is missing.
need = @for program in $(1); do PATH="$$PATH:/usr/sbin" command -v $$program >/dev/null || { $(APT) $(2); exit; }; done
CONDA := $(firstword $(shell for each in micromamba mamba conda; do command -v $$each || true; done) micromamba)
TOOLS := $(VENV)/tools
# Tests often wait for leases and timeouts, so it takes this many to keep two cores busy.
JOBS ?= 4

.PHONY: help install demo demo-robot test test-slow test-fast test-oldest test-diversity test-deploy test-gpu test-slurm test-view test-programs lint format bench soak check-llama check-agents check-openpi reference stored-runs pins

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-12s %s\n", $$1, $$2 }' Makefile

install: $(VENV)/installed ## Install the package in .venv, and a Redis server if there is none
	@$(BIN)/explore-cluster setup || { if command -v brew >/dev/null; then brew install valkey; else $(APT) redis-server; fi; }

demo: install ## Explore Python's own parsers on a local cluster, and compare three planners
	$(BIN)/explore-cluster demo

demo-robot: install $(VENV)/installed-robot ## Explore a simulated robot's scene: sweep against adaptive
	$(BIN)/explore-cluster demo robot

test: lint install test-programs ## Run the linters, the type checker and the tests
	$(BIN)/pytest -q -n $(JOBS) --dist worksteal -m "not slow"

test-slow: $(VENV)/installed-dev install test-programs ## Run the tests that spend long in simulators, Optuna, uv and model SDKs
	$(BIN)/pytest -q -n 2 --dist worksteal -m slow

test-fast: lint ## Run the linters, and the tests that start no cluster, sandbox or simulator
	$(BIN)/pytest -q -n 2 --fast

test-oldest: install ## Run the demos on the oldest packages that pyproject.toml allows (needs uv)
	uv venv -q --clear --python $(PYTHON) $(VENV)/oldest
	uv pip install -q --python $(VENV)/oldest --resolution lowest-direct .
	$(VENV)/oldest/bin/explore-cluster demo --run-dir $(VENV)/oldest/parsers --flower --set replicates=1
	$(VENV)/oldest/bin/explore-cluster demo packing --run-dir $(VENV)/oldest/packing --set iterations=4

test-diversity: $(VENV)/installed-dev install ## Run the diversity example, which needs pyribs
	$(BIN)/pip install -q --disable-pip-version-check -c requirements-dev.txt ribs==0.12.2
	$(BIN)/pytest -q tests/diversity/check.py

test-deploy: $(VENV)/installed-dev test-programs $(TOOLS) ## Check deploy/, and run its command lines (needs conda)
	$(call need,tini systemd-analyze,tini systemd)
	PATH="$$PATH:$(abspath $(TOOLS))/bin" $(BIN)/pytest -q tests/deploy

test-gpu: $(VENV)/installed-dev install test-programs ## Run PyTorch on a real NVIDIA GPU, in units and in the sandbox
	$(BIN)/pip install -q --disable-pip-version-check -c requirements-dev.txt torch
	$(BIN)/pytest -q tests/gpu/check.py

test-slurm: $(VENV)/installed-dev install test-programs ## Run `slurm` on Debian's real Slurm, in a network namespace (needs root)
	$(call need,slurmctld slurmd sbatch munged,slurmctld slurmd slurm-client munge)
	$(SUDO) env PATH="$$PATH:/usr/sbin" unshare --net $(BIN)/pytest -q tests/slurm

test-view: $(VENV)/installed-dev install test-programs ## Drive the viewer in Chromium
	$(call need,chromium,chromium)
	$(BIN)/pip install -q --disable-pip-version-check -r tests/view/browser/requirements.txt
	$(BIN)/pytest -q tests/view/browser

# For the sandbox, the test hosts in network namespaces, and the simulator's cameras.
test-programs:
	@PATH="$$PATH:/usr/sbin" ldconfig -p | grep -q libOSMesa || { $(APT) libosmesa6; }
	@PATH="$$PATH:/usr/sbin" ldconfig -p | grep -c "libGL.so.1 \|libglib-2.0.so.0 " | grep -qx 2 || { $(APT) libgl1 libglib2.0-0; }
	$(call need,bwrap ip nsenter openssl cc,bubblewrap iproute2 util-linux openssl gcc libc6-dev)
	$(call need,node,nodejs)

$(TOOLS):
	$(CONDA) create -q -y -p $(abspath $@) --override-channels -c conda-forge docker-compose kubernetes-client valkey-server

lint: $(VENV)/installed-dev ## Run ruff, mypy and import-linter
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/installed-dev ## Format the code
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

bench: $(VENV)/installed-dev $(VENV)/peers/installed $(VENV)/hunt/installed $(VENV)/openevolve/installed install ## Run the benchmarks; ONLY="name …" picks some
	HUNT_PYTHON=$(abspath $(VENV))/hunt/bin/python OPENEVOLVE_PYTHON=$(abspath $(VENV))/openevolve/bin/python \
	PEERS_PYTHON=$(abspath $(VENV))/peers/bin/python $(BIN)/python -m tests.benchmarks $(ONLY)

soak: $(VENV)/installed-dev install ## Run under seeded random faults; MINUTES=10 SEED=0
	$(BIN)/python -m tests.soak --minutes $(or $(MINUTES),10) --seed $(or $(SEED),0)

check-llama: $(LLAMA)/env $(LLAMA)/smollm2.gguf $(VENV)/installed-dev install ## Call a real llama.cpp server, from conda-forge
	$(BIN)/python -m tests.llama.check $(LLAMA)/env/bin/llama-server $(LLAMA)/smollm2.gguf
	$(BIN)/python -m tests.llama.gateway $(LLAMA)/env/bin/llama-server $(LLAMA)/smollm2.gguf
	$(BIN)/python -m tests.llama.episode $(LLAMA)/env/bin/llama-server $(LLAMA)/smollm2.gguf

check-agents: $(VENV)/installed-dev install test-programs $(VENV)/agents ## Run mini-swe-agent and Codex as proposers (needs npm)
	bwrap --unshare-net --dev-bind / / $(BIN)/python -m tests.agents.check $(abspath $(VENV))/agents

$(VENV)/agents: | $(BIN)/pip
	$(BIN)/python -m venv $@/mini
	$@/mini/bin/pip install -q --disable-pip-version-check mini-swe-agent==2.4.6
	npm install --silent --prefix $@/codex @openai/codex@0.177.3

check-openpi: $(VENV)/installed-dev ## Speak to openpi's own server and client; OPENPI=its checkout
	$(PYTHON) -m venv $(VENV)/openpi
	$(VENV)/openpi/bin/pip install -q --disable-pip-version-check openpi-client typing_extensions
	$(BIN)/python -m tests.openpi.check $(VENV)/openpi/bin/python $(OPENPI)

reference: $(VENV)/installed-dev ## Write docs/reference.md afresh, and add new names to the public list
	$(BIN)/python -m tests.release

stored-runs: $(VENV)/installed-dev install ## Make the stored runs of a new format version
	$(BIN)/python -m tests.release.storing

pins: ## Pin the requirements afresh (needs uv)
	uv pip compile -q --universal --python-version 3.11 --no-header --no-annotate pyproject.toml -o requirements.txt
	uv pip compile -q --universal --python-version 3.11 --no-header --no-annotate pyproject.toml --extra dev -c requirements.txt -o requirements-dev.txt

$(LLAMA)/env: | $(BIN)/pip
	$(CONDA) create -y -q -p $@ --override-channels -c conda-forge 'llama.cpp=*=cpu*'

$(LLAMA)/smollm2.gguf: | $(VENV)/installed-dev $(LLAMA)/env
	$(BIN)/pip install -q --disable-pip-version-check gguf huggingface-hub
	$(BIN)/python -m tests.llama.convert $@

# Debian's Python lacks ensurepip, and a venv that fails for that reason has a python but no pip.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed; name it with PYTHON=...")'
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || { $(APT) $(notdir $(PYTHON))-venv; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: requirements.txt pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q --disable-pip-version-check -r requirements.txt -e .
	@touch $@

$(VENV)/installed-robot: requirements-dev.txt $(VENV)/installed
	$(simulated)
	$(BIN)/pip install -q --disable-pip-version-check -c requirements-dev.txt -e '.[robot]'
	@touch $@

$(VENV)/installed-dev: requirements-dev.txt $(VENV)/installed
	$(simulated)
	$(BIN)/pip install -q --disable-pip-version-check -r requirements-dev.txt
	@touch $@

$(VENV)/peers/installed: tests/benchmarks/peers/requirements.txt | $(BIN)/pip
	$(PYTHON) -m venv $(VENV)/peers
	$(VENV)/peers/bin/pip install -q --disable-pip-version-check -r $<
	@touch $@

$(VENV)/openevolve/installed: tests/benchmarks/openevolve_peer/requirements.txt | $(BIN)/pip
	$(PYTHON) -m venv $(VENV)/openevolve
	$(VENV)/openevolve/bin/pip install -q --disable-pip-version-check -r $<
	@touch $@

$(VENV)/hunt/installed: tests/benchmarks/_hunt/requirements.txt requirements.txt | $(BIN)/pip
	$(PYTHON) -m venv $(VENV)/hunt
	$(VENV)/hunt/bin/pip install -q --disable-pip-version-check -r $< -r requirements.txt -e .
	@touch $@

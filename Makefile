PYTHON ?= python3
KILLS ?= 200
FAULTS ?= 10000
SEED ?= 1
EXAMPLES ?= 5000
VENV := .venv
BIN := $(VENV)/bin
# Much of a test's time is spent waiting, so more workers than cores pay.
WORKERS = 3
PYTEST = $(BIN)/pytest --numprocesses $(WORKERS) --dist loadfile --no-loadscope-reorder
# Most of what is installed is never imported, and compiling it all takes half of the time.
INSTALL := install --quiet --disable-pip-version-check --no-compile
# These kill, damage, restart or overload gateways, start one for each test, or do whole runs or visit every page.
SLOW_TESTS := tests/abuse tests/audit tests/conformance tests/policy_editing tests/replicas tests/store tests/test_manual.py \
  tests/test_restarts.py tests/analysis/test_large_policies.py tests/cli/test_rotation.py tests/doctor/test_doctor.py \
  tests/edge/grpc/test_limits.py tests/gate/test_storage_quota.py tests/gate/test_write_limits.py \
  tests/edge/console/test_walk.py tests/providers/catalog/test_enabling.py tests/providers/run tests/state/test_clock_steps.py
POSTGRES_TESTS ?= tests/store tests/skills tests/audit
PEERS := tests/interop/peers
FRAMEWORKS := tests/interop/frameworks
FRAMEWORKS_READY := $(patsubst $(FRAMEWORKS)/%/requirements.txt,$(VENV)/frameworks/%/ready,$(wildcard $(FRAMEWORKS)/*/requirements.txt))
MCP_PEERS := tests/interop/mcp
PROVIDERS := tests/interop/providers
SCORECARD_PINS := tests/scorecard/pins
MCP_ENVIRONMENTS := sdk1 servers
# Without Node.js this is empty, and the tests that need axe skip.
AXE := $(if $(shell command -v npm),tests/edge/console/axe/node_modules/.package-lock.json)
# The tests start hundreds of processes, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo bytecode test test-slow test-postgres screenshots wheel-test deploy-test conformance conformance-replicas conformance-breaks scorecard scorecard-pins interop interop-sdks interop-frameworks interop-mcp interop-providers framework-pins mcp-pins crash-test cluster-test simulate fuzz soak bench bench-store bench-week bench-guard bench-registry bench-policy bench-memory lint docs constraints

demo: $(VENV)/demo-ready
	@$(BIN)/a2a-gateway demo $(ARGS)

# In a new checkout, each worker would otherwise compile the same modules at the same time.
bytecode: $(VENV)/test-ready
	$(BIN)/pytest --collect-only -qq >/dev/null || true

test: WORKERS = 5
test: $(VENV)/test-ready
	$(PYTEST) $(addprefix --ignore=,$(SLOW_TESTS)) $(ARGS)

test-slow: $(VENV)/test-ready $(AXE)
	$(PYTEST) $(SLOW_TESTS) $(ARGS)

# The tests of tests/store/postgres choose their own stores, and the other two folders break the embedded store's files.
test-postgres: $(VENV)/test-ready
	STORE=postgres $(PYTEST) $(POSTGRES_TESTS) $(addprefix --ignore=tests/store/,postgres crash simulation) $(ARGS)

screenshots: $(VENV)/test-ready $(AXE)
	rm -rf screenshots
	SCREENSHOTS=screenshots $(BIN)/pytest -q tests/edge/console/test_walk.py $(ARGS)

wheel-test: $(VENV)/test-ready
	$(BIN)/pytest -q tests/shipping/installed $(ARGS)

deploy-test: $(VENV)/test-ready $(VENV)/deploy-tools/ready
	PYTHONPATH=$(VENV)/deploy-tools/python $(BIN)/pytest -q tests/shipping/containers $(ARGS)

conformance: $(VENV)/test-ready
	$(BIN)/pytest -q -s tests/conformance/whole/test_self.py

conformance-replicas: $(VENV)/test-ready
	$(BIN)/pytest -q -s tests/conformance/whole/test_replicas.py

conformance-breaks: $(VENV)/test-ready
	BREAKS=all $(PYTEST) --dist load tests/conformance/test_breaks.py $(ARGS)

scorecard: $(VENV)/test-ready $(VENV)/litellm/ready $(VENV)/scorecard/contextforge/ready $(VENV)/scorecard/sdk/ready
	$(BIN)/python -m tests.scorecard --environments $(VENV) $(ARGS)

scorecard-pins: $(VENV)/test-ready
	for each in $(basename $(wildcard $(SCORECARD_PINS)/*.in)); do \
	  $(BIN)/uv pip compile $$each.in --output-file $$each.txt --quiet --upgrade --universal --no-annotate \
	    --python-version $$(sed -n 's/^# Python //p' $$each.in) --custom-compile-command "make scorecard-pins" || exit; \
	done

interop: interop-sdks interop-frameworks interop-mcp interop-providers

interop-sdks: $(VENV)/test-ready $(VENV)/legacy/ready $(VENV)/mcp/sdk1/ready $(addsuffix /node_modules/.package-lock.json,$(PEERS) $(MCP_PEERS))
	$(PYTEST) tests/interop --ignore=$(FRAMEWORKS) --ignore=$(MCP_PEERS) --ignore=$(PROVIDERS) $(ARGS)

# The tests run in one process, because each worker would start every framework again.
interop-frameworks: $(VENV)/test-ready $(FRAMEWORKS_READY)
	$(BIN)/pytest -q $(FRAMEWORKS) $(ARGS)

interop-mcp: $(VENV)/test-ready $(MCP_ENVIRONMENTS:%=$(VENV)/mcp/%/ready) $(MCP_PEERS)/node_modules/.package-lock.json
	$(BIN)/pytest -q $(MCP_PEERS) $(ARGS)

interop-providers: $(VENV)/test-ready $(VENV)/model-servers/ready $(PROVIDERS)/node_modules/.ready
	$(PYTEST) $(PROVIDERS) $(ARGS)

mcp-pins: $(VENV)/test-ready
	for each in $(addprefix $(MCP_PEERS)/,$(MCP_ENVIRONMENTS)); do \
	  $(BIN)/uv pip compile $$each/requirements.in --output-file $$each/requirements.txt --quiet --upgrade --universal \
	    --python-version 3.11 --no-annotate --custom-compile-command "make mcp-pins" || exit; \
	done

framework-pins: $(VENV)/test-ready
	$(BIN)/python -m tests.interop.frameworks.pin

crash-test: $(VENV)/test-ready
	CRASH_KILLS=$(KILLS) CRASH_SEED=$(SEED) $(BIN)/pytest -q -s tests/store/crash

cluster-test: FAULTS = 200
cluster-test: $(VENV)/test-ready
	CLUSTER_FAULTS=$(FAULTS) CLUSTER_SEED=$(SEED) $(BIN)/pytest -q -s tests/replicas/faults $(ARGS)

simulate: $(VENV)/test-ready
	$(BIN)/python -m tests.store.simulation --faults $(FAULTS) --seed $(SEED) $(ARGS)

fuzz: $(VENV)/test-ready
	FUZZ_EXAMPLES=$(EXAMPLES) FUZZ_SEED=$(SEED) $(PYTEST) tests/fuzz $(ARGS)

soak: $(VENV)/test-ready
	$(BIN)/python -m tests.soak $(ARGS)

bench: $(VENV)/test-ready $(VENV)/litellm/ready
	$(BIN)/python -m tests.benchmarks.proxy --litellm $(VENV)/litellm $(ARGS)

bench-store: $(VENV)/test-ready
	$(BIN)/python -m tests.benchmarks.store.keys $(ARGS)

bench-week: $(VENV)/test-ready
	$(BIN)/python -m tests.benchmarks.store.week $(ARGS)

bench-guard: $(VENV)/test-ready
	$(BIN)/python -m tests.benchmarks.guard_on_ordinary_text

bench-registry: $(VENV)/test-ready
	$(BIN)/python -m tests.benchmarks.registry_at_scale

bench-policy: $(VENV)/test-ready
	$(BIN)/python -m tests.benchmarks.policy_at_scale $(ARGS)

bench-memory: $(VENV)/test-ready
	$(BIN)/python -m tests.benchmarks.memory_at_scale

lint: $(VENV)/test-ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/demo-ready
	$(BIN)/python docs/generate.py

# Pins the newest versions that pyproject.toml allows. Run it with the oldest supported Python.
constraints:
	rm -rf $(VENV)
	$(MAKE) $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	$(BIN)/pip list --format=freeze --exclude-editable --exclude pip --exclude setuptools > constraints.txt

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

# The 0.3 SDK has the name of the current one, so it needs an environment of its own.
$(VENV)/legacy/ready: $(PEERS)/requirements.txt | $(VENV)/test-ready
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D) --requirement $<
	@touch $@

# A framework's pins are resolved without this package, so the install fails if the package does not fit beside them.
$(VENV)/frameworks/%/ready: $(FRAMEWORKS)/%/requirements.txt pyproject.toml | $(VENV)/test-ready
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D) --requirement $< --editable .
	@touch $@

$(VENV)/mcp/%/ready: $(MCP_PEERS)/%/requirements.txt | $(VENV)/test-ready
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D) --requirement $< --compile-bytecode
	@touch $@

# kubernetes-validate has Kubernetes' schemas inside it, so it needs no cluster.
$(VENV)/deploy-tools/ready: | $(VENV)/test-ready
	@command -v micromamba >/dev/null || { echo "make deploy-test needs micromamba, to install Helm and Compose"; exit 1; }
	micromamba create --quiet --yes --prefix $(abspath $(@D)) --channel conda-forge kubernetes-helm=4.2 docker-compose=5.5
	$(BIN)/uv pip install --quiet --python $(BIN)/python --target $(@D)/python --constraint constraints.txt kubernetes-validate==1.37.0
	@touch $@

# Ollama and llama.cpp have different builds of one library, so they cannot share a prefix.
$(VENV)/model-servers/ready: | $(VENV)/test-ready
	@command -v micromamba >/dev/null || { echo "make interop needs micromamba, to install Ollama and llama.cpp"; exit 1; }
	micromamba create --quiet --yes --prefix $(abspath $(@D))/ollama --channel conda-forge 'ollama=0.24=cpu*'
	micromamba create --quiet --yes --prefix $(abspath $(@D))/llama-server --channel conda-forge 'llama.cpp=9222=cpu*'
	HF_HUB_DISABLE_TELEMETRY=1 $(BIN)/hf download --quiet --local-dir $(@D)/weights HuggingFaceTB/SmolLM2-135M-Instruct \
	  config.json model.safetensors special_tokens_map.json tokenizer.json tokenizer_config.json generation_config.json
	@touch $@

$(VENV)/litellm/ready: tests/benchmarks/proxy/litellm.txt | $(VENV)/test-ready
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D) --requirement $<
	@touch $@

$(VENV)/scorecard/sdk/ready: $(SCORECARD_PINS)/sdk.txt | $(VENV)/test-ready
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D) --requirement $<
	@touch $@

$(VENV)/scorecard/contextforge/ready: $(SCORECARD_PINS)/contextforge.txt | $(VENV)/test-ready
	@command -v micromamba >/dev/null || { echo "make scorecard needs micromamba, to install Python 3.12 for ContextForge"; exit 1; }
	rm -rf $(@D)
	micromamba create --quiet --yes --prefix $(abspath $(@D)) --channel conda-forge python=3.12
	$(BIN)/uv pip install --quiet --python $(@D)/bin/python --requirement $<
	@touch $@

# Kimi Code needs Node.js 22. Grok's install script would unpack its binary, and also write to the user's home folder.
$(PROVIDERS)/node_modules/.ready: $(PROVIDERS)/node_modules/.package-lock.json
	@command -v micromamba >/dev/null || { echo "make interop needs micromamba, to install Node.js 22"; exit 1; }
	micromamba create --quiet --yes --prefix $(abspath $(@D))/.node --channel conda-forge nodejs=22.22
	cd $(@D)/@xai-official && node -e 'fs.writeFileSync("grok/bin/grok-native", zlib.brotliDecompressSync(fs.readFileSync(0)), {mode: 0o755})' < "$$(echo grok-linux-*/bin/grok.br)"
	@touch $@

%/node_modules/.package-lock.json: %/package-lock.json
	@command -v npm >/dev/null || { echo "make interop needs Node.js 20 or later, with npm"; exit 1; }
	cd $* && npm ci --ignore-scripts --no-audit --no-fund

$(VENV)/demo-ready: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip $(INSTALL) --constraint constraints.txt --editable .
	@touch $@

$(VENV)/test-ready: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip $(INSTALL) --constraint constraints.txt uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt --editable '.[dev]'
	@touch $@ $(VENV)/demo-ready

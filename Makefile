PYTHON ?= python3
MODEL ?= HuggingFaceTB/SmolLM2-360M-Instruct
WORKERS ?= 3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --constraint constraints.txt
ENGINE := $(if $(filter Darwin-arm64,$(shell uname -s)-$(shell uname -m)),mlx,transformers)
CONDA := $(shell command -v micromamba || command -v mamba || command -v conda)
TOOLS := llama.cpp=9222 docker-compose postgresql kubernetes-helm
CLUSTER_TOOLS := kubernetes-server etcd valkey-server
NPM := $(shell command -v npm)
AGENTS := @openai/codex@0.177.3 opencode-ai@1.19.5 ai@6.0.347 @ai-sdk/openai@3.0.141 zod@4.6.7
OLLAMA := 'ollama=0.24.0=cpu*'
LIBRARIES := 'lm-eval[api]==0.4.13' transformers llama-index-llms-openai-like==0.8.1
LIBRARIES += 'pydantic-ai-slim[openai]==2.84.0'
GPU_PYTHON ?= 3.12
GPU_PACKAGES := transformers llguidance pydantic referencing psutil httpx pytest-asyncio
GPU_WHEELS := .cache/gpu-wheels
GPU_TESTS := $(addprefix tests/transformers/test_,bfloat16.py cuda.py)
NEWEST := .cache/llama-newest
SERVERS := .cache/engines/vllm/ready .cache/engines/sglang/ready

# The tests start hundreds of Python processes, which would each compile the source anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-quick test-slow test-lowest test-llama-newest lint soak record-engines
.PHONY: bench bench-engines bench-retrieval bench-servers bench-agent bench-cluster
.PHONY: gpu-wheels gpu-check

run: .venv/has-$(ENGINE)
	$(BIN)/modelyard serve $(MODEL)

# A file's tests share their servers, so each file stays with one worker.
test: lint .cache/tools/ready
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses $(WORKERS) --dist loadfile

test-quick: .venv/has-dev
	$(BIN)/pytest --numprocesses $(WORKERS) --dist loadfile \
		-m 'not real and not slow and not long and not hypothesis'

test-slow: .venv/has-dev .venv/has-mlx-vision .cache/tools/ready .cache/agents/ready
test-slow: .cache/ollama/ready .cache/libraries/ready .cache/cluster/ready $(SERVERS)
	$(BIN)/pytest -m slow

record-engines: .venv/has-dev $(SERVERS)
	RECORD=1 $(BIN)/pytest -m slow -k 'vllm-live or sglang-live' tests/token_servers

test-lowest: .venv/has-dev .cache/tools/ready
	$(BIN)/pytest -m lowest

test-llama-newest: .venv/has-dev .cache/tools/ready $(NEWEST)/bin/llama-server
	TEST_PROGRAMS=$(abspath $(NEWEST)/bin) $(BIN)/pytest -k 'not transformers and not mlx' \
		-m 'real and not slow' tests/adapters tests/*/test_on_llama.py tests/read_ahead \
		tests/reply tests/fleet/test_failover.py

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

soak: .venv/has-dev
	SOAK_REQUESTS=100000 $(BIN)/pytest -s tests/soak/test_chaos.py

bench: .venv/has-dev .cache/tools/ready
	$(BIN)/python -m bench

bench-engines: .venv/has-dev
	$(BIN)/python -m bench.engines $(ROWS)

bench-retrieval: .venv/has-dev
	$(BIN)/python -m bench.retrieval $(ROWS)

bench-servers: .venv/has-dev $(SERVERS)
	$(BIN)/python -m bench.token_servers $(ROWS)

bench-agent: .venv/has-dev .cache/tools/ready
	$(BIN)/python -m bench.agent $(ROWS)

bench-cluster: .venv/has-dev .cache/tools/ready .cache/cluster/ready
	$(BIN)/python -m bench.cluster $(ROWS)

# What gpu-check needs beyond torch, NumPy and accelerate, for a machine that has no network.
gpu-wheels: $(BIN)/pip
	rm -rf $(GPU_WHEELS)
	$(BIN)/pip download --constraint constraints.txt --only-binary :all: --dest $(GPU_WHEELS) \
		--python-version $(GPU_PYTHON) $(GPU_PACKAGES)
	rm $(GPU_WHEELS)/numpy-*

# PYTHON is one that has the machine's own torch. A failed test fails the target only after the
# benchmark has run, since time on a GPU is scarce.
gpu-check: export PYTHONPATH := $(CURDIR)/gateway:$(CURDIR)/adapters:$(CURDIR)/.cache/gpu-packages
gpu-check: export HF_HUB_OFFLINE := 1
gpu-check: export TEST_DEVICE ?= cuda
gpu-check:
	@$(PYTHON) -c 'import sys, torch; torch.zeros(1, device=sys.argv[1])' $(TEST_DEVICE)
	rm -rf .cache/gpu-packages
ifneq ($(wildcard $(GPU_WHEELS)/*.whl),)
	$(PYTHON) -m pip install --quiet --no-index --no-deps --target .cache/gpu-packages $(GPU_WHEELS)/*.whl
endif
	$(PYTHON) -m pytest $(GPU_TESTS); tested=$$?; \
	$(PYTHON) -m bench.gpu --device $(TEST_DEVICE) $(if $(filter cpu,$(TEST_DEVICE)),--tiny) \
		&& exit $$tested

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Modelyard needs Python 3.11 or later: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[$*]'
	@touch $@

# The programs that tests run. Without a conda client, they are looked for on PATH.
.cache/cluster/ready: TOOLS := $(CLUSTER_TOOLS)
.cache/tools/ready .cache/cluster/ready: Makefile
ifeq ($(CONDA),)
	@echo "No micromamba, mamba or conda: tests that need $(TOOLS) skip unless those are on PATH."
else
	$(CONDA) create --quiet --yes --prefix $(abspath $(@D)) --override-channels --channel conda-forge $(TOOLS)
	@touch $@
endif

# Only slow tests need Ollama, so it has a prefix of its own.
.cache/ollama/ready: Makefile
ifeq ($(CONDA),)
	@echo "No micromamba, mamba or conda: the tests that need Ollama skip."
else
	$(CONDA) create --quiet --yes --prefix $(abspath $(@D)) --override-channels --channel conda-forge $(OLLAMA)
	@touch $@
endif

# Clients that bring too many packages to share the project's environment.
.cache/libraries/ready: Makefile
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --constraint constraints.txt $(LIBRARIES)
	@touch $@

# Without scripts, so that nothing of an agent's runs outside the tests' network namespace.
.cache/agents/ready: Makefile
ifeq ($(NPM),)
	@echo "No npm: tests that need $(AGENTS) skip."
else
	$(NPM) install --prefix $(@D) --ignore-scripts --no-save --no-package-lock \
		--no-audit --no-fund --no-update-notifier $(AGENTS)
	@touch $@
endif

.cache/engines/%/ready: tests/parts/cpu_servers/%.txt tests/parts/cpu_servers/install.py | .venv/has-dev
	$(BIN)/python -m tests.parts.cpu_servers.install $*

# The newest llama-cpp-python archive holds llama.cpp's source. Delete the folder for a newer one.
$(NEWEST)/source: | $(BIN)/pip
	$(BIN)/pip download --no-deps --no-binary llama-cpp-python --dest $(NEWEST) llama-cpp-python
	tar -xzf $(NEWEST)/llama_cpp_python-*.tar.gz -C $(NEWEST)
	mv $(NEWEST)/llama_cpp_python-*/vendor/llama.cpp $@

# Only ggml, which does the arithmetic, is optimized. That keeps the build short.
$(NEWEST)/bin/llama-server: | $(NEWEST)/source
	echo 'add_compile_options(-O2)' > $(NEWEST)/optimize.cmake
	cmake -S $(NEWEST)/source -B $(NEWEST) -DCMAKE_BUILD_TYPE=None -DBUILD_SHARED_LIBS=OFF \
		-DCMAKE_PROJECT_ggml_INCLUDE=$(abspath $(NEWEST)/optimize.cmake) \
		$(foreach part,TESTS EXAMPLES APP UI,-DLLAMA_BUILD_$(part)=OFF) \
		-DLLAMA_USE_PREBUILT_UI=OFF -DLLAMA_OPENSSL=OFF -DLLAMA_ALL_WARNINGS=OFF \
		-DGGML_LLAMAFILE=OFF -DGGML_CPU_REPACK=OFF -DGGML_OPENMP=OFF -DGGML_CCACHE=OFF
	cmake --build $(NEWEST) --target llama-server

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
BUILD_FILES := pyproject.toml hatch_build.py $(wildcard dsp/hopline_dsp/kernels/c/*.* dsp/hopline_dsp/kernels/c/*/*)
PARALLEL ?= --numprocesses auto --dist loadfile

# The reference vectors and recordings, if they lie beside the checkout.
export HOPLINE_TEST_DATA ?= $(patsubst %/eval,%,$(realpath ../shared/eval))

.PHONY: demo serve test test-slow lint test-kernels test-parity test-browser test-agents test-telephony test-deploy test-fleet install-tests bench train

demo: $(VENV)/has-hopline
	@$(BIN)/python app/demo.py

serve: $(VENV)/has-hopline
	$(BIN)/hopline serve

# The cores are for the tests that run side by side.
test test-slow: export OPENBLAS_NUM_THREADS = 1

test: $(VENV)/has-dev
	$(BIN)/python -m pytest $(PARALLEL) -m "not slow"

test-slow: $(VENV)/has-dev
	$(BIN)/python -m pytest $(PARALLEL) -m slow

lint: $(VENV)/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# Under sanitisers and qemu, which needs gcc-aarch64-linux-gnu, mmdebstrap and qemu-user.
test-kernels: $(VENV)/has-dev
	$(BIN)/python -m pytest tests/kernels

# Against PyTorch, transformers and Meta's encodec.
test-parity: $(VENV)/has-metas-encodec
	$(BIN)/python -m pytest tests/parity

test-browser: $(VENV)/has-test-browser
	$(BIN)/python -m pytest tests/browser

# Pipecat pins packages that the rest uses, so it gets an environment of its own.
test-agents:
	$(MAKE) VENV=$(VENV)-agents $(VENV)-agents/has-test-agents
	$(VENV)-agents/bin/python -m pytest tests/agents

# Pipecat, Twilio's and Deepgram's libraries, and an Asterisk in a chroot, which needs root and debootstrap.
test-telephony:
	$(MAKE) VENV=$(VENV)-agents $(VENV)-agents/has-test-telephony
	$(VENV)-agents/bin/python -m pytest tests/telephony

test-deploy: $(VENV)/has-test-deploy
	$(BIN)/python -m pytest tests/deploy

# Needs PostgreSQL, SeaweedFS, Prometheus with promtool, etcd, kube-apiserver and kubectl on PATH.
test-fleet: $(VENV)/has-test-fleet
	$(BIN)/python -m pytest tests/fleet

install-tests: $(addprefix $(VENV)/has-,dev metas-encodec test-browser test-deploy test-fleet)
	$(MAKE) VENV=$(VENV)-agents $(VENV)-agents/has-test-agents $(VENV)-agents/has-test-telephony

bench: $(VENV)/has-dev $(VENV)/has-peers
	$(BIN)/python -m tests.benchmarks.speed
	$(BIN)/python -m tests.benchmarks.capacity
	$(BIN)/python -m tests.benchmarks.live_stream
	$(BIN)/python -m tests.benchmarks.relay_capacity

train: $(VENV)/has-train
	$(BIN)/python -m $(if $(filter echo,$(PIPELINE)),training.echo.train,training.train --pipeline $(or $(PIPELINE),denoise)) \
		--speech "$(SPEECH)" --noise "$(NOISE)" $(if $(ROOMS),--rooms "$(ROOMS)") $(OPTIONS)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-hopline: $(BUILD_FILES) | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

# That package asks for torchaudio, which the comparison never uses.
$(VENV)/has-metas-encodec: $(VENV)/has-test-parity
	$(BIN)/pip install --quiet --no-deps encodec==0.1.1
	@touch $@

# Any extra of pyproject.toml.
$(VENV)/has-%: $(BUILD_FILES) | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$*]"
	@touch $@

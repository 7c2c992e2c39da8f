PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo serve test lint test-parity test-browser test-agents test-deploy bench train

demo: $(VENV)/has-hopline
	@$(BIN)/python app/demo.py

serve: $(VENV)/has-hopline
	$(BIN)/hopline serve

test: $(VENV)/has-dev
	$(BIN)/python -m pytest

lint: $(VENV)/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Against PyTorch, transformers and Meta's encodec. That package asks for torchaudio, which the comparison never uses.
test-parity: $(VENV)/has-test-parity
	$(BIN)/pip install --quiet --no-deps encodec==0.1.1
	$(BIN)/python -m pytest tests/parity

test-browser: $(VENV)/has-test-browser
	$(BIN)/python -m pytest tests/browser

# Pipecat pins packages that the rest uses, so it gets an environment of its own.
test-agents:
	$(MAKE) VENV=$(VENV)-agents $(VENV)-agents/has-test-agents
	$(VENV)-agents/bin/python -m pytest tests/agents

test-deploy: $(VENV)/has-test-deploy
	$(BIN)/python -m pytest tests/deploy

bench: $(VENV)/has-dev $(VENV)/has-peers
	$(BIN)/python -m tests.benchmarks.speed
	$(BIN)/python -m tests.benchmarks.capacity

train: $(VENV)/has-train
	$(BIN)/python -m training.train --speech "$(SPEECH)" --noise "$(NOISE)" $(if $(ROOMS),--rooms "$(ROOMS)") $(OPTIONS)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-hopline: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

# Any extra of pyproject.toml.
$(VENV)/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$*]"
	@touch $@

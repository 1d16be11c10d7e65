# Each target builds .venv first. Python 3.11 or 3.12 and make are all that is needed.
PYTHON ?= python3
UV := $(shell command -v uv || echo .uv/bin/uv)
BIN := .venv/bin
# The tests start hundreds of processes, and each would compile the lab's source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo manual test test-slow test-oldest lint

install: .venv/.synced

demo: install
	$(BIN)/geolip sweep demo
	$(BIN)/geolip promote demo --model memory
	$(BIN)/geolip predict models:/memory@champion "3:7 5:1 9:12 5?"
	$(BIN)/geolip train readout data.source=docs/data/tickets.csv name=tickets
	$(BIN)/geolip explain tickets "My parcel has not arrived yet"
	@echo "Compare the trials in the MLflow UI:  $(BIN)/geolip ui"

manual: install
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs serve --dev-addr 127.0.0.1:8001

test: install
	$(BIN)/pytest -m "not slow" -n 2 --dist loadfile

test-slow: install
	$(BIN)/pytest -m slow -n 2 --dist loadfile

# The model and the loop, on the lowest torch that pyproject.toml admits.
test-oldest: install
	$(UV) run --frozen --no-sync --with 'torch==2.11.*' --with 'torchvision==0.26.*' sh -c \
		'python -c "import torch; assert torch.__version__.startswith(\"2.11.\")" && \
		python -m pytest -m "not slow" -n 2 packages/geolip-model experiments/tests/training'

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/.synced: pyproject.toml uv.lock | $(UV)
	$(UV) sync --frozen --all-extras --python $(PYTHON)
	touch $@

# An environment that uv made has no pip, but can make one that has.
.uv/bin/uv:
	$(PYTHON) -m pip install --quiet --target .uv uv \
		|| { $(PYTHON) -m venv .uv && .uv/bin/pip install --quiet uv; }

PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

# Tests and benchmarks start many processes, which must start from bytecode as an installed runyard does.
unexport PYTHONDONTWRITEBYTECODE

LONG := tests/system/test_pool_lambda.py tests/system/test_pool_overflow.py tests/system/test_failover.py \
	tests/host/launchers tests/web/test_schema.py
PYTEST := $(BIN)/pytest --dist loadfile --no-loadscope-reorder

.PHONY: demo test test-long lint format bench docs constraints

demo: $(READY)
	$(BIN)/runyard demo --once

# Most tests wait on real processes, so four workers suit two cores.
test: lint
	$(PYTEST) -n 4 $(addprefix --ignore=,$(LONG))

# Whole pools, failover and clusters. They start dozens of real runners, which would starve the tests beside them.
test-long: $(READY)
	$(PYTEST) -n 3 $(LONG)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(READY)
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

bench: $(READY)
	$(BIN)/python -m benchmarks $(if $(TRACES),--traces $(TRACES)) $(ONLY)

docs: $(READY)
	$(BIN)/python -m tests.reference

constraints:
	uv pip compile --quiet --universal --python-version 3.11 --all-extras --no-header --no-annotate \
		pyproject.toml -o constraints.txt

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@

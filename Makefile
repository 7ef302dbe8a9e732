# Every target installs what it needs into .venv, at the versions in constraints.txt.

PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraint constraints.txt

# A quick choice of tests that between them exercise every dependency, for `make test-lowest`.
LOWEST_TESTS := tests/floors.py tests/test_first_use.py tests/schemas \
	tests/consumers/cli/test_main.py tests/consumers/cli/test_import.py \
	tests/consumers/cli/test_show.py tests/consumers/dashboard/test_guard.py \
	tests/consumers/dashboard/test_app.py tests/consumers/test_metrics.py \
	tests/engine/adapters/http/test_models.py tests/engine/adapters/http/test_sdks.py \
	tests/engine/adapters/http/test_tool_steps.py tests/engine/capture/test_values.py \
	tests/engine/log/kafka/test_registry.py tests/engine/replaying/live/test_live.py \
	tests/engine/replaying/live/test_retries.py tests/engine/replaying/sandbox/test_clock.py \
	tests/engine/store/test_suite.py tests/consumers/cli/test_list.py
LOWEST := .venv/lowest

# Each environment has requirements (.in), their pins (.txt) and arguments for pytest (.args).
VERSIONS := $(basename $(notdir $(wildcard tests/versions/*.args)))

.PHONY: demo test test-lowest test-versions pytest lint fault-test bench constraints

demo: .venv/.core
	$(BIN)/replay-engine demo

test: lint pytest

pytest: .venv/.dev
	$(BIN)/python -m compileall -q engine schemas consumers
	$(BIN)/pytest --numprocesses auto --dist loadfile

# google-genai needs a newer pydantic than we do. urllib3 1.26 does not close its pools at exit.
test-lowest: .venv/.lowest
	$(LOWEST)/bin/pytest --numprocesses auto --dist loadfile \
		-k 'not genai and not gemini' -W 'ignore:unclosed <socket' $(LOWEST_TESTS)

# The adapters that the other environments hold only at their oldest are at their newest in .venv.
test-versions: .venv/.dev $(VERSIONS:%=test-version-%)
	$(BIN)/pytest --numprocesses auto --dist loadfile tests/engine/adapters

test-version-%: .venv/versions/%/.installed
	PATH=$(abspath $(<D))/bin:$$PATH pytest --numprocesses auto -W ignore @tests/versions/$*.args

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

fault-test: .venv/.dev
	REPLAY_ENGINE_TEST_FAULT_RUNS=2000 $(BIN)/pytest tests/faults -s

bench: .venv/.bench
	$(BIN)/python -m benchmarks $(ONLY)

constraints: .venv/.uv
	$(BIN)/uv pip compile --quiet --upgrade --universal --python-version 3.11 --no-header \
		--no-annotate --all-extras --group dev --group bench pyproject.toml -o constraints.txt
	for name in $(VERSIONS); do \
		$(BIN)/uv pip compile --quiet --upgrade --python-version 3.11 --no-header --no-annotate \
			pyproject.toml tests/versions/tools.in tests/versions/$$name.in \
			-o tests/versions/$$name.txt || exit; \
	done

.venv/.uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv
	touch $@

.venv/.core: .venv/.uv pyproject.toml constraints.txt
	$(INSTALL) --editable '.[dashboard]'
	touch $@

.venv/.dev: .venv/.core
	$(INSTALL) --requirement pyproject.toml --all-extras --group dev
	touch $@

# The tests' tools come first. Then our dependencies go down to what pyproject.toml allows.
.venv/.lowest: .venv/.core
	$(BIN)/uv venv --quiet --clear --python 3.11 $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST) --constraint constraints.txt --group dev
	$(BIN)/uv pip install --quiet --python $(LOWEST) --compile-bytecode \
		--upgrade --resolution lowest-direct --editable '.[dashboard]'
	touch $@

.PRECIOUS: .venv/versions/%/.installed
.venv/versions/%/.installed: tests/versions/%.txt .venv/.uv
	$(BIN)/uv venv --quiet --clear --python 3.11 $(@D)
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(@D) --editable . --requirement $<
	touch $@

.venv/.bench: .venv/.dev
	$(INSTALL) --group bench
	touch $@

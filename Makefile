PYTHON ?= python3
BIN = .venv/bin

.PHONY: install demo test test-slow lint benchmark java

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/uv || ($(PYTHON) -m venv .venv && $(BIN)/pip install --quiet -c constraints.txt uv)
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python -c constraints.txt -e '.[dev]'
	touch $@

java:
	@$${JAVA_HOME:+"$$JAVA_HOME/bin/"}java -version >/dev/null 2>&1 || { echo 'Spark needs Java 17 or 21: install it with `sudo apt-get install openjdk-17-jre-headless` or `brew install openjdk@17`' >&2; exit 1; }

demo: java install
	$(BIN)/fum demo

test: java install
	$(BIN)/pytest -m 'not slow' --numprocesses 2 --dist worksteal

test-slow: java install
	$(BIN)/pytest -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: java install
	$(BIN)/python -m benchmarks $(ARGS)

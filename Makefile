PYTHON ?= python3
INSTALLED := .venv/.installed

.PHONY: demo test test-quick lint install

demo: $(INSTALLED)
	.venv/bin/paretorec demo

# Three workers keep two cores busy, since many tests wait for a server or a timeout.
test: $(INSTALLED)
	.venv/bin/pytest --numprocesses 3 --dist loadfile

test-quick: $(INSTALLED)
	.venv/bin/pytest --numprocesses 2 --dist loadfile -m "not slow"

lint: $(INSTALLED)
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports

install: $(INSTALLED)

# uv finds the Python that .python-version names, or downloads it.
$(INSTALLED): pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv --clear .uv
	.uv/bin/pip install --quiet uv
	.uv/bin/uv venv --clear --seed .venv
	.uv/bin/uv pip install --python .venv --compile-bytecode --constraint constraints.txt --editable ".[dev]"
	touch $@

PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: install demo results site test lint

install: .venv/with-transformers

demo: install
	$(BIN)/bench demo

# ENTRIES names some of those in leaderboard/entries.yaml, or is --missing. By default all are made.
results: install
	$(BIN)/python -m leaderboard.remake $(ENTRIES)
	$(BIN)/python -m leaderboard.quoting

site: install
	$(BIN)/bench report results --out site --baseline teacher --credit "voc5 is cut from PASCAL VOC 2007 (Everingham et al.)."

test: .venv/with-dev
	$(BIN)/python -m pytest

# mypy cannot follow setuptools' package-dir, so it checks a tree laid out as the wheel is.
lint: .venv/with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/typed && mkdir -p build/typed
	cp -RL bench leaderboard build/typed/ && cp -R methods reports build/typed/bench/
	cd build/typed && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache -p bench -p leaderboard

# Named after the interpreter, so that an environment of another Python is replaced.
INTERPRETER := $(BIN)/$(notdir $(PYTHON))

$(INTERPRETER):
	@$(PYTHON) -c '' 2>/dev/null || { echo "$(PYTHON) is missing. Install it from python.org, or with: uv python install $$(cat .python-version)" >&2; exit 1; }
	$(PYTHON) -m venv --clear .venv

.venv/with-%: pyproject.toml | $(INTERPRETER)
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@

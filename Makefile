PYTHON_VERSION := $(shell cat .python-version)
BIN := .venv/bin
INSTALLED := .venv/installed-$(PYTHON_VERSION)
# Any Python with pip or venv. It only downloads uv, and only if no uv on the PATH can exclude a dependency.
PYTHON ?= python3
UV := $(shell uv pip install --help 2>/dev/null | grep -q -e --excludes && echo uv || echo .uv/bin/uv)
# A value of uv's --torch-backend, such as cpu or cu130. auto follows the GPU driver, and an empty value takes PyPI's build.
TORCH_BACKEND ?= auto
UV_INSTALL = $(UV) pip install --python .venv --only-binary :all: --constraints constraints.txt
# uv compiles no bytecode, so without a cache every worker process would compile torch again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test quick-test lint reports revisions constraints uv-path clean

install: $(INSTALLED)

# From the root directory, since pyenv refuses to start here unless it has the version in .python-version.
.uv/bin/uv:
	cd / && { $(PYTHON) -m pip install --quiet --only-binary :all: --target "$(CURDIR)/.uv" "uv>=0.14" \
		|| { $(PYTHON) -m venv "$(CURDIR)/.uv" && "$(CURDIR)/.uv/bin/python" -m pip install --quiet "uv>=0.14"; }; }

# The file holds the torch option that worked, which .ci/wheel reuses.
$(INSTALLED): pyproject.toml constraints.txt | $(filter .uv/%,$(UV))
	$(BIN)/python --version 2>/dev/null | grep -qF "Python $(PYTHON_VERSION)." \
		|| $(UV) venv --clear --seed --no-project --python $(PYTHON_VERSION) .venv
	@option="$(TORCH_BACKEND:%=--torch-backend=%)"; \
	if [ "$(TORCH_BACKEND)" = auto ] && ! UV_HTTP_RETRIES=0 UV_HTTP_CONNECT_TIMEOUT=5 UV_HTTP_TIMEOUT=10 \
		$(UV_INSTALL) $$option --dry-run --reinstall --no-deps torch >/dev/null 2>&1; then \
		echo "PyTorch's index is unreachable or has no build for this machine. Installing PyPI's build of torch."; \
		option=; \
	fi; \
	$(UV_INSTALL) $$option --editable ".[dev]" && echo "$$option" > $@

demo: install
	$(BIN)/python -m comparisons.lqg_rates --n 1e4
	$(BIN)/python -m comparisons.dmc --objective recon
	$(BIN)/python -m comparisons report runs/lqg_rates runs/dmc --out runs/both

test: install
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

quick-test: install
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal -m "not integration"

reports: install
	$(BIN)/python -m results.rebuild

revisions: install
	$(BIN)/python -m comparisons.references.checks

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The CUDA packages differ between builds of torch, which pins them itself.
constraints: | $(filter .uv/%,$(UV))
	$(UV) pip compile --quiet --python-version $(PYTHON_VERSION) --extra dev --no-annotate --no-header pyproject.toml > $@.tmp
	{ echo "# The versions that the tests run with. \`make constraints\` raises them to the latest releases."; \
		grep -vE '^(cuda-|nvidia-|triton=)' $@.tmp; } > constraints.txt
	rm $@.tmp

uv-path: | $(filter .uv/%,$(UV))
	@realpath "$$(command -v $(UV))"

clean:
	rm -rf .uv .venv build dist *.egg-info .*_cache

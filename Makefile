PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin

.PHONY: install demo test lint gpu

install: .venv/installed

# Most of torch is never imported, so modules are compiled on first use, and kept.
unexport PYTHONDONTWRITEBYTECODE
.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	"$(BIN)/pip" install --quiet --no-compile --editable ".[train,cluster,s3,dev]"
	touch $@

demo: install
	mkdir -p demo
	cd demo && { test -d data || "$(BIN)/ctprep" demo; }
	cd demo && "$(BIN)/ctprep" crop --k 5 --t 100 --alpha 0.5
	cd demo && "$(BIN)/ctprep" stats
	cd demo && "$(BIN)/python" -m train.e2d --store data.zarr \
		--backbone resnet10t --weights none --size 96 --slices 8 --epochs 18 --lr 5e-4

test: install
	"$(BIN)/pytest" --numprocesses auto --maxprocesses 4 --dist worksteal

gpu: install
	"$(BIN)/python" -m benchmarks.gpu

lint: install
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports" --no-cache

PYTHON ?= python3
BIN := .venv/bin
STUDIES := variance_gap degeneracy error_coverage gradient_variance proposals smartphone
KERNEL_TESTS := robustness input twin resampling random proposals scalar_gaussian wide_models \
	gradient_identities smoothing rao_blackwell own_functions exact exact_conditioning

.PHONY: run test bounds lint figures bench

run: .venv/has-runtime
	$(BIN)/python -m analysis.variance_gap

test: .venv/has-test
	$(BIN)/python -m pytest -q -n 2

# Kernels check no bounds, so their tests run once more with Numba's checks on.
bounds: .venv/has-test
	NUMBA_BOUNDSCHECK=1 $(BIN)/python -m pytest -q -n 2 $(KERNEL_TESTS:%=tests/test_%.py)

# The last study takes about 45 minutes of processor time, and resumes if it is interrupted.
figures: .venv/has-runtime
	for study in $(STUDIES); do $(BIN)/python -m analysis.$$study || exit 1; done
	$(BIN)/python -m analysis.regime_learning --full

lint: .venv/has-test .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/has-test .venv-particles/has-particles
	$(BIN)/python -m benchmarks.peers

# particles needs numpy<2, so it gets an environment of its own.
.venv-particles/has-particles:
	$(PYTHON) -m venv .venv-particles
	.venv-particles/bin/pip install --quiet particles==0.4
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-runtime: setup.cfg | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/has-%: setup.cfg | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@

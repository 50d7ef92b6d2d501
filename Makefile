PYTHON ?= python3
ENVS := .venvs

.PHONY: demo test lint lowest wheel bench

demo: $(ENVS)/demo/ready
	$(ENVS)/demo/bin/noisefit fit examples/engel.csv "foodexp ~ income"
	$(ENVS)/demo/bin/noisefit compare examples/engel.csv "foodexp ~ income"

# The workers already fill the cores, so threads of BLAS would only wait for each other.
test: $(ENVS)/test/ready
	OPENBLAS_NUM_THREADS=1 $(ENVS)/test/bin/python -m pytest -q -n auto --maxprocesses 4 --dist loadfile

lint: $(ENVS)/test/ready
	$(ENVS)/test/bin/ruff check .
	$(ENVS)/test/bin/ruff format --check .
	$(ENVS)/test/bin/mypy
	$(ENVS)/test/bin/lint-imports

lowest:
	bash .ci/try-lowest $(PYTHON)

wheel: $(ENVS)/test/ready
	bash .ci/try-wheel $(ENVS)/test/bin/python

# `make bench ONLY=quantile` runs the workloads whose name holds that word.
bench: $(ENVS)/bench/ready
	$(ENVS)/bench/bin/python -m compileall -q src
	$(ENVS)/bench/bin/python benchmarks/run.py $(ONLY)

$(ENVS)/test/ready: EXTRAS := [test]
$(ENVS)/bench/ready: EXTRAS := [bench]
$(ENVS)/%/ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --editable ".$(EXTRAS)"
	touch $@

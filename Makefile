# Every target sets up what it needs, in .venv. PYTHON must be 3.11 to 3.14.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
PEERS := $(foreach peer,rltools rejax sbx,.venv-$(peer)/.ready)
STUDIES := lqg cliff paper-fast paper-few-seeds robust-confirm \
	other-tasks bfloat16 playground-cartpole playground-cheetah
CHECKS := three_commands update_time closed_forms false_verdicts false_defeats \
	coverage frontier_claims frontier_time forecasts gymnax_tasks kills scale many_variants many_scenarios \
	certificates replayed host reach published ablation failures limited
NEWEST ?= 3.14
LOWEST := .venv-lowest
# The formulas, the solvers, the statistics, the store and the docs; and a few updates of RSAC, end to end.
QUICK := tests/stats tests/policies tests/solving \
	$(foreach name,docs inputs parsing risk,tests/test_$(name).py) \
	$(foreach name,losses rspg environments,tests/learning/test_$(name).py) \
	$(foreach name,acting spaces parameters returns,tests/simulation/test_$(name).py) \
	$(foreach name,tabular cvar finite,tests/exact/test_$(name).py) \
	tests/store/test_by_hand.py \
	tests/gym_tasks/test_steps.py

.PHONY: run test test-slow test-quick test-lowest test-newest lint studies checks bench bench-gpu h100-counts slurm-test lock

run: $(READY)  ## The three commands, into results/
	$(BIN)/rcai train --eta 0.01 --seeds 20
	$(BIN)/rcai robustness --lengths 1.0 1.25 1.5
	$(BIN)/rcai plot

test: $(READY)
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m "not slow"

test-slow: $(READY)  ## The tests that train until they have learned, or that measure a rate
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m slow

test-quick: $(READY)  ## For use while editing
	$(BIN)/pytest --numprocesses 2 $(QUICK)

# ALSO="jax==0.11.2" PYTHON=python3.12 tries the other lower bounds against that JAX.
test-lowest:  ## Needs uv: the three commands and a report, on the lowest versions that pyproject.toml allows
	uv venv --quiet --clear --python $(PYTHON) $(LOWEST)
	uv pip install --quiet --python $(LOWEST) --resolution lowest-direct --editable ".[slurm,tensorboard]" $(ALSO)
	$(LOWEST)/bin/rcai train --eta 0 0.01 --seeds 2 --steps 400 --hidden 8 --tensorboard --dir $(LOWEST)/results
	$(LOWEST)/bin/rcai robustness --lengths 1.0 1.25 1.5 --episodes 20 --dir $(LOWEST)/results
	$(LOWEST)/bin/rcai plot --dir $(LOWEST)/results
	$(LOWEST)/bin/rcai report --dir $(LOWEST)/results

test-newest:  ## Needs uv: the tests, on the newest Python and JAX that resolve
	uv venv --quiet --clear --python $(NEWEST) .venv-newest
	uv pip install --quiet --python .venv-newest --editable ".[dev]"
	.venv-newest/bin/pytest --numprocesses 2 --dist loadfile

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

studies: $(addprefix study-,$(STUDIES))  ## Every study that the docs quote, into runs/ and experiments/summaries/

# A study in which an agent diverges exits with 1, and is complete all the same.
study-%: $(READY)
	$(BIN)/rcai run experiments/studies/$*.toml --dir runs/$* || [ $$? = 1 ]
	$(BIN)/python -m experiments.summarise $*

checks: $(addprefix check-,$(CHECKS))

check-%: $(READY)
	$(BIN)/python -m experiments.$*

bench: $(READY) $(PEERS)  ## Needs g++: rcai beside RLtools, rejax and SBX. Run it on an idle machine
	JAX_PLATFORMS=cpu $(BIN)/python -m experiments.benchmark

bench-gpu:  ## Offline, with the packages of PYTHON: every check on a GPU or TPU. ARGS=--rehearse tries it on a CPU.
	PYTHONPATH=src:$$PYTHONPATH $(PYTHON) -m experiments.accelerator $(ARGS)

h100-counts: .venv-h100/.ready  ## Compile the loop for an H100, with no GPU, and count its kernels and bytes
	.venv-h100/bin/python -m experiments.h100_counts

slurm-test: $(READY)  ## Needs root on Debian: a study on a private one-node Slurm, with a job requeued
	bash experiments/slurm_cluster.sh $(BIN)/python -m experiments.slurm_requeue

lock:  ## Needs uv
	uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 --no-header --no-annotate \
		--quiet --output-file requirements.lock

$(READY): pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --requirement requirements.lock --editable .
	touch $@

.venv-%/.ready: experiments/benchmark/%.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --requirement $<
	touch $@

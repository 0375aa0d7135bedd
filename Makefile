# Every target sets up what it needs, in .venv. PYTHON must be 3.11 or later.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
PEERS := $(foreach peer,rejax sbx sb3,.venv-$(peer)/.ready)
STUDIES := lqg cliff large-eta paper-fast paper-few-seeds robust-search robust-longer robust-confirm other-tasks bfloat16

.PHONY: run test lint studies checks bench bench-gpu slurm-test lock

run: $(READY)  ## The three commands, into results/
	$(BIN)/rcai train --eta 0.01 --seeds 20
	$(BIN)/rcai robustness --lengths 1.0 1.25 1.5
	$(BIN)/rcai plot

test: $(READY)
	$(BIN)/pytest --numprocesses 2 --dist loadfile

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

checks: $(addprefix check-,three_commands closed_forms actor_loss false_verdicts gymnax_tasks kills scale)

check-%: $(READY)
	$(BIN)/python -m experiments.$*

bench: $(READY) $(PEERS)  ## rcai beside rejax, SBX and Stable-Baselines3; run it on an idle machine
	JAX_PLATFORMS=cpu $(BIN)/python -m experiments.benchmark cpu

bench-gpu: $(READY) $(PEERS)  ## The same on an NVIDIA GPU
	for venv in .venv .venv-rejax .venv-sbx; do \
		$$venv/bin/pip install --quiet "jax[cuda12]==$$($$venv/bin/python -c 'import jax; print(jax.__version__)')" || exit; \
	done
	$(BIN)/python -m experiments.benchmark gpu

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

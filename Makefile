# Thin: every target makes .venv if need be, then calls kiln or pytest. `make help` lists them.

PYTHON ?= python3
VENDOR ?= cpu
BIN := .venv/bin
# With a limit for each test, so that one that hangs fails by name and the others go on.
PYTEST := $(BIN)/pytest -n 2 --dist loadgroup --no-loadscope-reorder --timeout 1200

# Users' text reaches recipes through the environment, unexpanded, so that spaces and quotes stay text.
export MAKE_VENDOR = $(value VENDOR)
export MAKE_STACK = $(value STACK)
export MAKE_CHIP = $(value CHIP)
export MAKE_IMAGE = $(value IMAGE)
unexport VENDOR STACK CHIP IMAGE
# The dev extra is installed with no bytecode, since most of it is never imported. Python writes what is.
unexport PYTHONDONTWRITEBYTECODE

# STACK is a file, a vendor, vendor/name, or a name under VENDOR.
choose_stack = case "$$MAKE_STACK" in \
	"") stack="$$MAKE_VENDOR" ;; \
	*/* | *.toml) stack="$$MAKE_STACK" ;; \
	*) stack="$$MAKE_STACK"; [ -f "$$stack" ] || [ -d "images/$$stack" ] || stack="$$MAKE_VENDOR/$$stack" ;; \
	esac
stack_and_chip = "$$stack" $${MAKE_CHIP:+--chip "$$MAKE_CHIP"}

.PHONY: help setup image report selftest pull rehearse docs lint test test-quick test-extended test-heavy test-torch
.PHONY: bench-build bench-start bench-gate bench-answers bench-dev bench-lock bench-model bench-upgrade bench-ops

help:
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 15

setup: .venv/.installed ## install kiln as .venv/bin/kiln

image: setup ## build, self-test and tag: [VENDOR=cpu] [STACK=name-or-file] [CHIP=...] [ARGS=...]
	@$(choose_stack); exec $(BIN)/kiln build $(stack_and_chip) $(ARGS)

report: setup ## the same, and write kiln-report.json to send back, even if the build fails
	@$(choose_stack); built=$$(mktemp); trap 'rm "$$built"' EXIT; \
	$(BIN)/kiln build $(stack_and_chip) --json $(ARGS) >"$$built"; status=$$?; \
	$(BIN)/kiln doctor "$$stack" --attach "$$built" --report kiln-report.json && exit $$status

selftest: setup ## self-test an image: IMAGE=...
	@exec $(BIN)/kiln test "$${MAKE_IMAGE:?name the image, as in make selftest IMAGE=kiln/cpu:torch-generic}" $(ARGS)

pull: setup ## pull the prebuilt image that fits this host: [VENDOR=...] [STACK=...] [CHIP=...]
ifeq ($(origin VENDOR)$(value STACK),file)
	@exec $(BIN)/kiln pull $${MAKE_CHIP:+--chip "$$MAKE_CHIP"} $(ARGS)
else
	@$(choose_stack); exec $(BIN)/kiln pull $(stack_and_chip) $(ARGS)
endif

rehearse: .venv/.developer ## the tests on stand-ins for vendors' bases and wheels; one vendor's build: [VENDOR=musa|ascend]
ifeq ($(origin VENDOR),file)
	$(PYTEST) -m 'rehearsal and not heavy' $(ARGS)
else
	@case "$$MAKE_VENDOR" in musa | ascend) ;; *) echo "make rehearse VENDOR=musa, or VENDOR=ascend" >&2; exit 2 ;; esac
	$(BIN)/pytest -rP tests/rehearsal -k "$$MAKE_VENDOR" $(ARGS)
endif

docs: .venv/.developer ## the manual as a searchable site, in build/site
	$(BIN)/mkdocs build

lint: .venv/.developer ## ruff on all code; mypy and the import rules on the source
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

test: lint ## lint, then the main tests, with real builds
	$(PYTEST) -m 'not (extended or rehearsal or heavy)' $(ARGS)

test-quick: .venv/.developer ## the tests that need no engine and little time
	$(PYTEST) -m 'not (slow or engine or extended or rehearsal or heavy)' $(ARGS)

test-extended: .venv/.developer ## the longer tests: more builds, registries, other engines and hosts, and whole journeys
	$(PYTEST) -m 'extended and not (rehearsal or heavy)' $(ARGS)

test-heavy: .venv/.developer ## the tests that download gigabytes
	$(BIN)/pytest -m heavy $(ARGS)

test-torch: .venv/.developer ## kiln_compat's tests on each supported torch: [TORCH=2.11]
	$(BIN)/python tests/compat/matrix.py $(TORCH)

bench-build: setup ## kiln against a hand-written Dockerfile, on one engine
	$(BIN)/python benchmarks/build.py $(ARGS)

bench-start: .venv/.developer ## from an empty engine to a service's first answer, against a hand-written image
	PYTHONPATH=tests $(BIN)/python benchmarks/start.py $(ARGS)

bench-gate: setup ## the self-test against the truth, on real packages and servers: misses and false alarms
	$(BIN)/python benchmarks/gate.py $(ARGS)

bench-answers: .venv/.developer ## reference answers against the truth, on real models, and what they cost
	$(BIN)/python benchmarks/answers.py $(ARGS)
	$(BIN)/python benchmarks/answers_cost.py

bench-dev: setup ## from a save to the new answer under kiln dev, against kiln build
	$(BIN)/python benchmarks/dev.py $(ARGS)

bench-lock: setup ## the CPU time of locking 300 real requirements
	$(BIN)/python benchmarks/lock.py

bench-model: .venv/.developer ## the time, memory and disk to lock, build and push a model of 12 GB
	PYTHONPATH=tests $(BIN)/python benchmarks/model.py $(ARGS)

bench-upgrade: .venv/.developer ## the trials that kiln upgrade takes, and the culprits that it finds in real releases
	PYTHONPATH=tests $(BIN)/python benchmarks/upgrade.py $(ARGS)

bench-ops: .venv/.developer ## the compiled ops and attention against torch's own
	$(BIN)/python benchmarks/ops_start_up.py
	$(BIN)/python benchmarks/sampling.py
	$(BIN)/python benchmarks/ops.py
	$(BIN)/python benchmarks/attention.py

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 10) and "kiln needs Python 3.10 or newer: make PYTHON=...")'
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -qq --editable .
	@touch $@

.venv/.developer: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -qq uv
	$(BIN)/python .ci/install.py || $(BIN)/pip install -qq --no-compile --editable '.[dev]'
	@touch $@ .venv/.installed

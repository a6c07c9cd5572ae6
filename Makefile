# Each target first sets up its own virtual environment. Override PYTHON, PADDLE and VENV to test
# another combination: make test PYTHON=python3.10 PADDLE=paddlepaddle==3.0.0 VENV=.venv-3.10
PYTHON ?= python3
PADDLE ?= paddlepaddle
VENV ?= .venv
# Further packages. The tests of torch's streams and generators are skipped without torch.
WITH ?=
# Which benchmarks to run, such as PART=images,arrow. docs/performance.md lists the parts.
PART ?= all
BENCH_VENV = .venv-bench
ECOSYSTEM_VENV = .venv-ecosystem

CORE = $(wildcard csrc/*/*.*) setup.py pyproject.toml
# Each program in tests/native stresses parts of the core that do not use Python.
NATIVE_stress = $(wildcard csrc/os/*.cc csrc/arena/*.cc csrc/ipc/*.cc)
NATIVE_cache = $(wildcard csrc/cache/*.cc)
NATIVE_image = $(wildcard csrc/image/*.cc)
NATIVE = $(basename $(notdir $(wildcard tests/native/*.cc)))
SANITIZERS = thread address,undefined

# $(call install,directory,extra): builds the core, with warnings as errors
define install
test -d $(1) || $(PYTHON) -m venv $(1)
FEEDLINE_STRICT=1 $(1)/bin/python -m pip install --quiet '$(PADDLE)' $(WITH) --editable '.[$(2)]'
endef

.PHONY: demo test lint golden soak sanitize jobs packaging lowest ecosystem bench

$(VENV)/.demo $(VENV)/.test: $(VENV)/.%: $(CORE)
	$(call install,$(VENV),$*)
	touch $@

$(BENCH_VENV)/.ready: $(CORE) $(wildcard benchmarks/*.txt)
	$(call install,$(BENCH_VENV),bench)
	$(BENCH_VENV)/bin/python -m pip install --quiet --no-warn-conflicts -r benchmarks/requirements.txt
	$(BENCH_VENV)/bin/python -m pip install --quiet --no-deps -r benchmarks/suites.txt
	touch $@

$(ECOSYSTEM_VENV)/.ready: $(CORE) $(wildcard tests/ecosystem/*.txt)
	$(call install,$(ECOSYSTEM_VENV),test)
	$(ECOSYSTEM_VENV)/bin/python -m pip install --quiet --no-warn-conflicts -r tests/ecosystem/requirements.txt
	$(ECOSYSTEM_VENV)/bin/python -m pip install --quiet --no-deps -r tests/ecosystem/suites.txt
	touch $@

demo: $(VENV)/.demo
	$(VENV)/bin/python -W 'ignore:No ccache' examples/train_digits.py
	$(VENV)/bin/python -W 'ignore:No ccache' examples/image_folder.py

lint: $(VENV)/.test
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports --no-cache

# Tests start many interpreters, which must not each compile the source anew.
test: lint
	$(VENV)/bin/python -m compileall -q python paddle_ext tests/support
	$(VENV)/bin/pytest -q -n 4

golden: $(VENV)/.test
	$(VENV)/bin/pytest -q tests/engine/base/reports --update-golden

jobs: $(VENV)/.test
	$(VENV)/bin/pytest -q -n 2 tests/face/cli/long_jobs.py

soak: $(VENV)/.test
	$(VENV)/bin/python tests/soak.py --epochs 2000 --workers 2
	$(VENV)/bin/python tests/soak.py --epochs 2000 --workers 16 --seed 1

# Older sanitizer runtimes cannot cope with newer kernels' address randomisation, hence setarch.
sanitize: $(NATIVE:%=sanitize-%)

sanitize-%:
	mkdir -p build
	set -e; for sanitizer in $(SANITIZERS); do \
	  $(CXX) -std=c++17 -O1 -g -Wall -Wextra -Werror -pthread -Icsrc -fsanitize=$$sanitizer \
	    -fno-sanitize-recover=all $(NATIVE_$*) tests/native/$*.cc -o build/$*; \
	  TSAN_OPTIONS=halt_on_error=1 setarch --addr-no-randomize build/$*; \
	done

packaging:
	PYTHON='$(PYTHON)' PADDLE='$(PADDLE)' bash tests/packaging.sh

lowest:
	PYTHON='$(PYTHON)' bash tests/lowest.sh

ecosystem: $(ECOSYSTEM_VENV)/.ready
	$(ECOSYSTEM_VENV)/bin/pytest -q -n 2 tests/ecosystem/test_suites.py

bench: $(BENCH_VENV)/.ready
	mkdir -p build
	$(BENCH_VENV)/bin/pytest -q benchmarks --part '$(PART)' --timeout 300 --benchmark-quiet --benchmark-json build/bench.json
	$(BENCH_VENV)/bin/python benchmarks/report.py build/bench.json

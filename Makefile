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
WHEEL_VENV = .venv-wheel-$(notdir $(PYTHON))
# The wheel is compiled by conda-forge's GCC, against the oldest C library that it is to run on.
CONDA ?= micromamba
GLIBC = 2.17
TOOLCHAIN = $(CURDIR)/.venv-toolchain
MACHINE := $(shell uname -m)
CONDA_PLATFORM = linux-$(MACHINE:x86_64=64)
WHEEL_CXX = $(TOOLCHAIN)/bin/$(MACHINE)-conda-linux-gnu-g++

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

.PHONY: demo test test-long lint golden soak sanitize older-imaging jobs cluster wheel packaging lowest ecosystem bench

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
	$(VENV)/bin/pytest -q -n 4 -m 'not long'

test-long: $(VENV)/.test
	$(VENV)/bin/pytest -q -n 4 -m long

golden: $(VENV)/.test
	$(VENV)/bin/pytest -q tests/engine/base/reports --update-golden

jobs: $(VENV)/.test
	$(VENV)/bin/pytest -q -n 2 tests/face/cli/long_jobs.py tests/engine/shared/long_ranks.py

older-imaging: $(VENV)/.test
	bash tests/older_imaging.sh $(VENV)/bin/python

cluster: $(VENV)/.test
	tests/support/isolated $(VENV)/bin/pytest -q --timeout 900 tests/cluster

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

$(WHEEL_CXX):
	$(CONDA) create --quiet --yes --prefix '$(TOOLCHAIN)' --channel conda-forge \
	  gxx_impl_$(CONDA_PLATFORM)=14 sysroot_$(CONDA_PLATFORM)=$(GLIBC)

$(WHEEL_VENV)/.ready:
	$(PYTHON) -m venv $(WHEEL_VENV)
	$(WHEEL_VENV)/bin/python -m pip install --quiet auditwheel build patchelf wheel
	touch $@

# The C++ library is linked in, since old systems' is too old. Only each module's entry point is
# exported, so that this copy and the one that Paddle loads never stand in for each other. The
# compiler writes its own directory into each module's search path, which patchelf takes out again.
wheel: $(WHEEL_CXX) $(WHEEL_VENV)/.ready
	rm -rf build/wheel && mkdir -p build/wheel
	echo '{ global: PyInit_*; local: *; };' >build/wheel/exports
	CC='$(WHEEL_CXX)' CXX='$(WHEEL_CXX)' LDSHARED='$(WHEEL_CXX) -shared' LDCXXSHARED='$(WHEEL_CXX) -shared' \
	  LDFLAGS='-static-libstdc++ -Wl,--version-script=$(CURDIR)/build/wheel/exports' \
	  $(WHEEL_VENV)/bin/python -m build --outdir build/wheel
	$(WHEEL_VENV)/bin/wheel unpack --dest build/wheel/files build/wheel/*.whl
	$(WHEEL_VENV)/bin/patchelf --remove-rpath build/wheel/files/*/feedline/*.so
	$(WHEEL_VENV)/bin/wheel pack --dest-dir build/wheel build/wheel/files/*
	PATH='$(CURDIR)/$(WHEEL_VENV)/bin':$$PATH auditwheel repair --strip --only-plat \
	  --plat manylinux_$(subst .,_,$(GLIBC))_$(MACHINE) --wheel-dir dist build/wheel/*.whl

packaging: wheel
	PYTHON='$(PYTHON)' PADDLE='$(PADDLE)' CONDA='$(CONDA)' bash tests/packaging.sh

lowest:
	PYTHON='$(PYTHON)' bash tests/lowest.sh

ecosystem: $(ECOSYSTEM_VENV)/.ready
	$(ECOSYSTEM_VENV)/bin/pytest -q -n 2 $(wildcard tests/ecosystem/test_*.py)

bench: $(BENCH_VENV)/.ready
	mkdir -p build
	$(BENCH_VENV)/bin/pytest -q benchmarks --part '$(PART)' --timeout 300 --benchmark-quiet --benchmark-json build/bench.json
	$(BENCH_VENV)/bin/python benchmarks/report.py build/bench.json

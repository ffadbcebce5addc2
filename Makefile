# Each target does its own set-up, on Debian 12 or Ubuntu 24.04 and later: system packages (through sudo, and only if
# some are missing), a virtual environment in .venv, and NVRTC if there is no CUDA toolkit.
#
#   make            build/warploom, and the Python package under build/python
#   make run        compiles an example, runs it and checks it
#   make test       every test that needs no GPU; ARGS goes to pytest
#   make test-gpu   the tests that need one
#   make lint       formatting, clang-tidy, ruff, mypy and the layout of the tree
#   make sanitize   fuzzes each reader for FUZZ_SECONDS under ASan and UBSan
#   make bundle     build/bundle: the command and the package, stripped, to copy to another machine
#   make wheel      a manylinux wheel, in build/dist

BUILD ?= build
JOBS ?= $(shell nproc)
FUZZ_SECONDS ?= 5
VENV := .venv
PYTHON := $(VENV)/bin/python

BUILD_PACKAGES := g++ cmake ninja-build ccache binutils python3-dev python3-venv libisl-dev libfmt-dev \
  nlohmann-json3-dev libcli11-dev libdlpack-dev libxxhash-dev libutfcpp-dev libboost-context-dev libminizip-dev \
  zlib1g-dev libgtest-dev libgmock-dev
# The newest clang that this system offers, if 22 is not among them.
CLANG = $(firstword $(foreach v,22 21 20 19,$(shell apt-cache show clang-$(v) >/dev/null 2>&1 && echo $(v))))
# Ubuntu has Chromium only as a snap; the test that needs it then reports a skip.
BROWSER_PACKAGE = $(shell apt-cache show chromium 2>/dev/null | grep -q ^Package && echo chromium)
TEST_PACKAGES = clang-$(CLANG) lld-$(CLANG) libamdhip64-dev $(BROWSER_PACKAGE)
CHECKER_PACKAGES = clang-$(CLANG) clang-format-$(CLANG) clang-tidy-$(CLANG) libclang-rt-$(CLANG)-dev

RUN_WHEELS := numpy ml_dtypes
TEST_WHEELS := pytest pytest-xdist jax scipy safetensors torch==2.11.0 torchvision==0.26.0 transformers expecttest
LINT_WHEELS := ruff mypy

SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
APT := $(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get -qq
installed = [ "$$(dpkg-query -W -f '$${db:Status-Status}\n' $(1) 2>/dev/null | grep -cx installed)" -ge $(words $(1)) ]
packages = @$(call installed,$(1)) || { $(APT) update && $(APT) install -y --no-install-recommends $(1); }
# Python compiles the few modules that are imported in a fraction of the time that pip takes for all of them.
unexport PYTHONDONTWRITEBYTECODE
wheels = @$(PYTHON) -m pip install --quiet --disable-pip-version-check --no-compile $(1)
pytest = PYTHONPATH=$(abspath $(BUILD))/python WARPLOOM_BUILD=$(abspath $(BUILD)) $(PYTHON) -m pytest

.PHONY: all run test test-gpu lint sanitize bundle wheel clean configure everything environment test-environment \
  test-packages checker-packages package-lists

all: configure
	cmake --build $(BUILD) -j $(JOBS) --target warploom warploom_python warploom_library

run: all
	$(BUILD)/warploom explain examples/linear_gelu.loom --target sm_90 --size M=4096,N=4096,K=4096
	$(BUILD)/warploom run examples/linear_gelu.loom --size M=512,N=512,K=512 --check

# The wheels take minutes to fetch, and the build does not need them.
test:
	$(MAKE) --no-print-directory -j 2 test-environment everything
	WARPLOOM_CACHE=$(abspath $(BUILD))/test-cache ctest --test-dir $(BUILD) -j $(JOBS) --output-on-failure
	$(pytest) -q -n $(JOBS) --dist worksteal tests/python $(ARGS)

test-gpu: test-environment all
	$(pytest) -q -n 12 --dist worksteal tests/gpu $(ARGS)

# clang-tidy reads a tree of its own, whose precompiled headers are clang's.
lint: checker-packages test-environment
	$(call wheels,$(LINT_WHEELS))
	git ls-files -z '*.h' '*.cpp' '*.cuh' | xargs -0 clang-format-$(CLANG) --dry-run --Werror
	$(PYTHON) tools/check_layout.py
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m ruff check .
	$(PYTHON) -m mypy
	cmake -S . -B $(BUILD)/lint -G Ninja --log-level=WARNING -DWARPLOOM_UNITY=ON \
	  -DCMAKE_CXX_COMPILER=clang++-$(CLANG) -DPython_EXECUTABLE=$(abspath $(PYTHON))
	ninja -C $(BUILD)/lint -t targets all | sed -n 's/\(.*\.pch\): .*/\1/p' | xargs ninja -C $(BUILD)/lint -j $(JOBS)
	run-clang-tidy-$(CLANG) -p $(BUILD)/lint -j $(JOBS) -quiet -hide-progress '/Unity/|^$(CURDIR)/(src|tests)/'

sanitize: checker-packages all
	cmake -S tests/fuzz -B $(BUILD)/fuzz -G Ninja --log-level=WARNING -DCMAKE_CXX_COMPILER=clang++-$(CLANG)
	cmake --build $(BUILD)/fuzz -j $(JOBS)
	$(PYTHON) tests/fuzz/run.py $(BUILD)/fuzz --seconds $(FUZZ_SECONDS)

bundle: configure
	cmake --build $(BUILD) -j $(JOBS) --target bundle

# The build has bundled every library already, so auditwheel only checks and tags. It cannot see that isl finds GMP.
wheel: environment
	$(call wheels,'auditwheel>=6.8')
	rm -rf $(BUILD)/wheel
	$(PYTHON) -m pip wheel --disable-pip-version-check --no-deps --wheel-dir $(BUILD)/wheel .
	$(PYTHON) -m auditwheel repair --patcher none --exclude 'libgmp.so*' --wheel-dir $(BUILD)/dist $(BUILD)/wheel/*.whl

clean:
	rm -rf $(BUILD) $(VENV)

configure: environment
	@[ -f $(BUILD)/build.ninja ] || cmake -S . -B $(BUILD) -G Ninja -DCMAKE_BUILD_TYPE=Release \
	  -DCMAKE_CXX_COMPILER_LAUNCHER=ccache -DPython_EXECUTABLE=$(abspath $(PYTHON))

# Configuring again finds the headers that came with the tests' packages.
everything: test-packages configure
	cmake --log-level=WARNING $(BUILD)
	cmake --build $(BUILD) -j $(JOBS)

# warploom looks for NVRTC under `nvidia` beside itself, and takes the newest that the driver can load.
environment:
	$(call packages,$(BUILD_PACKAGES))
	@[ -x $(PYTHON) ] || python3 -m venv --system-site-packages $(VENV)
	$(call wheels,$(RUN_WHEELS))
	@mkdir -p $(BUILD)
	@[ -e $(BUILD)/nvidia ] || [ -e /usr/local/cuda/lib64/libnvrtc.so ] || /sbin/ldconfig -p | grep -q libnvrtc.so || { \
	  $(PYTHON) -m pip install --quiet --disable-pip-version-check --target $(BUILD)/nvrtc \
	    $$(nvidia-smi 2>/dev/null | grep -q 'CUDA Version: 12' && echo nvidia-cuda-nvrtc-cu12 || echo nvidia-cuda-nvrtc) \
	  && ln -s nvrtc/nvidia $(BUILD)/nvidia; }

test-environment: test-packages
	$(call wheels,$(TEST_WHEELS))

test-packages: package-lists
	$(call packages,$(TEST_PACKAGES))

checker-packages: package-lists
	$(call packages,$(CHECKER_PACKAGES))

package-lists: environment
	@apt-cache show clang-19 >/dev/null 2>&1 || apt-cache show clang-22 >/dev/null 2>&1 || $(APT) update

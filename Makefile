PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
DEMO_INSTALLED := .venv/demo-installed
INSTALL_INPUTS := pyproject.toml $(wildcard kernels/native/*.[ch])
CPP_BUNDLE := build/resnet18.tta
CPP_BUILD := build/cpp
CPP_CLIP := build/pixelated.mkv
DEVICE_BUNDLES := $(CURDIR)/build/device
TEST_DEVICE = .ci/installs/device_tests.sh "$(CURDIR)"/build/wheel/*.whl "$(DEVICE_BUNDLES)"
# The newest that ONNX Runtime has wheels for.
NEWEST_PYTHON ?= 3.14
JOBS ?= 2
# The user's own, for `make demo` and `make cpp`. They reach a command through the environment,
# unexpanded, so that a URL's password is neither printed nor taken for make's or the shell's code.
override BUNDLE := $(value BUNDLE)
override SOURCE := $(value SOURCE)
export BUNDLE SOURCE
# What `make results` reads, and where it keeps bundles and finished streams.
DATA ?= ../shared/data
CACHE ?= build/results
MAKEFLAGS += --no-print-directory

.PHONY: demo test lint wheel gpu-check benchmark results fill-results
.PHONY: check-wheel check-install check-lowest test-device check-pi check-jetson check-cuda
.PHONY: cpp cpp-configure test-cpp sanitize-cpp benchmark-cpp

# ARGS may give more options, such as --shift low_light.
demo: $(DEMO_INSTALLED)
	$(BIN)/edge-tta demo $(ARGS) $(if $(BUNDLE),--bundle "$$BUNDLE") $(if $(SOURCE),-- "$$SOURCE")

test: $(INSTALLED)
	tests/system_packages.sh
	$(BIN)/python -m pytest -n 2 --dist worksteal

# mypy can't follow the mapping of kernels/ and export/ into edge_tta, so it reads the wheel.
lint: wheel
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/python -m zipfile -e build/wheel/*.whl build/wheel/unpacked
	cd build/wheel/unpacked && $(CURDIR)/$(BIN)/mypy --config-file $(CURDIR)/pyproject.toml \
		--cache-dir $(CURDIR)/.mypy_cache edge_tta

wheel: $(INSTALLED)
	rm -rf build/wheel
	$(BIN)/python -m build --outdir build/wheel . > /dev/null

# An editable install hides packages that the wheel leaves out, and the extras hide stray imports.
check-wheel: wheel
	PYTHON=$(PYTHON) .ci/installs/plain.sh "$(CURDIR)"/build/wheel/*.whl

check-install: check-wheel
	PYTHON=$(PYTHON) .ci/installs/plain.sh "git+file://$(CURDIR)"

# ARGS may name the dependencies to try.
check-lowest: wheel
	PYTHON=$(PYTHON) .ci/installs/lowest.sh "$(CURDIR)"/build/wheel/*.whl $(ARGS)

# Bundles come from the workstation's environment, as they do for a real device.
test-device: wheel
	PYTHONPATH=tests $(BIN)/python .ci/installs/export_bundles.py "$(DEVICE_BUNDLES)"
	$(TEST_DEVICE) 3.10 'numpy==1.26.*' 'onnxruntime==1.23.*' 'opencv-python-headless==4.8.*'
	$(TEST_DEVICE) $(NEWEST_PYTHON)

check-pi:
	.ci/installs/raspberry_pi.sh

check-jetson:
	.ci/installs/jetson.sh

# Needs no GPU: ONNX Runtime's CUDA provider runs over a stand-in driver.
check-cuda: $(INSTALLED)
	$(BIN)/python tests/cuda/check.py $(ARGS)

gpu-check: $(INSTALLED)
	PYTHON=$(BIN)/python tests/gpu_check.sh

# TABLES may name some of them, and FORCE=1 measures those that have a file again.
results: $(INSTALLED)
	$(BIN)/python benchmarks/results.py $(TABLES) --data "$(DATA)" --cache "$(CACHE)" \
		$(if $(filter 1,$(FORCE)),--force)

# Measures nothing: it only fills the docs from benchmarks/results/.
fill-results:
	$(PYTHON) benchmarks/results.py --fill

benchmark: $(INSTALLED)
	$(BIN)/python benchmarks/speed.py

cpp: cpp-configure \
		$(filter $(CPP_BUNDLE)/% $(CPP_CLIP), \
		$(or $(BUNDLE),$(CPP_BUNDLE))/manifest.json $(or $(SOURCE),$(CPP_CLIP)))
	cmake --build $(CPP_BUILD) -j $(JOBS) --target camera_host
	$(CPP_BUILD)/camera_host "$${BUNDLE:-$(CPP_BUNDLE)}" "$${SOURCE:-$(CPP_CLIP)}"

cpp-configure: $(INSTALLED)
	cpp/need_opencv.sh
	cmake -S cpp -B $(CPP_BUILD) -DPython_EXECUTABLE="$(CURDIR)/$(BIN)/python" \
		-DEDGE_TTA_REQUIRE_OPENCV=ON $(CMAKE_OPTIONS)

test-cpp: cpp-configure
	cmake --build $(CPP_BUILD) -j $(JOBS)
	ctest --test-dir $(CPP_BUILD) -j $(JOBS) --output-on-failure --no-tests=error $(CTEST_OPTIONS)

# The project that tests the installed library is a user's, so it has no sanitizer to link.
sanitize-cpp:
	LSAN_OPTIONS=suppressions="$(CURDIR)/cpp/tests/leaks.supp" $(MAKE) test-cpp \
		CPP_BUILD=build/cpp-sanitize CTEST_OPTIONS="-E installed_library" \
		CMAKE_OPTIONS="-DCMAKE_BUILD_TYPE=Debug \
		-DCMAKE_CXX_FLAGS='-fsanitize=address,undefined -fno-sanitize-recover=all'"

benchmark-cpp: cpp-configure $(CPP_BUNDLE)/manifest.json $(CPP_CLIP)
	cmake --build $(CPP_BUILD) -j $(JOBS) --target benchmark_host
	$(BIN)/python benchmarks/cpp_host.py $(CPP_BUILD)/benchmark_host $(CPP_BUNDLE) $(CPP_CLIP) $(ARGS)

$(CPP_CLIP): cpp/examples/make_clip.py | $(INSTALLED)
	mkdir -p $(@D)
	$(BIN)/python $< $@

$(CPP_BUNDLE)/manifest.json: $(INSTALLED)
	$(BIN)/edge-tta export hf:microsoft/resnet-18 -o $(CPP_BUNDLE)

$(DEMO_INSTALLED): $(INSTALL_INPUTS)
	@echo "Installing what the demo needs into .venv. It takes about a minute, the first time."
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --no-compile --editable '.[demo]'
	touch $@

$(INSTALLED): $(INSTALL_INPUTS)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable '.[dev]'
	touch $@ $(DEMO_INSTALLED)

PYTHON ?= python3
TARGET ?= cuda
BIN := .venv/bin
FOLDERS := dialect frontend passes protos runtime service
SCRIPTS := benchmarks examples tools
NATIVE := runtime/_native.abi3.so
NATIVE_SOURCES := $(wildcard runtime/*/*.c runtime/*/*.h)
TYPES := build/types
CONDA ?= $(firstword $(foreach each,micromamba mamba conda,$(shell command -v $(each))) micromamba)

# The tests start many interpreters, and each would compile its modules again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: test fuzz demo bench gpu-bundle lint protos programs install clean

# With CI set, a program that is missing fails the run. `ARGS=--all` runs every case of each test.
# The two workers fill the cores, so idle threads of OpenBLAS and PyTorch would only spin.
test: install
	@$(MAKE) --no-print-directory programs || \
		{ test -z "$$CI" && echo "The tests of those programs will be skipped."; }
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadgroup $(ARGS)

# `make fuzz ARGS="--minutes 60"` runs random programs against NumPy for as long as asked.
fuzz: install
	PYTHONPATH=tests $(BIN)/python -m fuzz.campaign $(ARGS)

# The demo needs no extra, but an environment that has them will do.
demo: $(if $(wildcard .venv/installed),install,.venv/demo-installed)
	$(BIN)/python examples/mandelbrot.py

# `make bench ARGS="programs --only softmax"` runs a part. `ARGS=--help` lists them.
bench: install .venv/peers-installed
	@$(BIN)/python benchmarks/run.py $(ARGS)

.venv/peers-installed: pyproject.toml | .venv/installed
	$(BIN)/python -c "import jax, matplotlib, numba, onnx_ir, openvino" 2>/dev/null || \
		$(BIN)/python -m pip install --quiet --editable '.[bench]'
	touch $@

gpu-bundle: install
	$(BIN)/python tools/gpu_bundle.py --target $(TARGET)

# mypy and import-linter read folders, not setup.py's mapping, so they get a tree of links.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf $(TYPES) && mkdir -p $(TYPES)
	cp -Rs "$(CURDIR)/anyshape" $(TYPES)/
	cp -Rs $(foreach folder,$(FOLDERS),"$(CURDIR)/$(folder)") $(TYPES)/anyshape/
	cp -s $(foreach folder,$(SCRIPTS),"$(CURDIR)/$(folder)"/*.py) $(TYPES)/
	cd $(TYPES) && ../../$(BIN)/mypy --config-file ../../pyproject.toml \
		--cache-dir ../../.mypy_cache --strict anyshape *.py
	touch $(TYPES)/anyshape/runtime/_native.py  # or importing it counts as importing `anyshape`
	cd $(TYPES) && ../../$(BIN)/lint-imports --config ../../pyproject.toml --no-cache

# Run after editing the .proto file. The generated code is committed.
protos: install
	mkdir -p build/protos
	$(BIN)/python -m grpc_tools.protoc -Iprotos --python_out=build/protos --pyi_out=build/protos \
		anyshape/v1/compile_service.proto
	cp build/protos/anyshape/v1/* protos/

# What the tests of the service, of export-c and of serving run: an S3 server, gRPC tools, an
# emulator and a Triton server.
programs: .venv/programs/installed .venv/triton/installed

.venv/programs/installed: | .venv/installed
	rm -rf $(@D)
	$(CONDA) create --quiet --yes --prefix "$(CURDIR)/$(@D)" --override-channels -c conda-forge \
		buf grpcurl jq qemu-execve-aarch64 seaweedfs
	touch $@

# Apart and without their dependencies, since they pin old releases of NumPy and ml_dtypes.
.venv/triton/installed: | .venv/installed
	rm -rf $(@D)
	$(BIN)/python -m pip install --quiet --no-deps --no-compile --target $(@D) \
		nvidia-pytriton==0.7.0 tritonclient python-rapidjson
	touch $@

install: $(NATIVE)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/demo-installed: pyproject.toml setup.py $(NATIVE_SOURCES) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

# Most modules of the extras are never imported, so compiling them all would be wasted.
.venv/installed: pyproject.toml setup.py | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[dev]'
	touch $@ $(NATIVE)

$(NATIVE): $(NATIVE_SOURCES) | .venv/installed
	$(BIN)/python setup.py --quiet build_ext --inplace --force
	touch $@

clean:
	rm -rf build dist *.egg-info .venv/installed .venv/*-installed $(NATIVE)

# A front to CMake, which does the building. docs/building.md lists the targets and the settings.

-include Makefile.config

BUILD_DIR ?= build
JOBS ?= $(shell nproc)
PYTHON ?= python3
BUILD_PYTHON ?= 1
export INSTALL_PACKAGES ?= 1

# CUDA's installers do not put nvcc on the PATH.
NVCC := $(if $(CUDA_DIR),$(CUDA_DIR)/bin/nvcc,$(firstword \
  $(CUDACXX) $(shell command -v nvcc) $(wildcard /usr/local/cuda/bin/nvcc)))

is_set = $(filter-out 0,$(strip $(1)))
on_off = $(if $(call is_set,$(1)),ON,OFF)
on_off_auto = $(if $(strip $(1)),$(call on_off,$(1)))
empty :=
as_list = $(subst $(empty) $(empty),;,$(strip $(1)))
WITH_CUDA := $(if $(call is_set,$(CPU_ONLY)),,$(NVCC))
VENV := $(if $(call is_set,$(BUILD_PYTHON)),venv)

CMAKE_SETTINGS := \
  -DCMAKE_BUILD_TYPE=$(if $(call is_set,$(DEBUG)),Debug,Release) \
  -DCPU_ONLY=$(if $(WITH_CUDA),OFF "-DCMAKE_CUDA_COMPILER=$(NVCC)",ON) \
  $(if $(WITH_CUDA),"-DCUDA_ARCH_BIN=$(CUDA_ARCH_BIN)") \
  $(if $(CUDNN_ROOT),"-DCUDNN_ROOT=$(CUDNN_ROOT)") \
  -DUSE_NCCL=$(if $(WITH_CUDA),$(call on_off_auto,$(USE_NCCL))) "-DNCCL_DIR=$(NCCL_DIR)" \
  -DUSE_MPI=$(call on_off_auto,$(USE_MPI)) \
  $(if $(NVJPEG_DIR),"-DNVJPEG_DIR=$(NVJPEG_DIR)") \
  -DUSE_ONEDNN=$(call on_off,$(or $(USE_ONEDNN),1)) \
  -DBUILD_python=$(if $(VENV),ON "-DPython_EXECUTABLE=$(CURDIR)/.venv/bin/python",OFF) \
  $(if $(CUSTOM_CXX),"-DCMAKE_CXX_COMPILER=$(CUSTOM_CXX)") \
  $(if $(INCLUDE_DIRS),"-DCMAKE_INCLUDE_PATH=$(call as_list,$(INCLUDE_DIRS))") \
  $(if $(LIBRARY_DIRS),"-DCMAKE_LIBRARY_PATH=$(call as_list,$(LIBRARY_DIRS))") \
  $(CMAKE_ARGS)

build = cmake --build $(BUILD_DIR) --parallel $(JOBS) --target

.PHONY: all lib pycaffe test runtest pytest lint demo benchmark clean configure packages venv dev-venv
# CMake runs the jobs side by side; two of it in one folder would collide.
.NOTPARALLEL:
.SILENT:

all: configure
	$(build) all

lib: configure
	$(build) caffe

pycaffe: configure
	$(build) pycaffe

test: runtest $(if $(VENV),pytest)

runtest: configure
	$(build) all caffe_test
	$(BUILD_DIR)/test/caffe_test --gtest_brief=1

pytest: dev-venv all
	CAFFE_BUILD_DIR="$(abspath $(BUILD_DIR))" .venv/bin/python -m pytest -q

lint: dev-venv configure
	scripts/install-packages lint
	$(build) caffe_proto
	scripts/lint $(BUILD_DIR) $(JOBS)

demo: configure
	scripts/install-packages demo
	$(build) caffe_tool convert_mnist_data_tool
	BUILD_DIR=$(BUILD_DIR) examples/fashion_mnist/train.sh lenet

benchmark: all
	PYTHONPATH=python .venv/bin/python -m benchmarks.run --caffe $(BUILD_DIR)/tools/caffe $(ARGS)

clean:
	if [ -f $(BUILD_DIR)/CMakeCache.txt ]; then cmake --build $(BUILD_DIR) --target clean; fi
	rm -f python/caffe/_core.*.so

configure: packages $(VENV)
	scripts/configure $(BUILD_DIR) $(CMAKE_SETTINGS)

packages:
	scripts/install-packages build $(if $(filter 0,$(USE_MPI)),,mpi) $(if $(VENV),python)

venv: packages
	scripts/make-venv $(PYTHON) python/requirements.txt

dev-venv: packages
	scripts/make-venv $(PYTHON) python/requirements-dev.txt

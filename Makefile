# A front to CMake, which does the building. docs/reference/building.md lists targets and settings.

-include Makefile.config

# For inference alone. Each of these can still be set the other way.
ifneq ($(filter-out 0 OFF off,$(SMALL)),)
  CPU_ONLY ?= 1
  $(foreach name,USE_OPENCV USE_LMDB USE_LEVELDB USE_HDF5 USE_MPI BUILD_PYTHON,$(eval $(name) ?= 0))
endif

BUILD_DIR ?= build
DISTRIBUTE_DIR ?= distribute
JOBS ?= $(shell nproc)
PYTHON ?= python3
BUILD_PYTHON ?= 1
export INSTALL_PACKAGES ?= 1

is_set = $(filter-out 0 OFF off,$(strip $(1)))
empty :=
as_list = $(subst $(empty) $(empty),;,$(strip $(1)))
# CMake is told only what the user has set, so the defaults are its own.
pass = $(if $(strip $(2)),'-D$(1)=$(strip $(2))')
pass_switch = $(if $(strip $($(1))),-D$(1)=$(if $(call is_set,$($(1))),ON,OFF))
# A group of packages, unless its setting is off.
group = $(if $(filter 0 OFF off,$($(1))),,$(2))
VENV := $(if $(call is_set,$(BUILD_PYTHON)),venv)

SWITCHES := CPU_ONLY USE_CUDNN USE_NVJPEG USE_MPI USE_ONEDNN CUDA_DEBUG CUDA_FMAD BUILD_SHARED_LIBS \
  USE_OPENCV USE_LMDB USE_LEVELDB USE_HDF5 ALLOW_LMDB_NOLOCK \
  $(if $(call is_set,$(CPU_ONLY)),,USE_NCCL)
VALUES := CUDA_ARCH_NAME CUDA_ARCH_BIN CUDA_ARCH_PTX CUDA_ARCH CUDNN_ROOT NCCL_DIR NVJPEG_DIR \
  BLAS BLAS_INCLUDE BLAS_LIB
CMAKE_SETTINGS := \
  $(foreach name,$(SWITCHES),$(call pass_switch,$(name))) \
  $(foreach name,$(VALUES),$(call pass,$(name),$($(name)))) \
  $(if $(call is_set,$(DEBUG)),-DCMAKE_BUILD_TYPE=Debug,$(if $(call is_set,$(SMALL)),-DCMAKE_BUILD_TYPE=MinSizeRel)) \
  -DBUILD_python=$(if $(VENV),ON "-DPython_EXECUTABLE=$(CURDIR)/.venv/bin/python",OFF) \
  $(call pass,CUDA_TOOLKIT_ROOT_DIR,$(CUDA_DIR)) \
  $(call pass,CMAKE_CXX_COMPILER,$(CUSTOM_CXX)) \
  $(call pass,CMAKE_INCLUDE_PATH,$(call as_list,$(INCLUDE_DIRS))) \
  $(call pass,CMAKE_LIBRARY_PATH,$(call as_list,$(LIBRARY_DIRS))) \
  $(foreach name,SOURCES SCHEMA INCLUDE_DIRS LIBRARIES,$(call pass,FORK_$(name),$(call as_list,$(FORK_$(name))))) \
  $(CMAKE_ARGS)

build = cmake --build $(BUILD_DIR) --parallel $(JOBS) --target

.PHONY: all lib pycaffe test runtest pytest lint demo benchmark clean configure packages venv dev-venv
.PHONY: install uninstall distribute
# CMake runs the jobs side by side; two of it in one folder would collide.
.NOTPARALLEL:
.SILENT:

all: configure
	$(build) all

lib: configure
	$(build) caffe

pycaffe: configure
	$(build) pycaffe

install: all
	cmake --install $(BUILD_DIR) $(if $(PREFIX),--prefix "$(PREFIX)")

uninstall:
	$(build) uninstall

# A named component has a list of files of its own, so `uninstall` still undoes `install`.
distribute: all
	cmake --install $(BUILD_DIR) --prefix "$(DISTRIBUTE_DIR)" --component Caffe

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
	PYTHONPATH=python .venv/bin/python -m benchmarks compare --caffe $(BUILD_DIR)/tools/caffe $(ARGS)

clean:
	if [ -f $(BUILD_DIR)/CMakeCache.txt ]; then cmake --build $(BUILD_DIR) --target clean; fi
	rm -f python/caffe/_core.*.so

configure: packages $(VENV)
	scripts/configure $(BUILD_DIR) $(CMAKE_SETTINGS)

packages:
	scripts/install-packages build $(if $(VENV),python) $(call group,USE_MPI,mpi) \
	  $(call group,USE_ONEDNN,onednn) $(call group,USE_OPENCV,images) $(call group,USE_LMDB,lmdb) \
	  $(call group,USE_LEVELDB,leveldb) $(call group,USE_HDF5,hdf5) $(if $(filter-out open Open,$(BLAS)),,blas)

venv: packages
	scripts/make-venv $(PYTHON) python/requirements.txt

dev-venv: packages
	scripts/make-venv $(PYTHON) python/requirements-dev.txt

# Finds the libraries. `caffe_public_deps` holds those that our headers include, and
# `caffe_private_deps` the rest.

add_library(caffe_public_deps INTERFACE)
add_library(caffe_private_deps INTERFACE)

# Links `target` to a library, or stops and names the Debian package that holds it.
function(caffe_require target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "HEADER;PACKAGE" "LIBRARY;SUFFIXES")
  string(MAKE_C_IDENTIFIER "${arg_HEADER}" id)
  find_path(${id}_INCLUDE_DIR "${arg_HEADER}" PATH_SUFFIXES ${arg_SUFFIXES})
  if(NOT ${id}_INCLUDE_DIR)
    message(FATAL_ERROR "${arg_HEADER} was not found. Install ${arg_PACKAGE}.")
  endif()
  target_include_directories(${target} SYSTEM INTERFACE "${${id}_INCLUDE_DIR}")
  if(arg_LIBRARY)
    find_library(${id}_LIBRARY NAMES ${arg_LIBRARY} PATH_SUFFIXES ${arg_SUFFIXES})
    if(NOT ${id}_LIBRARY)
      message(FATAL_ERROR "The library ${arg_LIBRARY} was not found. Install ${arg_PACKAGE}.")
    endif()
    target_link_libraries(${target} INTERFACE "${${id}_LIBRARY}")
  endif()
endfunction()

find_package(Threads REQUIRED)
find_package(OpenMP COMPONENTS CXX)
if(NOT OpenMP_CXX_FOUND)
  message(FATAL_ERROR "OpenMP was not found. It comes with GCC; for Clang, install libomp-dev.")
endif()

find_package(Protobuf)
if(NOT Protobuf_FOUND OR NOT Protobuf_PROTOC_EXECUTABLE)
  message(FATAL_ERROR "Protocol Buffers was not found. Install libprotobuf-dev and protobuf-compiler.")
endif()
target_link_libraries(caffe_public_deps INTERFACE protobuf::libprotobuf Threads::Threads)

caffe_require(caffe_public_deps HEADER glog/logging.h LIBRARY glog PACKAGE libgoogle-glog-dev)
caffe_require(caffe_public_deps HEADER gflags/gflags.h LIBRARY gflags PACKAGE libgflags-dev)
caffe_require(caffe_public_deps HEADER boost/shared_ptr.hpp PACKAGE libboost-dev)
caffe_require(caffe_public_deps HEADER cblas.h LIBRARY openblas PACKAGE libopenblas-dev
              SUFFIXES openblas)

set(USE_LMDB ON)
set(USE_LEVELDB ON)
set(USE_HDF5 ON)
set(USE_OPENCV ON)
caffe_require(caffe_public_deps HEADER lmdb.h LIBRARY lmdb PACKAGE liblmdb-dev)
caffe_require(caffe_public_deps HEADER leveldb/db.h LIBRARY leveldb PACKAGE libleveldb-dev)
caffe_require(caffe_public_deps HEADER hdf5.h LIBRARY hdf5_serial hdf5 PACKAGE libhdf5-dev
              SUFFIXES hdf5/serial)
caffe_require(caffe_public_deps HEADER hdf5_hl.h LIBRARY hdf5_serial_hl hdf5_hl PACKAGE libhdf5-dev
              SUFFIXES hdf5/serial)
caffe_require(caffe_public_deps HEADER opencv2/core.hpp LIBRARY opencv_core
              PACKAGE libopencv-core-dev SUFFIXES opencv4)
caffe_require(caffe_private_deps HEADER opencv2/imgproc.hpp LIBRARY opencv_imgproc
              PACKAGE libopencv-imgproc-dev SUFFIXES opencv4)
caffe_require(caffe_private_deps HEADER jpeglib.h LIBRARY jpeg PACKAGE libjpeg-dev)
caffe_require(caffe_private_deps HEADER png.h LIBRARY png PACKAGE libpng-dev)
caffe_require(caffe_private_deps HEADER zlib.h LIBRARY z PACKAGE zlib1g-dev)

if(USE_ONEDNN)
  caffe_require(caffe_private_deps HEADER oneapi/dnnl/dnnl.hpp LIBRARY dnnl PACKAGE libdnnl-dev)
endif()

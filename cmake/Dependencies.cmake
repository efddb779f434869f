# Finds the libraries, and sorts them into five targets:
#   caffe_public_deps    those that our headers include
#   caffe_private_deps   those that only our sources do
#   caffe_format_deps    the optional ones for databases, HDF5 and images, which users may include
#   caffe_codec_deps     those for images and compressed files that only our sources include
#   caffe_markup_deps    the XML and JSON parsers, which only convert_annoset needs
# The library's files get the format and codec ones only in `caffe_formats`, so their options
# recompile little.

foreach(group public private format codec markup)
  add_library(caffe_${group}_deps INTERFACE)
endforeach()

# Notes that `what` was not found. PACKAGE and CONDA bring it, and OPTION does without it.
function(caffe_note_missing what)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "OPTION" "PACKAGE;CONDA")
  set_property(GLOBAL APPEND PROPERTY caffe_missing_parts "${what}")
  set_property(GLOBAL APPEND PROPERTY caffe_missing_debian ${arg_PACKAGE})
  set_property(GLOBAL APPEND PROPERTY caffe_missing_conda ${arg_CONDA})
  if(arg_OPTION)
    set_property(GLOBAL APPEND PROPERTY caffe_missing_options ${arg_OPTION})
  endif()
endfunction()

# Stops if anything has been noted, with one command that brings it all.
function(caffe_stop_if_missing)
  foreach(name parts debian conda options)
    get_property(${name} GLOBAL PROPERTY caffe_missing_${name})
    list(REMOVE_DUPLICATES ${name})
  endforeach()
  if(NOT parts)
    return()
  endif()
  list(JOIN parts ", " parts)
  list(JOIN debian " " debian)
  list(JOIN conda " " conda)
  if(options)
    list(JOIN options ", " options)
    set(options "\nOr do without what is optional, by turning off ${options}.")
  endif()
  message(FATAL_ERROR "Not found: ${parts}. Install what is missing, on Debian and Ubuntu with\n"
                      "  sudo apt-get install ${debian}\n" "or into a conda environment with\n"
                      "  conda install -c conda-forge ${conda}${options}")
endfunction()

# Links `target` to a library, or else passes the remaining arguments to caffe_note_missing.
function(caffe_require target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "HEADER;OPTION" "LIBRARY;SUFFIXES;HINTS;PACKAGE;CONDA")
  set(remedy PACKAGE ${arg_PACKAGE} CONDA ${arg_CONDA} OPTION ${arg_OPTION})
  string(MAKE_C_IDENTIFIER "${arg_HEADER}" id)
  find_path(${id}_INCLUDE_DIR "${arg_HEADER}" HINTS ${arg_HINTS} PATH_SUFFIXES ${arg_SUFFIXES})
  if(NOT ${id}_INCLUDE_DIR)
    caffe_note_missing("${arg_HEADER}" ${remedy})
    return()
  endif()
  target_include_directories(${target} SYSTEM INTERFACE "${${id}_INCLUDE_DIR}")
  if(arg_LIBRARY)
    find_library(${id}_LIBRARY NAMES ${arg_LIBRARY} NAMES_PER_DIR HINTS ${arg_HINTS}
                 PATH_SUFFIXES ${arg_SUFFIXES})
    if(NOT ${id}_LIBRARY)
      list(GET arg_LIBRARY -1 name)
      caffe_note_missing("lib${name}" ${remedy})
      return()
    endif()
    target_link_libraries(${target} INTERFACE "${${id}_LIBRARY}")
  endif()
endfunction()

find_package(Threads REQUIRED)
find_package(OpenMP COMPONENTS CXX)
if(NOT OpenMP_CXX_FOUND)
  caffe_note_missing("OpenMP (which comes with GCC)" PACKAGE libomp-dev CONDA llvm-openmp)
endif()

# From version 22 on it needs Abseil, which its own CMake package knows and CMake's module does not.
find_path(Protobuf_INCLUDE_DIR google/protobuf/message.h)
if(EXISTS "${Protobuf_INCLUDE_DIR}/google/protobuf/descriptor_visitor.h")
  find_package(Protobuf CONFIG HINTS "${Protobuf_INCLUDE_DIR}/..")
else()
  find_package(Protobuf)
endif()
if(Protobuf_FOUND AND TARGET protobuf::protoc)
  target_link_libraries(caffe_public_deps INTERFACE protobuf::libprotobuf Threads::Threads)
else()
  caffe_note_missing("Protocol Buffers" PACKAGE libprotobuf-dev protobuf-compiler CONDA libprotobuf)
endif()

caffe_require(caffe_public_deps HEADER glog/logging.h LIBRARY glog PACKAGE libgoogle-glog-dev CONDA glog)
if(EXISTS "${glog_logging_h_INCLUDE_DIR}/glog/flags.h")  # From 0.7 on, its headers ask for these.
  target_compile_definitions(caffe_public_deps INTERFACE GLOG_USE_GLOG_EXPORT GLOG_USE_GFLAGS)
endif()
caffe_require(caffe_public_deps HEADER gflags/gflags.h LIBRARY gflags PACKAGE libgflags-dev CONDA gflags)
caffe_require(caffe_public_deps HEADER boost/shared_ptr.hpp PACKAGE libboost-dev CONDA libboost-headers)
include(cmake/Blas.cmake)

if(USE_ONEDNN)
  caffe_require(caffe_private_deps HEADER oneapi/dnnl/dnnl.hpp LIBRARY dnnl
                PACKAGE libdnnl-dev CONDA onednn OPTION USE_ONEDNN)
endif()
if(USE_LMDB)
  caffe_require(caffe_format_deps HEADER lmdb.h LIBRARY lmdb PACKAGE liblmdb-dev CONDA lmdb OPTION USE_LMDB)
endif()
if(USE_LEVELDB)
  caffe_require(caffe_format_deps HEADER leveldb/db.h LIBRARY leveldb
                PACKAGE libleveldb-dev CONDA leveldb OPTION USE_LEVELDB)
endif()
if(USE_HDF5)
  set(hdf5 SUFFIXES hdf5/serial PACKAGE libhdf5-dev CONDA hdf5 OPTION USE_HDF5)
  caffe_require(caffe_format_deps HEADER hdf5.h LIBRARY hdf5_serial hdf5 ${hdf5})
  caffe_require(caffe_format_deps HEADER hdf5_hl.h LIBRARY hdf5_serial_hl hdf5_hl ${hdf5})
endif()
if(USE_OPENCV)
  set(opencv SUFFIXES opencv5 opencv4 CONDA libopencv OPTION USE_OPENCV)
  caffe_require(caffe_format_deps HEADER opencv2/core.hpp LIBRARY opencv_core
                PACKAGE libopencv-core-dev ${opencv})
  caffe_require(caffe_codec_deps HEADER opencv2/imgproc.hpp LIBRARY opencv_imgproc
                PACKAGE libopencv-imgproc-dev ${opencv})
  caffe_require(caffe_codec_deps HEADER jpeglib.h LIBRARY jpeg
                PACKAGE libjpeg-dev CONDA libjpeg-turbo OPTION USE_OPENCV)
  caffe_require(caffe_codec_deps HEADER png.h LIBRARY png PACKAGE libpng-dev CONDA libpng OPTION USE_OPENCV)
  set(tiff PACKAGE libtiff-dev CONDA libtiff OPTION USE_OPENCV)
  caffe_require(caffe_codec_deps HEADER tiffio.h LIBRARY tiff ${tiff})
  caffe_require(caffe_codec_deps HEADER tiffio.hxx LIBRARY tiffxx ${tiff})
  set(webp PACKAGE libwebp-dev CONDA libwebp-base OPTION USE_OPENCV)
  caffe_require(caffe_codec_deps HEADER webp/decode.h LIBRARY webp ${webp})
  caffe_require(caffe_codec_deps HEADER webp/demux.h LIBRARY webpdemux ${webp})
  caffe_require(caffe_codec_deps HEADER libexif/exif-data.h LIBRARY exif
                PACKAGE libexif-dev CONDA libexif OPTION USE_OPENCV)
  caffe_require(caffe_markup_deps HEADER pugixml.hpp LIBRARY pugixml
                PACKAGE libpugixml-dev CONDA pugixml OPTION USE_OPENCV)
  caffe_require(caffe_markup_deps HEADER json/json.h LIBRARY jsoncpp SUFFIXES jsoncpp
                PACKAGE libjsoncpp-dev CONDA jsoncpp OPTION USE_OPENCV)
endif()
if(USE_LMDB OR USE_LEVELDB)  # For the programs that put MNIST's files into a database.
  caffe_require(caffe_codec_deps HEADER zlib.h LIBRARY z PACKAGE zlib1g-dev CONDA zlib)
endif()
caffe_stop_if_missing()

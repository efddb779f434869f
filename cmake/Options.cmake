# What the user can choose, and the compiler settings that follow from it. Every default is here or
# in the file of its feature, and none in the Makefile, so both ways of building agree.

# Declares a setting with three values: ON requires the feature, OFF leaves it out, and empty takes
# it where it is found. Sets `name`_WANTED unless it is OFF.
function(caffe_optional name description)
  set(${name} "" CACHE STRING "${description}: ON, OFF, or empty for where it is found")
  if(${name} OR "${${name}}" STREQUAL "")
    set(${name}_WANTED ON PARENT_SCOPE)
  endif()
endfunction()

# Stops if the setting `name` is ON although `what`, which `remedy` brings, is missing.
function(caffe_stop_if_required name what remedy)
  if(${name})
    message(FATAL_ERROR "${name} is ON, but ${what} was not found. ${remedy}, or turn ${name} off.")
  endif()
endfunction()

include(cmake/CudaCompiler.cmake)
option(USE_ONEDNN "Use oneDNN for the tuned CPU path" ON)
option(USE_OPENCV "Read and write images, with OpenCV and the codec libraries" ON)
option(USE_LMDB "Read and write LMDB databases" ON)
option(USE_LEVELDB "Read and write LevelDB databases" ON)
option(USE_HDF5 "Read and write HDF5 data, weights and solver states" ON)
option(ALLOW_LMDB_NOLOCK "Read an LMDB without a lock where its lock file cannot be written" ON)
option(BUILD_TESTING "Build the tests" ON)
caffe_optional(USE_CCACHE "Compile through ccache")

option(BUILD_SHARED_LIBS "Make libcaffe.so, and not libcaffe.a" ON)
if(NOT BUILD_SHARED_LIBS)
  # These live in libraries that libcaffe.so loads from its own folder.
  foreach(setting USE_MPI BUILD_python_layer)
    if(${setting})
      message(FATAL_ERROR "${setting} needs the shared library, but BUILD_SHARED_LIBS is OFF.")
    endif()
    set(${setting} OFF)
  endforeach()
endif()

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Release, Debug, RelWithDebInfo or MinSizeRel" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")

# Only the kernels gain from more than -O1, and they ask for it; the rest compiles twice as fast.
set(CMAKE_CXX_FLAGS_RELEASE "-O1 -DNDEBUG")
set(caffe_optimised "$<CONFIG:Release,RelWithDebInfo,MinSizeRel>")
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-unused-parameter;-Wno-missing-field-initializers>"
  "$<$<COMPILE_LANGUAGE:CXX>:-Wno-sign-compare;-fno-semantic-interposition>")

include(cmake/Small.cmake)

if(USE_CCACHE_WANTED)
  find_program(CCACHE ccache)
  if(CCACHE)
    # These settings let ccache work with precompiled headers, and across checkouts.
    set(launcher "${CMAKE_COMMAND}" -E env "CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}" CCACHE_NOHASHDIR=1
        CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime "${CCACHE}")
    set(CMAKE_CXX_COMPILER_LAUNCHER ${launcher})
    set(CMAKE_CUDA_COMPILER_LAUNCHER ${launcher})
    add_compile_options("$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-fpch-preprocess>")
  else()
    caffe_stop_if_required(USE_CCACHE ccache "Install ccache")
  endif()
endif()

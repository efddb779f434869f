# What the user can choose, and the compiler settings that follow from it.

include(CheckLanguage)
if(NOT DEFINED CPU_ONLY)
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    set(cpu_only_default OFF)
  else()
    set(cpu_only_default ON)
    message(STATUS "No CUDA compiler (nvcc) was found: building for the CPU only")
  endif()
endif()

option(CPU_ONLY "Build without CUDA" ${cpu_only_default})
option(USE_ONEDNN "Use oneDNN for the tuned CPU path" ON)
option(BUILD_TESTING "Build the tests" ON)
option(USE_CCACHE "Compile through ccache where it is installed" ON)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Release, Debug or RelWithDebInfo" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")

# Only the kernels gain from more than -O1, and they ask for it; the rest compiles twice as fast.
set(CMAKE_CXX_FLAGS_RELEASE "-O1 -DNDEBUG")
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-unused-parameter;-Wno-missing-field-initializers>"
  "$<$<COMPILE_LANGUAGE:CXX>:-Wno-sign-compare;-fno-semantic-interposition>")

if(USE_CCACHE)
  find_program(CCACHE ccache)
  if(CCACHE)
    # These settings let ccache work with precompiled headers, and across checkouts.
    set(launcher "${CMAKE_COMMAND}" -E env "CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}" CCACHE_NOHASHDIR=1
        CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime "${CCACHE}")
    set(CMAKE_CXX_COMPILER_LAUNCHER ${launcher})
    set(CMAKE_CUDA_COMPILER_LAUNCHER ${launcher})
    add_compile_options("$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-fpch-preprocess>")
  endif()
endif()

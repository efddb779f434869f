# Finds NCCL under NCCL_DIR or NCCL_ROOT (variables of CMake or of the environment), beside the CUDA
# toolkit or in the system. Sets NCCL_FOUND, NCCL_INCLUDE_DIR, NCCL_LIBRARY and NCCL_VERSION, and
# makes the target NCCL::nccl.

set(nccl_roots ${NCCL_DIR} ${NCCL_ROOT} $ENV{NCCL_DIR} $ENV{NCCL_ROOT})
if(NOT "${nccl_roots}" STREQUAL "${NCCL_SEARCHED_ROOTS}")
  unset(NCCL_INCLUDE_DIR CACHE)
  unset(NCCL_LIBRARY CACHE)
  set(NCCL_SEARCHED_ROOTS "${nccl_roots}" CACHE INTERNAL "")
endif()
if(nccl_roots)
  set(nccl_headers PATHS ${nccl_roots} NO_DEFAULT_PATH)
  set(nccl_libraries ${nccl_headers})
else()
  set(nccl_headers HINTS ${CUDAToolkit_INCLUDE_DIRS})
  set(nccl_libraries HINTS ${CUDAToolkit_LIBRARY_DIR})
endif()
find_path(NCCL_INCLUDE_DIR nccl.h ${nccl_headers} PATH_SUFFIXES include)
find_library(NCCL_LIBRARY NAMES libnccl.so.2 nccl ${nccl_libraries} PATH_SUFFIXES lib lib64)

if(NCCL_INCLUDE_DIR)
  file(STRINGS "${NCCL_INCLUDE_DIR}/nccl.h" NCCL_VERSION REGEX "^#define NCCL_(MAJOR|MINOR|PATCH) ")
  list(TRANSFORM NCCL_VERSION REPLACE "[^0-9]" "")
  list(JOIN NCCL_VERSION . NCCL_VERSION)
endif()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(NCCL REQUIRED_VARS NCCL_LIBRARY NCCL_INCLUDE_DIR
  VERSION_VAR NCCL_VERSION
  REASON_FAILURE_MESSAGE "Install NCCL (libnccl-dev), set NCCL_DIR, or turn USE_NCCL off.")

if(NCCL_FOUND AND NOT TARGET NCCL::nccl)
  add_library(NCCL::nccl UNKNOWN IMPORTED)
  set_target_properties(NCCL::nccl PROPERTIES IMPORTED_LOCATION "${NCCL_LIBRARY}"
                        INTERFACE_INCLUDE_DIRECTORIES "${NCCL_INCLUDE_DIR}")
endif()

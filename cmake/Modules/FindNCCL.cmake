# Finds NCCL under NCCL_DIR or NCCL_ROOT (variables of CMake or of the environment), or else beside
# the CUDA toolkit or in the system. Sets NCCL_FOUND, NCCL_INCLUDE_DIR, NCCL_LIBRARY and NCCL_VERSION,
# and makes the target NCCL::nccl.

include("${CMAKE_CURRENT_LIST_DIR}/NvidiaLibrary.cmake")
find_nvidia_library(NCCL HEADER nccl.h LIBRARY libnccl.so.2 nccl
                    ROOTS ${NCCL_DIR} ${NCCL_ROOT} $ENV{NCCL_DIR} $ENV{NCCL_ROOT})
read_nvidia_version(NCCL nccl.h "NCCL_(MAJOR|MINOR|PATCH)")
find_package_handle_standard_args(NCCL REQUIRED_VARS NCCL_LIBRARY NCCL_INCLUDE_DIR
                                  VERSION_VAR NCCL_VERSION)
import_nvidia_library(NCCL NCCL::nccl)

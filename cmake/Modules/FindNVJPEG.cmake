# Finds nvJPEG under NVJPEG_DIR (a variable of CMake or of the environment), or else beside the CUDA
# toolkit or in the system. Sets NVJPEG_FOUND, NVJPEG_INCLUDE_DIR, NVJPEG_LIBRARY and NVJPEG_VERSION.

include("${CMAKE_CURRENT_LIST_DIR}/NvidiaLibrary.cmake")
set(nvjpeg_roots ${NVJPEG_DIR} $ENV{NVJPEG_DIR})
find_nvidia_library(NVJPEG HEADER nvjpeg.h LIBRARY nvjpeg libnvjpeg.so.${CUDAToolkit_VERSION_MAJOR}
                    ROOTS ${nvjpeg_roots})
read_nvidia_version(NVJPEG nvjpeg.h "NVJPEG_VER_(MAJOR|MINOR|PATCH)")
find_package_handle_standard_args(NVJPEG REQUIRED_VARS NVJPEG_LIBRARY NVJPEG_INCLUDE_DIR
                                  VERSION_VAR NVJPEG_VERSION)
if(nvjpeg_roots AND NOT NVJPEG_FOUND)
  message(FATAL_ERROR "NVJPEG_DIR is ${nvjpeg_roots}, which lacks include/nvjpeg.h or lib/libnvjpeg.")
endif()

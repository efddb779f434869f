# Finds nvJPEG under NVJPEG_DIR (a variable of CMake or of the environment), beside the CUDA toolkit
# or in the system. Sets NVJPEG_FOUND, NVJPEG_INCLUDE_DIR and NVJPEG_LIBRARY.

set(nvjpeg_roots ${NVJPEG_DIR} $ENV{NVJPEG_DIR})
find_path(NVJPEG_INCLUDE_DIR nvjpeg.h HINTS ${nvjpeg_roots} ${CUDAToolkit_INCLUDE_DIRS}
          PATH_SUFFIXES include targets/x86_64-linux/include)
find_library(NVJPEG_LIBRARY NAMES nvjpeg libnvjpeg.so.${CUDAToolkit_VERSION_MAJOR}
             HINTS ${nvjpeg_roots} ${CUDAToolkit_LIBRARY_DIR} PATH_SUFFIXES lib lib64)

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(NVJPEG REQUIRED_VARS NVJPEG_LIBRARY NVJPEG_INCLUDE_DIR)
if(nvjpeg_roots AND NOT NVJPEG_FOUND)
  message(FATAL_ERROR "NVJPEG_DIR is ${nvjpeg_roots}, which lacks include/nvjpeg.h or lib/libnvjpeg.")
endif()

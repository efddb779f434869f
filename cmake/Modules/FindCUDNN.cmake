# Finds cuDNN under CUDNN_ROOT (a variable of CMake or of the environment), or else beside the CUDA
# toolkit or in the system. Sets CUDNN_FOUND, CUDNN_INCLUDE_DIR, CUDNN_LIBRARY and CUDNN_VERSION, and
# makes the target CUDNN::cudnn.

include("${CMAKE_CURRENT_LIST_DIR}/NvidiaLibrary.cmake")
find_nvidia_library(CUDNN HEADER cudnn_graph.h LIBRARY cudnn libcudnn.so.9
                    ROOTS ${CUDNN_ROOT} $ENV{CUDNN_ROOT})
read_nvidia_version(CUDNN cudnn_version.h "CUDNN_(MAJOR|MINOR|PATCHLEVEL)")
find_package_handle_standard_args(CUDNN REQUIRED_VARS CUDNN_LIBRARY CUDNN_INCLUDE_DIR
                                  VERSION_VAR CUDNN_VERSION)
import_nvidia_library(CUDNN CUDNN::cudnn)

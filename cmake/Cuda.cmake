# CUDA's compiler settings and its libraries.

if(CPU_ONLY)
  set(USE_CUDNN OFF)
  set(USE_NVJPEG OFF)
  return()
endif()

option(USE_CUDNN "Offer cuDNN's convolutions beside our own" ON)
caffe_optional(USE_NVJPEG "Decode JPEGs on the GPU with nvJPEG")
option(CUDA_DEBUG "Debug symbols in device code (nvcc -G), which turns its optimisation off" OFF)
option(CUDA_FMAD "Let nvcc fuse multiplications and additions" ON)

include(cmake/CudaArchitectures.cmake)
set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)
foreach(library cublas cublasLt curand)
  if(NOT CUDA_${library}_LIBRARY)
    string(REPLACE Lt "" package "lib${library}-dev-${CUDAToolkit_VERSION_MAJOR}-${CUDAToolkit_VERSION_MINOR}")
    message(FATAL_ERROR "CUDA's library ${library} was not found. Install ${package}, or set CPU_ONLY.")
  endif()
endforeach()

if(USE_CUDNN)
  find_package(CUDNN 9)
  if(NOT CUDNN_FOUND)
    caffe_stop_if_required(USE_CUDNN "cuDNN 9" "Install libcudnn9-dev-cuda-13, set CUDNN_ROOT")
  endif()
endif()

if(USE_NVJPEG_WANTED)
  find_package(NVJPEG)
  if(NOT NVJPEG_FOUND)
    caffe_stop_if_required(USE_NVJPEG nvJPEG "Install libnvjpeg-dev-13-0, set NVJPEG_DIR")
  endif()
endif()
set(USE_NVJPEG "${NVJPEG_FOUND}")

# CMake before 3.25.2 does not know how to ask nvcc for C++20.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA_STANDARD 20)
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CUDA>:--extended-lambda;--expt-relaxed-constexpr>"
  "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-fopenmp>")
if(CUDA_DEBUG)
  add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:-G>")
endif()
if(NOT CUDA_FMAD)
  add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false>")
endif()
target_link_libraries(caffe_public_deps INTERFACE CUDA::cudart CUDA::cublas CUDA::curand)
target_link_libraries(caffe_private_deps INTERFACE CUDA::cublasLt)

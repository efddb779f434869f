# The CUDA compiler, its targets and its libraries.

if(CPU_ONLY)
  return()
endif()

set(CUDA_ARCH_BIN "" CACHE STRING "Compute capabilities to compile for, such as \"80 90\"")
if(CUDA_ARCH_BIN)
  string(REPLACE "." "" architectures "${CUDA_ARCH_BIN}")
  string(REGEX REPLACE "[ ,]+" ";" architectures "${architectures}")
else()
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE seen RESULT_VARIABLE failed ERROR_QUIET)
  string(REGEX MATCHALL "[0-9]+\\.[0-9]" architectures "${seen}")
  if(failed OR NOT architectures)
    set(architectures 75-virtual 90-real)
    message(STATUS "No GPU is in sight: compiling machine code for Hopper, and PTX that the driver "
                   "of any other GPU compiles at first use. Set CUDA_ARCH_BIN to choose.")
  endif()
  string(REPLACE "." "" architectures "${architectures}")
  list(REMOVE_DUPLICATES architectures)
endif()
set(CMAKE_CUDA_ARCHITECTURES ${architectures})
set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)

enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)
find_package(CUDNN REQUIRED)
set(USE_CUDNN ON)

option(USE_NVJPEG "Decode JPEGs on the GPU, if nvJPEG is found" ON)
if(USE_NVJPEG)
  find_package(NVJPEG)
endif()
if(NOT NVJPEG_FOUND)
  message(STATUS "Building without nvJPEG: only the CPU decodes JPEGs. NVJPEG_DIR says where it is.")
endif()

# CMake before 3.25.2 does not know how to ask nvcc for C++20.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA_STANDARD 20)
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CUDA>:--extended-lambda;--expt-relaxed-constexpr>"
  "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-fopenmp>")
target_link_libraries(caffe_public_deps INTERFACE CUDA::cudart CUDA::cublas CUDA::curand)
target_link_libraries(caffe_private_deps INTERFACE CUDA::cublasLt CUDNN::cudnn)

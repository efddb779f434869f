# NCCL and MPI. libcaffe links to neither: it loads them when a job with ranks starts.
# Each is used where it is found, unless its setting is ON, which requires it, or OFF.

set(USE_NCCL "" CACHE STRING "Train on several GPUs with NCCL: ON, OFF, or empty for where found")
set(USE_MPI "" CACHE STRING "Train under mpirun: ON, OFF, or empty for where found")

if(CPU_ONLY)
  if(USE_NCCL)
    message(FATAL_ERROR "USE_NCCL needs CUDA, but CPU_ONLY is set.")
  endif()
elseif(USE_NCCL)
  find_package(NCCL 2.18 REQUIRED)
elseif(USE_NCCL STREQUAL "")
  find_package(NCCL 2.18)
endif()
set(USE_NCCL ${NCCL_FOUND})

if(USE_MPI)
  find_package(MPI 3 REQUIRED COMPONENTS C)
elseif(USE_MPI STREQUAL "")
  find_package(MPI 3 COMPONENTS C)
endif()
set(USE_MPI ${MPI_C_FOUND})

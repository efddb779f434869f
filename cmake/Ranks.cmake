# NCCL and MPI. libcaffe links to neither: it loads them when a job with ranks starts.

caffe_optional(USE_NCCL "Train on several GPUs with NCCL")
caffe_optional(USE_MPI "Train under mpirun")

if(CPU_ONLY)
  if(USE_NCCL)
    message(FATAL_ERROR "USE_NCCL needs CUDA, but CPU_ONLY is set.")
  endif()
elseif(USE_NCCL_WANTED)
  find_package(NCCL 2.18)
  if(NOT NCCL_FOUND)
    caffe_stop_if_required(USE_NCCL "NCCL 2.18 or later" "Install libnccl-dev, set NCCL_DIR")
  endif()
endif()
set(USE_NCCL "${NCCL_FOUND}")

if(USE_MPI_WANTED)
  find_package(MPI 3 COMPONENTS C)
  if(NOT MPI_FOUND)
    caffe_stop_if_required(USE_MPI "MPI 3" "Install libopenmpi-dev")
  endif()
endif()
set(USE_MPI "${MPI_FOUND}")

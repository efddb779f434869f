# The BLAS behind caffe_cpu_gemm and its kin. Leaves the name of its header in `caffe_blas_header`.

set(BLAS Open CACHE STRING "Open (OpenBLAS), MKL, Atlas, or Generic for any libcblas or libblas")
set(BLAS_INCLUDE "" CACHE PATH "The folder of its header, if not a usual one")
set(BLAS_LIB "" CACHE PATH "The folder of its library, if not a usual one")

string(TOLOWER "${BLAS}" blas)
set(caffe_blas_header cblas.h)
if(blas MATCHES "^open(blas)?$")
  set(search LIBRARY openblas SUFFIXES openblas PACKAGE libopenblas-dev CONDA openblas)
elseif(blas STREQUAL mkl)
  set(caffe_blas_header mkl_cblas.h)
  set(search LIBRARY mkl_rt SUFFIXES mkl include lib lib/intel64 PACKAGE libmkl-dev CONDA mkl-devel
             HINTS $ENV{MKLROOT})
elseif(blas STREQUAL atlas)
  # Debian keeps it as the libblas of a folder of its own.
  set(search LIBRARY satlas atlas/libblas.so SUFFIXES atlas PACKAGE libatlas-base-dev CONDA blas-devel)
elseif(blas STREQUAL generic)
  set(search LIBRARY cblas blas PACKAGE libblas-dev CONDA blas-devel)
else()
  message(FATAL_ERROR "BLAS is \"${BLAS}\". Use Open, MKL, Atlas or Generic.")
endif()

string(MAKE_C_IDENTIFIER ${caffe_blas_header} id)
set(choice "${blas};${BLAS_INCLUDE};${BLAS_LIB}")
if(DEFINED caffe_blas_choice AND NOT choice STREQUAL caffe_blas_choice)
  unset(${id}_INCLUDE_DIR CACHE)
  unset(${id}_LIBRARY CACHE)
endif()
set(caffe_blas_choice "${choice}" CACHE INTERNAL "What the BLAS in this cache was found for")
caffe_require(caffe_public_deps HEADER ${caffe_blas_header} HINTS ${BLAS_INCLUDE} ${BLAS_LIB} ${search})
set(caffe_blas_library "${${id}_LIBRARY}")

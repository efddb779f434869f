set(generated "${PROJECT_BINARY_DIR}/include")
foreach(header config.hpp user_config.hpp)
  configure_file("${PROJECT_SOURCE_DIR}/cmake/${header}.in" "${generated}/caffe/${header}")
endforeach()
target_include_directories(caffe_public_deps INTERFACE "${PROJECT_SOURCE_DIR}/include")
target_include_directories(caffe_public_deps SYSTEM INTERFACE "${generated}")
target_include_directories(caffe_private_deps INTERFACE "${PROJECT_SOURCE_DIR}/src")
target_compile_definitions(caffe_private_deps INTERFACE CAFFE_OWN_SOURCE)
target_link_libraries(caffe_private_deps INTERFACE OpenMP::OpenMP_CXX)

# Lists the sources under some folders, but for those under the folders that follow EXCEPT and those
# that this build cannot compile.
function(caffe_sources result)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" EXCEPT)
  list(TRANSFORM arg_UNPARSED_ARGUMENTS APPEND "/*.cpp" OUTPUT_VARIABLE patterns)
  if(NOT CPU_ONLY)
    list(TRANSFORM arg_UNPARSED_ARGUMENTS APPEND "/*.cu" OUTPUT_VARIABLE cuda_patterns)
  endif()
  file(GLOB_RECURSE found CONFIGURE_DEPENDS ${patterns} ${cuda_patterns})
  foreach(folder IN LISTS arg_EXCEPT)
    list(FILTER found EXCLUDE REGEX "/src/caffe/${folder}/")
  endforeach()
  set(${result} ${found} PARENT_SCOPE)
endfunction()

function(caffe_objects name)
  add_library(${name} OBJECT ${ARGN})
  target_link_libraries(${name} PRIVATE caffe_public_deps caffe_private_deps)
endfunction()

include("${PROJECT_SOURCE_DIR}/cmake/Schema.cmake")
set(job "${generated}/caffe/train/ranks/job.pb")
add_custom_command(OUTPUT "${job}.cc" "${job}.h" DEPENDS train/ranks/job.proto VERBATIM
  COMMAND protobuf::protoc "--cpp_out=${generated}" "-I${PROJECT_SOURCE_DIR}/src" caffe/train/ranks/job.proto)
caffe_objects(caffe_proto "${generated}/caffe/proto/caffe.pb.cc" "${job}.cc")
add_dependencies(caffe_proto caffe_headers)

# The compiler and executor, which know nothing of protobuf.
caffe_sources(sources base device comm ops backend compiler
              EXCEPT backend/reference backend/cpu backend/cuda comm/mpi comm/preload)
configure_file("${PROJECT_SOURCE_DIR}/cmake/build_facts.cpp.in" build_facts.cpp.in @ONLY)
file(GENERATE OUTPUT build_facts.cpp INPUT "${CMAKE_CURRENT_BINARY_DIR}/build_facts.cpp.in")
caffe_objects(caffe_core ${sources} "${CMAKE_CURRENT_BINARY_DIR}/build_facts.cpp")
if(USE_NCCL)
  set_source_files_properties(comm/nccl_communicator.cpp PROPERTIES
    INCLUDE_DIRECTORIES "${NCCL_INCLUDE_DIR}" COMPILE_DEFINITIONS "CAFFE_NCCL_LIBRARY=\"${NCCL_LIBRARY}\"")
endif()

# The kernels. The reference ones are written once for both devices, so nvcc compiles them.
caffe_sources(kernels backend/reference detection/kernels)
if(NOT CPU_ONLY)
  set_source_files_properties(${kernels} PROPERTIES LANGUAGE CUDA)
  caffe_sources(sources backend/cuda EXCEPT backend/cuda/cudnn backend/cuda/hopper)
  include("${PROJECT_SOURCE_DIR}/cmake/JitHeaders.cmake")
  caffe_write_jit_headers("${CMAKE_CURRENT_BINARY_DIR}/jit_headers.cpp")
  list(APPEND kernels ${sources} "${CMAKE_CURRENT_BINARY_DIR}/jit_headers.cpp")
endif()
if(USE_CUDNN)
  caffe_sources(sources backend/cuda/cudnn)
  set_property(SOURCE ${sources} PROPERTY INCLUDE_DIRECTORIES "${CUDNN_INCLUDE_DIR}")
  list(APPEND kernels ${sources})
endif()
caffe_sources(sources backend/cpu EXCEPT backend/cpu/[^/]*)
list(APPEND kernels ${sources})
if(USE_ONEDNN)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    set(int8 backend/cpu/int8)
  endif()
  caffe_sources(sources backend/cpu/attention backend/cpu/convolution backend/cpu/kernels backend/cpu/loops
                backend/cpu/onednn detection/cpu ${int8})
else()
  caffe_sources(sources backend/cpu/blas)
endif()
list(APPEND kernels ${sources})
if(CPU_ONLY AND CMAKE_BUILD_TYPE STREQUAL MinSizeRel)  # Inference spends little of its time in the rest.
  list(FILTER sources EXCLUDE REGEX "/([a-z_]*_grad(ient)?|losses|random|roi_pooling)\\.cpp$")
  list(REMOVE_ITEM kernels ${sources})
  target_sources(caffe_core PRIVATE ${kernels})
  set(kernels ${sources})
endif()
caffe_objects(caffe_kernels ${kernels})
target_compile_options(caffe_kernels PRIVATE
  "$<$<AND:$<COMPILE_LANGUAGE:CXX>,${caffe_optimised}>:-O3;-fno-math-errno;-fno-trapping-math>")

# Caffe's API, its file formats and its data pipeline.
caffe_sources(sources format model net data layers detection train predictor diagnosis plugin compat
              program EXCEPT format/proto/merge detection/cpu detection/kernels)
caffe_split_formats(sources format_sources)
caffe_objects(caffe_api ${sources})
add_dependencies(caffe_api caffe_proto)
target_precompile_headers(caffe_api PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:<caffe/base/precompiled.hpp$<ANGLE-R>>")

caffe_objects(caffe_formats ${format_sources})
target_link_libraries(caffe_formats PRIVATE caffe_format_deps caffe_codec_deps)
target_precompile_headers(caffe_formats REUSE_FROM caffe_api)
if(NOT ALLOW_LMDB_NOLOCK)
  set_source_files_properties(format/database/db_lmdb.cpp PROPERTIES COMPILE_DEFINITIONS CAFFE_LMDB_NEEDS_LOCK)
endif()

set_source_files_properties(data/augment/transform_cpu.cpp format/image/jpeg_huffman.cpp
                            PROPERTIES SKIP_PRECOMPILE_HEADERS ON
                            COMPILE_OPTIONS "$<$<CONFIG:Release,RelWithDebInfo>:-O3>")

add_library(caffe)
target_link_options(caffe PRIVATE ${caffe_library_link_options})
if(NOT BUILD_SHARED_LIBS)
  # Nothing refers to the layers and kernels, which register themselves.
  target_link_options(caffe INTERFACE "LINKER:--whole-archive,$<TARGET_FILE:caffe>,--no-whole-archive")
endif()
if(USE_CUDNN)
  target_link_libraries(caffe PRIVATE CUDNN::cudnn)
endif()
if(caffe_hopper_kernels)
  # These use instructions that only Hopper has, and are offered only there.
  caffe_sources(sources backend/cuda/hopper)
  caffe_objects(caffe_hopper ${sources})
  set_target_properties(caffe_hopper PROPERTIES CUDA_ARCHITECTURES OFF)
  target_compile_options(caffe_hopper PRIVATE
    "$<$<COMPILE_LANGUAGE:CUDA>:-gencode=arch=compute_90a,code=sm_90a>")
  target_link_libraries(caffe PRIVATE caffe_hopper)
endif()
target_link_libraries(caffe PUBLIC caffe_public_deps caffe_format_deps
                      PRIVATE caffe_private_deps caffe_codec_deps caffe_proto caffe_core
                              caffe_kernels caffe_api caffe_formats)
set_target_properties(caffe PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION})
caffe_add_fork_sources()

# What libcaffe loads for a job with ranks. It looks for them beside itself.
if(BUILD_SHARED_LIBS)
  add_library(caffe_rank MODULE comm/preload/entry.cpp)
  target_link_libraries(caffe_rank PRIVATE ${CMAKE_DL_LIBS})
  add_dependencies(caffe caffe_rank)
endif()
if(USE_MPI)
  add_library(caffe_mpi MODULE comm/mpi/plugin.cpp)
  target_include_directories(caffe_mpi PRIVATE "${PROJECT_SOURCE_DIR}/include" "${PROJECT_SOURCE_DIR}/src")
  target_link_libraries(caffe_mpi PRIVATE MPI::MPI_C)
  target_compile_options(caffe_mpi PRIVATE "$<${caffe_optimised}:-O3>")
  add_dependencies(caffe caffe_mpi)
endif()

if(USE_NVJPEG)
  set_source_files_properties(data/decode/gpu_jpeg.cpp PROPERTIES COMPILE_DEFINITIONS CAFFE_HAS_NVJPEG
                              INCLUDE_DIRECTORIES "${NVJPEG_INCLUDE_DIR}")
  target_link_libraries(caffe PRIVATE "${NVJPEG_LIBRARY}")
endif()

# Lets a program of ours see the private headers too, and shares one precompiled header among them.
function(caffe_program name)
  if(SKBUILD)  # See cmake/Wheel.cmake.
    add_library(${name} MODULE EXCLUDE_FROM_ALL ${ARGN})
    set_target_properties(${name} PROPERTIES PREFIX "" DEFINE_SYMBOL "")
  else()
    add_executable(${name} ${ARGN})
  endif()
  target_link_libraries(${name} PRIVATE caffe caffe_private_deps caffe_codec_deps)
  caffe_unify(${name})
  target_compile_options(${name} PRIVATE -fPIC)
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
  target_precompile_headers(${name} REUSE_FROM caffe_api)
endfunction()

file(STRINGS "${glog_logging_h_INCLUDE_DIR}/glog/logging.h" year_flag REGEX log_year_in_prefix)
if(year_flag OR EXISTS "${glog_logging_h_INCLUDE_DIR}/glog/flags.h")
  set_source_files_properties(base/common.cpp PROPERTIES COMPILE_DEFINITIONS CAFFE_GLOG_HAS_YEAR)
endif()

foreach(part core kernels api formats)
  caffe_unify(caffe_${part})
endforeach()

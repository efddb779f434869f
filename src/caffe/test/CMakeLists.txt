if(NOT (USE_OPENCV AND USE_LMDB AND USE_LEVELDB AND USE_HDF5))
  set(refusal "The C++ tests need USE_OPENCV, USE_LMDB, USE_LEVELDB and USE_HDF5")
  add_custom_target(caffe_test COMMAND "${CMAKE_COMMAND}" -E echo "${refusal}"
                    COMMAND "${CMAKE_COMMAND}" -E false VERBATIM)
  set(BUILD_TESTING OFF PARENT_SCOPE)
  return()
endif()

find_package(GTest)
if(NOT GTest_FOUND)
  caffe_note_missing(GoogleTest PACKAGE libgtest-dev libgmock-dev CONDA gtest gmock OPTION BUILD_TESTING)
  caffe_stop_if_missing()
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS test_*.cpp support/*.cpp)
add_executable(caffe_test EXCLUDE_FROM_ALL ${sources})
target_link_libraries(caffe_test PRIVATE caffe caffe_private_deps caffe_codec_deps GTest::gtest GTest::gmock)
target_precompile_headers(caffe_test PRIVATE <caffe/base/precompiled.hpp> <gmock/gmock.h> <gtest/gtest.h>)
# Test code spends its time in the library; unoptimised, it compiles three times as fast.
target_compile_options(caffe_test PRIVATE -O0)
set_target_properties(caffe_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/test")
# These show that the public headers are enough, so they must see no others.
file(GLOB users_sources compat/test_source_*.cpp)
set_source_files_properties(${users_sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
caffe_unify(caffe_test)
add_test(NAME caffe_test COMMAND caffe_test --gtest_brief=1)
# test_command_line.cpp and test_data_tools.cpp run these.
add_dependencies(caffe_test caffe_tool
                 convert_imageset_tool compute_image_mean_tool extract_features_tool
                 upgrade_net_proto_text_tool upgrade_net_proto_binary_tool
                 upgrade_solver_proto_text_tool convert_mnist_data_tool convert_cifar_data_tool
                 convert_mnist_siamese_data_tool)

# python/tests/ranks/test_ranks.py runs this.
caffe_program(run_ranks programs/run_ranks.cpp)
# docs/performance.md has its figures.
caffe_program(predictor_overhead EXCLUDE_FROM_ALL programs/predictor_overhead.cpp)
# benchmarks/commands/interfaces.py runs this.
caffe_program(time_interfaces programs/time_interfaces.cpp)
set_target_properties(run_ranks predictor_overhead time_interfaces PROPERTIES
                      RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/test")

# .ci/run runs this.
if(caffe_hopper_kernels)
  caffe_program(compile_kernels programs/compile_kernels.cpp)
  target_include_directories(compile_kernels SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  set_target_properties(compile_kernels PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/test")
endif()

# python/tests/fake_gpus.py preloads this. Its name makes libcaffe take it for NCCL too.
if(USE_NCCL)
  add_library(fake_gpus MODULE programs/fake_gpus.cpp)
  target_include_directories(fake_gpus SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS} "${NCCL_INCLUDE_DIR}")
  target_link_options(fake_gpus PRIVATE LINKER:-soname,libnccl.so.2)
  set_target_properties(fake_gpus PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/test")
endif()

add_subdirectory(fuzz)
add_dependencies(caffe_test caffe_fuzz)

# The tests of the input pipeline and the Predictor alone, for ThreadSanitizer.
if(SANITIZE STREQUAL "thread")
  file(GLOB sources CONFIGURE_DEPENDS data/*.cpp format/test_databases.cpp predictor/*.cpp)
  add_executable(threads_test support/main.cpp ${sources})
  target_link_libraries(threads_test PRIVATE caffe caffe_private_deps caffe_codec_deps GTest::gtest GTest::gmock)
  target_precompile_headers(threads_test PRIVATE <caffe/base/precompiled.hpp> <gmock/gmock.h>)
  target_compile_options(threads_test PRIVATE -O0)
  set_target_properties(threads_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/test")
endif()

# One program holds all the fuzzing targets. Without libFuzzer it makes only the seeded runs.

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(APPEND sources "${PROJECT_SOURCE_DIR}/examples/mnist/idx.cpp")
if(CPU_ONLY)
  list(APPEND sources ../../backend/cuda/tuning/tuning_cache.cpp)
endif()
caffe_program(caffe_fuzz EXCLUDE_FROM_ALL ${sources})
target_include_directories(caffe_fuzz PRIVATE "${PROJECT_SOURCE_DIR}/examples/mnist"
                                              "${PROJECT_SOURCE_DIR}/tools")
target_link_libraries(caffe_fuzz PRIVATE caffe_markup_deps)
set_target_properties(caffe_fuzz PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/test")
if(SANITIZE)
  set_property(SOURCE main.cpp APPEND PROPERTY COMPILE_DEFINITIONS CAFFE_SANITIZED)
endif()
if(caffe_libfuzzer)
  set_property(SOURCE main.cpp APPEND PROPERTY COMPILE_DEFINITIONS CAFFE_LIBFUZZER)
  target_link_libraries(caffe_fuzz PRIVATE "${caffe_libfuzzer}")
endif()

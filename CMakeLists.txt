cmake_minimum_required(VERSION 3.22)
project(Caffe VERSION 1.0.0 DESCRIPTION "Doppio: Caffe for today's hardware" LANGUAGES C CXX)

list(APPEND CMAKE_MODULE_PATH "${PROJECT_SOURCE_DIR}/cmake/Modules")
include(cmake/Options.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Cuda.cmake)

add_subdirectory(src/caffe)
add_subdirectory(tools)
if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(src/caffe/test)
endif()

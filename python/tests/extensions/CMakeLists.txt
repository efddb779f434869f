# What test_plugins.py builds against the installed package.
cmake_minimum_required(VERSION 3.18)
project(Extensions LANGUAGES CXX)

add_subdirectory(../../../examples/plugin example)

find_package(Caffe REQUIRED)
caffe_add_plugin(rival rival.cpp SCHEMA rival.proto)
add_executable(linked linked.cpp)
target_link_libraries(linked PRIVATE snake)

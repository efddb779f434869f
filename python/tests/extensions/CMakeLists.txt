# What test_plugins.py builds against the installed package.
cmake_minimum_required(VERSION 3.18)
project(Extensions LANGUAGES CXX)

add_subdirectory(../../../examples/plugin example)
add_subdirectory(../../../examples/op_layers op_layers)

find_package(Caffe REQUIRED)
caffe_add_plugin(rival rival.cpp SCHEMA rival.proto)
add_executable(linked linked.cpp)
target_link_libraries(linked PRIVATE snake)
# So that LD_LIBRARY_PATH can give it another plugin, whatever the toolchain's default.
target_link_options(linked PRIVATE LINKER:--enable-new-dtags)

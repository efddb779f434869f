# A project of its own, which uses an installed Caffe. README.md says how to build it.
cmake_minimum_required(VERSION 3.12)
project(Classification LANGUAGES CXX)

find_package(Caffe REQUIRED)
add_executable(classification classification.cpp)
target_link_libraries(classification PRIVATE Caffe::caffe)

# A project of its own, which uses an installed Caffe. README.md says how to build it.
cmake_minimum_required(VERSION 3.18)
project(Snake LANGUAGES CXX)

find_package(Caffe REQUIRED)
caffe_add_plugin(snake snake_layer.cpp snake_kernels.cu SCHEMA snake.proto)

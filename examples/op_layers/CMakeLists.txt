# A project of its own, which uses an installed Caffe. README.md says how to build it.
cmake_minimum_required(VERSION 3.18)
project(Activations LANGUAGES CXX)

find_package(Caffe REQUIRED)
caffe_add_plugin(activations serf_layer.cpp acon_layer.cpp SCHEMA acon.proto)

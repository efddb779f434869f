# A project of its own, which uses an installed Caffe. docs/guides/deploying.md has the commands.
cmake_minimum_required(VERSION 3.12)
project(PredictInC LANGUAGES C)

find_package(Caffe REQUIRED)
add_executable(predict predict.c)
target_link_libraries(predict PRIVATE Caffe::caffe)

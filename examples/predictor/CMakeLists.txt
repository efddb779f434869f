# A project of its own, which uses an installed Caffe. docs/guides/deploying.md has the commands.
cmake_minimum_required(VERSION 3.12)
project(Predict LANGUAGES CXX)

find_package(Caffe REQUIRED)
find_package(Threads REQUIRED)
add_executable(predict predict.cpp)
target_link_libraries(predict PRIVATE Caffe::caffe Threads::Threads)
add_executable(classify classify.cpp)
target_link_libraries(classify PRIVATE Caffe::caffe)

# pycaffe. The `pycaffe` target completes the package in python/caffe, which is used where it lies.

if(NOT Python_EXECUTABLE AND EXISTS "${PROJECT_SOURCE_DIR}/.venv/bin/python")
  set(Python_EXECUTABLE "${PROJECT_SOURCE_DIR}/.venv/bin/python")
endif()
set(pybind11_include "")
if(Python_EXECUTABLE)
  execute_process(COMMAND "${Python_EXECUTABLE}" -c "import pybind11; print(pybind11.get_include())"
                  OUTPUT_VARIABLE pybind11_include OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()

# Left undefined, it is decided anew by each run of CMake, so a later .venv is noticed.
if(NOT DEFINED BUILD_python AND pybind11_include)
  set(wanted ON)
else()
  set(wanted ${BUILD_python})
endif()
if(NOT wanted)
  message(STATUS "pycaffe is left out: it needs BUILD_python and a Python with pybind11")
  return()
endif()
if(NOT pybind11_include)
  message(FATAL_ERROR "BUILD_python needs Python_EXECUTABLE (now \"${Python_EXECUTABLE}\") to name "
                      "a Python with the packages of python/requirements.txt.")
endif()
caffe_optional(BUILD_python_layer "Let programs other than Python run Python layers")

find_package(Python 3.10 COMPONENTS Interpreter Development.Module
             OPTIONAL_COMPONENTS Development.Embed)
if(NOT Python_FOUND)
  message(FATAL_ERROR "pycaffe needs Python 3.10 or later, with its headers. Install python3-dev.")
endif()
set(caffe_python_found "Python ${Python_VERSION} (${Python_EXECUTABLE})" PARENT_SCOPE)

set(package "${CMAKE_CURRENT_SOURCE_DIR}/caffe")
set(staged "${CMAKE_CURRENT_BINARY_DIR}/caffe")

file(GLOB sources CONFIGURE_DEPENDS binding/*.cpp)
Python_add_library(pycaffe_core MODULE WITH_SOABI ${sources})
target_include_directories(pycaffe_core SYSTEM PRIVATE "${pybind11_include}")
target_link_libraries(pycaffe_core PRIVATE caffe caffe_private_deps)
get_source_file_property(glog_definitions "${PROJECT_SOURCE_DIR}/src/caffe/base/common.cpp"
                         DIRECTORY "${PROJECT_SOURCE_DIR}/src/caffe" COMPILE_DEFINITIONS)
if(glog_definitions)
  target_compile_definitions(pycaffe_core PRIVATE ${glog_definitions})
endif()
# One translation unit, since most of the time goes into pybind11's own headers.
file(RELATIVE_PATH package_to_library "${package}" "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}")
set_target_properties(pycaffe_core PROPERTIES OUTPUT_NAME _core UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0
                      CXX_VISIBILITY_PRESET hidden LIBRARY_OUTPUT_DIRECTORY "${staged}"
                      BUILD_RPATH "$ORIGIN/${package_to_library}")

add_custom_command(OUTPUT "${staged}/caffe.desc"
  COMMAND "${CMAKE_COMMAND}" -E make_directory "${staged}"
  COMMAND protobuf::protoc "--descriptor_set_out=${staged}/caffe.desc" --include_source_info
          "-I${PROJECT_BINARY_DIR}/include" caffe/proto/caffe.proto
  DEPENDS caffe_headers "${PROJECT_BINARY_DIR}/include/caffe/proto/caffe.proto")
add_custom_command(OUTPUT "${staged}/ilsvrc_2012_mean.npy"
  COMMAND "${Python_EXECUTABLE}" "${CMAKE_CURRENT_SOURCE_DIR}/binding/write_imagenet_mean.py"
          "${staged}/ilsvrc_2012_mean.npy"
  DEPENDS binding/write_imagenet_mean.py)

# Copied on every build, so the package belongs to the build folder that was last built.
set(copy "${CMAKE_COMMAND}" -E copy_if_different)
set(completion
  COMMAND "${CMAKE_COMMAND}" -E make_directory "${package}/imagenet"
  COMMAND ${copy} "$<TARGET_FILE:pycaffe_core>" "${package}"
  COMMAND ${copy} "${staged}/caffe.desc" "${package}/proto"
  COMMAND ${copy} "${staged}/ilsvrc_2012_mean.npy" "${package}/imagenet")
if(SKBUILD)
  set(completion "")
endif()
add_custom_target(pycaffe ALL ${completion}
  DEPENDS pycaffe_core "${staged}/caffe.desc" "${staged}/ilsvrc_2012_mean.npy"
  COMMENT "Completing python/caffe")

if(TARGET caffe_tool AND NOT SKBUILD)
  file(RELATIVE_PATH program_to_python "${PROJECT_BINARY_DIR}/tools" "${CMAKE_CURRENT_SOURCE_DIR}")
  set_property(SOURCE "${PROJECT_SOURCE_DIR}/tools/caffe/hand_over.cpp" TARGET_DIRECTORY caffe_tool
    PROPERTY COMPILE_DEFINITIONS "CAFFE_PYTHON_EXECUTABLE=\"${Python_EXECUTABLE}\""
    "CAFFE_PYTHON_NAME=\"python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR}\""
    "CAFFE_PYTHON_FOLDER=\"${program_to_python}\"")
endif()

if(BUILD_python_layer_WANTED AND SKBUILD)
  # A wheel's programs run inside Python, which also knows where the package is.
  add_library(caffe_python MODULE embed/interpreter.cpp)
  target_link_libraries(caffe_python PRIVATE Python::Module ${CMAKE_DL_LIBS})
  target_compile_definitions(caffe_python PRIVATE CAFFE_PYTHON_EXECUTABLE="" CAFFE_PYTHON_FOLDER="")
elseif(BUILD_python_layer_WANTED AND Python_Development.Embed_FOUND)
  file(RELATIVE_PATH library_to_python "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}"
       "${CMAKE_CURRENT_SOURCE_DIR}")
  add_library(caffe_python MODULE embed/interpreter.cpp)
  target_link_libraries(caffe_python PRIVATE Python::Python ${CMAKE_DL_LIBS})
  target_compile_definitions(caffe_python PRIVATE "CAFFE_PYTHON_EXECUTABLE=\"${Python_EXECUTABLE}\""
                             "CAFFE_PYTHON_FOLDER=\"${library_to_python}\"")
  add_dependencies(pycaffe caffe_python)
elseif(BUILD_python_layer_WANTED)
  caffe_stop_if_required(BUILD_python_layer libpython "Install libpython3-dev")
  message(WARNING "This Python has no libpython, so Python layers will run only from pycaffe.")
endif()

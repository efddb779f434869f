# Part of the installed package; CaffeConfig.cmake includes it.
#
#   caffe_add_plugin(NAME SOURCE... [SCHEMA FILE.proto])
#
# Makes libNAME.so, to be loaded or linked; against a static Caffe, objects that can only be linked.
# Without CUDA the .cu files are left out. Sources include the schema's code as "FILE.pb.h".

cmake_policy(PUSH)
cmake_policy(VERSION 3.12)

# A macro, because CMake cannot enable a language inside a function.
macro(caffe_add_plugin)
  if(Caffe_HAVE_CUDA AND "${ARGN};" MATCHES "\\.cu;")
    if(CMAKE_VERSION VERSION_LESS 3.18)
      message(FATAL_ERROR "A plugin with CUDA sources needs CMake 3.18 or later.")
    endif()
    if(NOT CMAKE_CUDA_COMPILER AND "$ENV{CUDACXX}" STREQUAL "" AND EXISTS "${Caffe_CUDA_COMPILER}")
      set(CMAKE_CUDA_COMPILER "${Caffe_CUDA_COMPILER}" CACHE FILEPATH "The CUDA compiler")
    endif()
    if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND "$ENV{CUDAARCHS}" STREQUAL "")
      set(CMAKE_CUDA_ARCHITECTURES "${Caffe_CUDA_ARCHITECTURES}")
    endif()
    enable_language(CUDA)
    # CMake before 3.25.2 does not know how to ask nvcc for C++20.
    set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
    set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
  endif()
  _caffe_add_plugin(${ARGN})
endmacro()

# Compiles `schema` into the plugin, and adds its descriptor to the caller's `stamp`.
function(_caffe_add_plugin_schema name schema folder)
  get_filename_component(schema "${schema}" ABSOLUTE)
  if(NOT EXISTS "${schema}")
    message(FATAL_ERROR "caffe_add_plugin(${name}): the SCHEMA ${schema} does not exist.")
  endif()
  get_filename_component(home "${schema}" DIRECTORY)
  get_filename_component(file "${schema}" NAME)
  string(REGEX REPLACE "\\.proto$" "" stem "${folder}/${name}/${file}")
  set(search ${Caffe_INCLUDE_DIRS})
  list(FILTER search INCLUDE REGEX ".")
  list(TRANSFORM search PREPEND -I)
  # A process can hold only one schema of each name, so this one goes under the plugin's.
  add_custom_command(OUTPUT "${stem}.pb.cc" "${stem}.pb.h" "${stem}.desc"
    COMMAND "${CMAKE_COMMAND}" -E make_directory "${folder}/${name}"
    COMMAND "${Caffe_PROTOC}" "-I${name}=${home}" ${search} "--cpp_out=${folder}"
            "--descriptor_set_out=${stem}.desc" "${name}/${file}"
    DEPENDS "${schema}" VERBATIM)
  target_sources(${name} PRIVATE "${stem}.pb.cc" "${stem}.pb.h")
  target_include_directories(${name} PRIVATE "${folder}" "${folder}/${name}")
  set_property(SOURCE "${folder}/stamp.cpp" PROPERTY OBJECT_DEPENDS "${stem}.desc")
  set(stamp "${stamp}asm(R\"(.pushsection .caffe_schema, \"a\"\n.incbin \"${stem}.desc\"\n.popsection)\");\n"
      PARENT_SCOPE)
endfunction()

function(_caffe_add_plugin name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" SCHEMA "")
  set(sources ${arg_UNPARSED_ARGUMENTS})
  if(NOT Caffe_HAVE_CUDA)
    list(FILTER sources EXCLUDE REGEX "\\.cu$")
  endif()
  if(NOT sources)
    message(FATAL_ERROR "caffe_add_plugin(${name}) has no source that this build of Caffe can use.")
  endif()

  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${name}_generated")
  get_target_property(kind Caffe::caffe TYPE)
  if(kind STREQUAL "SHARED_LIBRARY")
    add_library(${name} SHARED ${sources} "${folder}/stamp.cpp")
    target_link_libraries(${name} PRIVATE -Wl,--no-undefined)
    # Nothing refers to the layers, which register themselves.
    target_link_libraries(${name} INTERFACE
                          "-Wl,--push-state,--no-as-needed,$<TARGET_FILE:${name}>,--pop-state")
  else()
    add_library(${name} OBJECT ${sources} "${folder}/stamp.cpp")
  endif()
  target_link_libraries(${name} PUBLIC Caffe::caffe)
  # Hidden, so that a class may have the name of one in Caffe or in another plugin.
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON
                        CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden
                        CUDA_STANDARD 20 CUDA_RUNTIME_LIBRARY Shared)

  set(stamp "#include <caffe/plugin_stamp.hpp>\n")
  if(arg_SCHEMA)
    _caffe_add_plugin_schema(${name} "${arg_SCHEMA}" "${folder}")
  endif()
  file(GENERATE OUTPUT "${folder}/stamp.cpp" CONTENT "${stamp}")
endfunction()

cmake_policy(POP)

# The target `caffe_headers`, which fills `generated` with what follows from the schema: caffe.proto
# with the fields of FORK_SCHEMA, its C++ code, and the stamp that plugins are held to.

set(own_schema "${PROJECT_SOURCE_DIR}/src/caffe/proto/caffe.proto")
set(schema "${generated}/caffe/proto/caffe.proto")
set(stamp "${generated}/caffe/plugin_stamp.hpp")
file(MAKE_DIRECTORY "${generated}/caffe/proto")

if(FORK_SCHEMA)
  caffe_fork_paths(fork_schemas FORK_SCHEMA)
  get_target_property(protobuf_folders protobuf::libprotobuf INTERFACE_INCLUDE_DIRECTORIES)
  find_file(parser google/protobuf/compiler/parser.h PATHS ${protobuf_folders} NO_DEFAULT_PATH NO_CACHE)
  if(NOT parser)
    message(FATAL_ERROR "FORK_SCHEMA needs google/protobuf/compiler/parser.h. Install libprotoc-dev.")
  endif()
  add_executable(caffe_merge_schema "${PROJECT_SOURCE_DIR}/src/caffe/format/proto/merge/main.cpp")
  target_include_directories(caffe_merge_schema PRIVATE "${PROJECT_SOURCE_DIR}/include"
                             "${PROJECT_SOURCE_DIR}/src")
  target_link_libraries(caffe_merge_schema PRIVATE protobuf::libprotobuf)
  add_custom_command(OUTPUT "${schema}"
    COMMAND caffe_merge_schema "${schema}" "${own_schema}" ${fork_schemas}
    DEPENDS caffe_merge_schema "${own_schema}" ${fork_schemas} VERBATIM)
else()
  add_custom_command(OUTPUT "${schema}" COMMAND "${CMAKE_COMMAND}" -E copy "${own_schema}" "${schema}"
                     DEPENDS "${own_schema}" VERBATIM)
endif()

add_custom_command(
  OUTPUT "${generated}/caffe/proto/caffe.pb.cc" "${generated}/caffe/proto/caffe.pb.h"
  COMMAND protobuf::protoc "--cpp_out=${caffe_protoc_options}${generated}" "-I${generated}" caffe/proto/caffe.proto
  DEPENDS "${schema}" VERBATIM)

file(GLOB_RECURSE public_headers CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/include/*")
add_custom_command(OUTPUT "${stamp}"
  COMMAND "${CMAKE_COMMAND}" "-DGENERATED=${generated}" "-DVERSION=${PROJECT_VERSION}"
          -P "${CMAKE_CURRENT_LIST_DIR}/PluginStamp.cmake"
  DEPENDS ${public_headers} "${schema}" "${generated}/caffe/config.hpp"
          "${generated}/caffe/user_config.hpp" "${CMAKE_CURRENT_LIST_DIR}/PluginStamp.cmake"
          "${CMAKE_CURRENT_LIST_DIR}/plugin_stamp.hpp.in" VERBATIM)

add_custom_target(caffe_headers DEPENDS "${generated}/caffe/proto/caffe.pb.h" "${stamp}")

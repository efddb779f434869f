# Writes caffe/plugin_stamp.hpp under GENERATED, with the VERSION, the settings of config.hpp, and a
# digest of the schema and of each public header. Run by the build, with -P.

cmake_minimum_required(VERSION 3.22)

set(facts "")
foreach(config config.hpp user_config.hpp)
  file(STRINGS "${GENERATED}/caffe/${config}" lines REGEX "^(#define|/\\* #undef) [A-Za-z0-9_]+( \\*/)?$")
  foreach(line IN LISTS lines)
    string(REGEX REPLACE "^#define (.*)" "\\1=ON" line "${line}")
    string(REGEX REPLACE "^.*#undef ([^ ]*).*" "\\1=OFF" line "${line}")
    string(APPEND facts "  \"${line}\\n\" \\\n")
  endforeach()
endforeach()

macro(add_digest folder name)
  file(SHA256 "${folder}/${name}" digest)
  string(SUBSTRING "${digest}" 0 12 digest)
  string(APPEND facts "  \"${name}=${digest}\\n\" \\\n")
endmacro()

get_filename_component(public "${CMAKE_CURRENT_LIST_DIR}/../include" ABSOLUTE)
file(GLOB_RECURSE headers RELATIVE "${public}" "${public}/*.hpp" "${public}/*.h" "${public}/*.cuh")
foreach(header IN LISTS headers)
  add_digest("${public}" "${header}")
endforeach()
add_digest("${GENERATED}" caffe/proto/caffe.proto)

configure_file("${CMAKE_CURRENT_LIST_DIR}/plugin_stamp.hpp.in" "${GENERATED}/caffe/plugin_stamp.hpp" @ONLY)
file(TOUCH "${GENERATED}/caffe/plugin_stamp.hpp")

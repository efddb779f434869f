# CMAKE_UNITY_BUILD compiles several files of a folder as one. That takes a fraction of the time from
# scratch, and longer after an edit. File-local names are unique only within a folder, so targets
# take part by calling caffe_unify.

set(caffe_unity "${CMAKE_UNITY_BUILD}")
set(CMAKE_UNITY_BUILD OFF)

# Call it once the sources have their properties: one with flags of its own is compiled alone.
function(caffe_unify target)
  if(NOT caffe_unity)
    return()
  endif()
  set(batch_size 14)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  foreach(source IN LISTS sources)
    get_source_file_property(language "${source}" LANGUAGE)
    if(language STREQUAL CUDA)
      continue()
    endif()
    get_filename_component(path "${source}" ABSOLUTE)
    cmake_path(GET path PARENT_PATH folder)
    cmake_path(IS_PREFIX PROJECT_BINARY_DIR "${folder}" generated)
    if(generated)
      continue()
    endif()
    cmake_path(RELATIVE_PATH folder BASE_DIRECTORY "${PROJECT_SOURCE_DIR}")
    string(MAKE_C_IDENTIFIER "${folder}" group)
    list(LENGTH members_${group} place)
    list(APPEND members_${group} "${source}")
    math(EXPR batch "${place} / ${batch_size}")
    set_source_files_properties("${source}" PROPERTIES UNITY_GROUP ${group}_${batch})
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  # GCC takes every included file for a header, where a local type in a class would be a mistake.
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>")
  # The files are included by their whole paths, which would end up in the log's messages.
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:-fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=>")
endfunction()

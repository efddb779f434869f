# Each file here, and each folder, is one program. Scripts call them as NAME or as NAME.bin.

function(caffe_tool name folder)
  caffe_program(${name}_tool ${ARGN})
  set_target_properties(${name}_tool PROPERTIES OUTPUT_NAME ${name}
                        RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/${folder}")
  if(SKBUILD)
    return()
  endif()
  add_custom_command(TARGET ${name}_tool POST_BUILD
    COMMAND "${CMAKE_COMMAND}" -E create_symlink ${name} "${PROJECT_BINARY_DIR}/${folder}/${name}.bin")
endfunction()

file(GLOB programs CONFIGURE_DEPENDS *.cpp)
if(NOT USE_OPENCV)
  list(FILTER programs EXCLUDE REGEX "/convert_(image|anno)set.cpp$")
endif()
foreach(source IN LISTS programs)
  get_filename_component(name "${source}" NAME_WE)
  caffe_tool(${name} tools "${source}")
endforeach()
if(TARGET convert_annoset_tool)
  target_link_libraries(convert_annoset_tool PRIVATE caffe_markup_deps)
endif()

file(GLOB sources CONFIGURE_DEPENDS caffe/*.cpp)
if(sources)
  caffe_tool(caffe tools ${sources})
endif()

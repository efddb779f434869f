# What `cmake --install` copies, and the `uninstall` target. The installed files find each other by
# relative paths, so the prefix can be moved. docs/reference/installing.md has the layout.

if(CMAKE_INSTALL_PREFIX_INITIALIZED_TO_DEFAULT)
  set_property(CACHE CMAKE_INSTALL_PREFIX PROPERTY VALUE "${PROJECT_BINARY_DIR}/install")
endif()
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME Caffe)

set(package python/caffe)
if(SKBUILD)
  set(package .)
  set(namelink NAMELINK_SKIP)  # A wheel would hold a link as a second copy.
endif()

# Installs `target` in `folder`, from where it finds lib/ and the libraries that it was linked to.
function(caffe_install target folder)
  file(RELATIVE_PATH to_libraries "/${folder}" /lib)
  set_target_properties(${target} PROPERTIES INSTALL_RPATH "$ORIGIN/${to_libraries}"
                        INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS ${target} LIBRARY DESTINATION ${folder} ${namelink} RUNTIME DESTINATION ${folder}
          ARCHIVE DESTINATION ${folder})
  set(caffe_installed ${caffe_installed} ${target} PARENT_SCOPE)
endfunction()

foreach(library caffe caffe_rank caffe_mpi caffe_python)
  if(TARGET ${library})
    caffe_install(${library} lib)
  endif()
endforeach()

set(program_folders tools examples)
if(SKBUILD)
  set(program_folders "")
endif()
foreach(folder IN LISTS program_folders)
  get_directory_property(programs DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  list(FILTER programs INCLUDE REGEX "_tool$")
  foreach(program IN LISTS programs)
    caffe_install(${program} bin)
    install(FILES "$<TARGET_FILE:${program}>.bin" DESTINATION bin)
  endforeach()
endforeach()

install(DIRECTORY include/caffe "${PROJECT_BINARY_DIR}/include/caffe" DESTINATION include
        PATTERN "*.pb.cc" EXCLUDE)
install(FILES LICENSE DESTINATION share/Caffe)

if(TARGET pycaffe)
  # What is generated in python/caffe may be another build folder's, so this one's is taken.
  install(DIRECTORY python/caffe/ DESTINATION ${package}
          REGEX "/(__pycache__|imagenet|caffe\\.desc|[^/]*\\.so)$" EXCLUDE)
  caffe_install(pycaffe_core ${package})
  set(staged "$<TARGET_FILE_DIR:pycaffe_core>")
  install(FILES "${staged}/caffe.desc" DESTINATION ${package}/proto)
  install(FILES "${staged}/ilsvrc_2012_mean.npy" DESTINATION ${package}/imagenet)
  # For `caffe zoo`. Weights that were fetched into these folders stay behind.
  install(DIRECTORY models DESTINATION ${package} FILES_MATCHING
          REGEX "/(readme\\.md|deploy\\.prototxt|train_val\\.prototxt)$"
          PATTERN __pycache__ EXCLUDE)
endif()

if(SKBUILD)
  include(cmake/Wheel.cmake)
elseif(TARGET pycaffe)
  file(GLOB scripts CONFIGURE_DEPENDS python/[a-z]*.py)
  install(PROGRAMS ${scripts} DESTINATION python)
  install(FILES python/requirements.txt DESTINATION python)
endif()

include(cmake/Package.cmake)
install(FILES "${caffe_package_files}/CaffeConfig.cmake" "${PROJECT_BINARY_DIR}/CaffeConfigVersion.cmake"
              cmake/CaffePlugin.cmake DESTINATION share/Caffe)
if(NOT SKBUILD)
  install(FILES "${caffe_package_files}/caffe.pc" DESTINATION lib/pkgconfig)
endif()

add_custom_target(uninstall
  COMMAND "${CMAKE_COMMAND}" "-DMANIFEST=${PROJECT_BINARY_DIR}/install_manifest.txt"
          -P "${PROJECT_SOURCE_DIR}/cmake/Uninstall.cmake" VERBATIM)

# What differs when pip runs CMake. The prefix is then the Python package itself, and the programs are
# shared objects, which python/_caffe_programs.py starts.

if(NOT BUILD_SHARED_LIBS OR NOT TARGET pycaffe)
  message(FATAL_ERROR "pip needs BUILD_SHARED_LIBS and BUILD_python.")
endif()

# pyproject.toml lists the same programs.
foreach(name caffe compute_image_mean convert_annoset convert_cifar_data convert_imageset
             convert_mnist_data convert_mnist_siamese_data extract_features upgrade_net_proto_binary
             upgrade_net_proto_text upgrade_solver_proto_text)
  if(TARGET ${name}_tool)
    set_target_properties(${name}_tool PROPERTIES EXCLUDE_FROM_ALL OFF)
    caffe_install(${name}_tool bin)
  endif()
endforeach()
install(FILES python/_caffe_programs.py DESTINATION "${SKBUILD_PLATLIB_DIR}")
install(PROGRAMS python/draw_net.py python/scripts/caffe DESTINATION "${SKBUILD_SCRIPTS_DIR}")

# NVIDIA's wheels come before the system's CUDA.
if(NOT CPU_ONLY)
  foreach(folder cu${CUDAToolkit_VERSION_MAJOR} cudnn nccl)
    foreach(target IN LISTS caffe_installed)
      set(up ../..)
      if(target STREQUAL pycaffe_core)
        set(up ..)
      endif()
      set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH "$ORIGIN/${up}/nvidia/${folder}/lib")
    endforeach()
  endforeach()
endif()

# Usage: cmake -DMANIFEST=build/install_manifest.txt -P Uninstall.cmake
# Removes the files of the last installation, and those of Caffe's own folders that are then empty.
cmake_minimum_required(VERSION 3.22)

if(NOT EXISTS "${MANIFEST}")
  message(FATAL_ERROR "Nothing is installed from this build folder: there is no ${MANIFEST}.")
endif()
file(STRINGS "${MANIFEST}" files ENCODING UTF-8)
list(TRANSFORM files PREPEND "$ENV{DESTDIR}")

set(folders "")
foreach(path IN LISTS files)
  if(NOT EXISTS "${path}" AND NOT IS_SYMLINK "${path}")
    message(STATUS "Already gone: ${path}")
    continue()
  endif()
  message(STATUS "Removing: ${path}")
  file(REMOVE "${path}")
  if(EXISTS "${path}")
    message(FATAL_ERROR "${path} cannot be removed. Uninstall as the user who installed it.")
  endif()
  cmake_path(GET path PARENT_PATH folder)
  cmake_path(GET folder PARENT_PATH above)  # It may hold nothing but folders.
  list(APPEND folders "${folder}" "${above}")
endforeach()

# Python would import an empty python/caffe without complaint.
list(FILTER folders INCLUDE REGEX "/(include/caffe|python/caffe|share/Caffe)(/|$)")
list(REMOVE_DUPLICATES folders)
list(SORT folders ORDER DESCENDING)
foreach(folder IN LISTS folders)
  file(REMOVE_RECURSE "${folder}/__pycache__")
  # Only rmdir is sure to leave a folder in which the user keeps something.
  execute_process(COMMAND rmdir "${folder}" ERROR_QUIET)
endforeach()

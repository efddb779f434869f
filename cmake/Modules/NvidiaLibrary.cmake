# What FindCUDNN, FindNCCL and FindNVJPEG share.

include_guard()
include(FindPackageHandleStandardArgs)

# Sets `name`_INCLUDE_DIR and `name`_LIBRARY. If there are ROOTS it looks only there, so that a wrong
# one is not replaced by another copy; otherwise beside the CUDA toolkit and in the system.
function(find_nvidia_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" HEADER "LIBRARY;ROOTS")
  if(NOT "${arg_ROOTS}" STREQUAL "${${name}_SEARCHED_ROOTS}")
    unset(${name}_INCLUDE_DIR CACHE)
    unset(${name}_LIBRARY CACHE)
    set(${name}_SEARCHED_ROOTS "${arg_ROOTS}" CACHE INTERNAL "")
  endif()
  if(arg_ROOTS)
    set(places PATHS ${arg_ROOTS} NO_DEFAULT_PATH)
  else()
    set(places HINTS ${CUDAToolkit_INCLUDE_DIRS} ${CUDAToolkit_LIBRARY_DIR})
  endif()
  set(target "targets/${CMAKE_SYSTEM_PROCESSOR}-linux")
  find_path(${name}_INCLUDE_DIR ${arg_HEADER} ${places}
            PATH_SUFFIXES include "include/${CMAKE_LIBRARY_ARCHITECTURE}" "${target}/include")
  find_library(${name}_LIBRARY NAMES ${arg_LIBRARY} ${places}
               PATH_SUFFIXES lib lib64 "lib/${CMAKE_LIBRARY_ARCHITECTURE}" "${target}/lib")
endfunction()

# Sets `name`_VERSION from the three macros in `header` that match `macros`.
function(read_nvidia_version name header macros)
  if(EXISTS "${${name}_INCLUDE_DIR}/${header}")
    file(STRINGS "${${name}_INCLUDE_DIR}/${header}" parts REGEX "^#define ${macros} ")
    list(TRANSFORM parts REPLACE "[^0-9]" "")
    list(JOIN parts . version)
    set(${name}_VERSION "${version}" PARENT_SCOPE)
  endif()
endfunction()

function(import_nvidia_library name target)
  if(${name}_FOUND AND NOT TARGET ${target})
    add_library(${target} UNKNOWN IMPORTED)
    set_target_properties(${target} PROPERTIES IMPORTED_LOCATION "${${name}_LIBRARY}"
                          INTERFACE_INCLUDE_DIRECTORIES "${${name}_INCLUDE_DIR}")
  endif()
endfunction()

# What the build type MinSizeRel does beyond -Os. Names and relocations would be a third of the library.

if(NOT CMAKE_BUILD_TYPE STREQUAL MinSizeRel)
  return()
endif()

set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-ffunction-sections;-fdata-sections;-fno-asynchronous-unwind-tables>")
add_link_options(LINKER:--gc-sections)
add_compile_definitions(CAFFE_SMALL)
# Messages are read, written and copied by reflection, and not by code of their own.
set(caffe_protoc_options code_size:)
add_compile_options("$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-fno-align-functions;-fno-align-jumps;-fno-reorder-blocks-and-partition>")
if(CPU_ONLY AND BUILD_SHARED_LIBS)
  include(CheckIPOSupported)
  check_ipo_supported(RESULT CMAKE_INTERPROCEDURAL_OPTIMIZATION LANGUAGES CXX)
endif()
set(caffe_library_link_options LINKER:-Bsymbolic-functions LINKER:--sort-section=alignment
    "LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/small_library.map" $<$<CXX_COMPILER_ID:GNU>:-flto-partition=one>)

# A linker may write packed relocations for a C library that cannot read them.
include(CheckCXXSourceCompiles)
set(CMAKE_REQUIRED_LINK_OPTIONS LINKER:-z,pack-relative-relocs LINKER:--fatal-warnings)
check_cxx_source_compiles("#include <features.h>\nint main() { static_assert(__GLIBC_PREREQ(2, 36)); }"
                          CAFFE_PACKS_RELOCATIONS)
unset(CMAKE_REQUIRED_LINK_OPTIONS)
if(CAFFE_PACKS_RELOCATIONS)
  list(APPEND caffe_library_link_options LINKER:-z,pack-relative-relocs)
endif()

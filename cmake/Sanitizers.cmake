# Builds that check themselves as they run. scripts/sanitize makes and uses them.

set(SANITIZE "" CACHE STRING "address (with undefined behaviour, and with Clang libFuzzer) or thread")
if(NOT SANITIZE)
  return()
endif()
if(NOT CPU_ONLY)
  message(FATAL_ERROR "SANITIZE needs CPU_ONLY=ON.")
endif()

if(SANITIZE STREQUAL "address")
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
  # Indices beyond a container's size but within its capacity escape AddressSanitizer.
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
elseif(SANITIZE STREQUAL "thread")
  set(sanitizers -fsanitize=thread)
else()
  message(FATAL_ERROR "SANITIZE is \"${SANITIZE}\"; use address or thread.")
endif()
add_compile_options(${sanitizers} -g1 -fno-omit-frame-pointer)
add_link_options(${sanitizers})

# The kernels ask for -O3 only in the usual build types.
set(CMAKE_BUILD_TYPE Sanitize)
set(CMAKE_CXX_FLAGS_SANITIZE "-O1")

if(SANITIZE STREQUAL "address" AND CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  # Coverage would only slow the kernels and the tests down.
  set(unfuzzed caffe_kernels caffe_test pycaffe_core)
  list(JOIN unfuzzed "$<SEMICOLON>" unfuzzed)
  add_compile_options("$<$<NOT:$<IN_LIST:$<TARGET_PROPERTY:NAME>,${unfuzzed}>>:-fsanitize=fuzzer-no-link>")
  # A shared runtime can be preloaded into Python.
  execute_process(COMMAND "${CMAKE_CXX_COMPILER}" --print-runtime-dir
                  OUTPUT_VARIABLE runtime_folder OUTPUT_STRIP_TRAILING_WHITESPACE)
  add_link_options(-shared-libasan "LINKER:-rpath,${runtime_folder}")
  # By its path, since -fsanitize=fuzzer would put libstdc++ ahead of that runtime.
  find_library(caffe_libfuzzer NAMES clang_rt.fuzzer-${CMAKE_SYSTEM_PROCESSOR} clang_rt.fuzzer
               PATHS "${runtime_folder}" NO_DEFAULT_PATH NO_CACHE REQUIRED)
endif()

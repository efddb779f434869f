// libcaffe_rank.so, which NCCL::Run preloads into new processes of the calling program. They need
// its static initialisers, which register its layers and solvers, but must not run its main again.
// So this hands the C library CaffeRankMain (train/ranks/spawned_rank.cpp) in the place of main.
#include <dlfcn.h>

#include <cstdio>

namespace {

using Main = int (*)(int, char**, char**);

/// The only argument is the path of libcaffe.
int RunRank(int /*argc*/, char** argv, char** /*environment*/) {
  void* library = dlopen(argv[1], RTLD_NOW | RTLD_GLOBAL);
  void* entry = library != nullptr ? dlsym(library, "CaffeRankMain") : nullptr;
  if (entry != nullptr) return reinterpret_cast<int (*)(const char*)>(entry)(argv[0]);
  static_cast<void>(std::fprintf(stderr, "a rank cannot start: %s\n", dlerror()));
  return 1;
}

}  // namespace

// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming): glibc's own name.
extern "C" int __libc_start_main(Main /*main*/, int argc, char** argv, void* init, void* fini,
                                 void* loader_fini, void* stack_end) {
  const auto start =
      reinterpret_cast<decltype(&__libc_start_main)>(dlsym(RTLD_NEXT, "__libc_start_main"));
  return start(RunRank, argc, argv, init, fini, loader_fini, stack_end);
}

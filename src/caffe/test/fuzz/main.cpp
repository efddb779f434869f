// caffe_fuzz --target=NAME, and then one of:
//   --seeded=N         runs N mutations of the seeds, the same ones each time
//   --write_seeds=DIR  saves the seeds as files
//   libFuzzer's own arguments, in a build with Clang and SANITIZE=address
#include <sys/resource.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <iostream>
#include <random>

#include "caffe/util/io.hpp"
#include "target.hpp"

namespace caffe::fuzz {

void Require(bool holds, const char* property) {
  if (holds) return;
  std::cerr << "This does not hold: " << property << '\n';
  std::abort();
}

std::string Saved(const std::string& name, std::string_view bytes) {
  unlink(name.c_str());  // Some file systems flush a file that is truncated and written again.
  std::ofstream file(name, std::ios::binary);
  Require((file << bytes << std::flush).good(), "the scratch folder is writable");
  return name;
}

namespace {

namespace fs = std::filesystem;

class Session {
 public:
  explicit Session(const std::string& name) {
    const std::map<std::string, Target (*)()> targets = {
        {"prototxt", PrototxtTarget},  {"weights", WeightsTarget}, {"images", ImageTarget},
        {"lists", ListTarget},         {"records", RecordTarget},  {"nets", NetTarget},
        {"detection", DetectionTarget}};
    if (!targets.contains(name)) {
      throw Error("give --target=prototxt, weights, images, lists, records, detection or nets");
    }
    MakeTempDir(&scratch_);
    fs::current_path(scratch_);
    target_ = targets.at(name)();
    fs::current_path(home_);
  }
  ~Session() {
    std::error_code ignored;
    fs::remove_all(scratch_, ignored);
  }

  std::vector<std::string> Seeds() const {
    std::vector<std::string> seeds;
    for (size_t i = 0; i < target_.size(); ++i) {
      for (const std::string& seed : target_[i].seeds) seeds.push_back(static_cast<char>(i) + seed);
    }
    return seeds;
  }

  /// Returns the reason if the input is refused.
  std::optional<std::string> Run(std::string_view input) const {
    std::optional<std::string> refusal;
    fs::current_path(scratch_);
    Caffe::set_random_seed(1);
    try {
      Choices choices(input);
      const Parser& parser = choices.Among(target_);
      parser.run(choices.rest());
    } catch (const Error& error) {
      refusal = error.what();
    }
    fs::current_path(home_);
    return refusal;
  }

 private:
  fs::path home_ = fs::current_path();
  std::string scratch_;
  Target target_;
};

std::unique_ptr<Session> session;

std::string Mutated(const std::vector<std::string>& seeds, std::mt19937& random) {
  std::string input = seeds[random() % seeds.size()];
  for (auto edits = 1 + random() % 3; edits > 0; --edits) {
    // Headers are short and come first, so half of the edits go there.
    const size_t reach = random() % 2 == 0 ? input.size() : std::min<size_t>(input.size(), 160);
    const size_t at = 1 + random() % reach;
    const std::string& other = seeds[random() % seeds.size()];
    const size_t from = random() % other.size();
    const size_t length = 1 + random() % 12;
    constexpr char kEdges[] = {0, 1, 0x7f, '\x80', '\xff', '\n', ' ', '9'};
    switch (random() % 6) {
      case 0:
        input.erase(at, length);
        break;
      case 1:
        input.insert(at, other, from, length);
        break;
      case 2:
        input.replace(at, 1, 1, kEdges[from % std::size(kEdges)]);
        break;
      case 3:
        for (size_t i = 0; i < length; ++i) input += static_cast<char>(random());
        break;
      default:
        input.replace(at, 1, 1, static_cast<char>(random()));
    }
  }
  return input;
}

/// A net may ask for gigabytes, and should meet its allocator's refusal. AddressSanitizer has an
/// option for that, below.
void LimitMemory() {
#ifndef CAFFE_SANITIZED
  constexpr rlim_t kRoom = rlim_t{512} << 20;
  rlim_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages >> pages >> pages >> pages >> pages;
  rlimit limit{};
  getrlimit(RLIMIT_DATA, &limit);
  limit.rlim_cur = std::min(limit.rlim_cur, pages * sysconf(_SC_PAGESIZE) + kRoom);
  setrlimit(RLIMIT_DATA, &limit);
#endif
}

void RunSeeded(int runs) {
  LimitMemory();
  const std::vector<std::string> seeds = session->Seeds();
  for (size_t i = 0; i < seeds.size(); ++i) {
    if (const auto refusal = session->Run(seeds[i]))
      throw Error("seed ", i, " is refused: ", *refusal);
  }
  std::mt19937 random(runs);
  int refused = 0;
  for (int run = 0; run < runs; ++run) refused += session->Run(Mutated(seeds, random)) ? 1 : 0;
  std::cout << runs - refused << " accepted, " << refused << " refused\n";
}

/// Returns whether there is nothing left for libFuzzer to do.
bool Start(const std::vector<std::string>& arguments) {
  const auto option = [&](const std::string& prefix) {
    for (const std::string& argument : arguments) {
      if (argument.starts_with(prefix)) return argument.substr(prefix.size());
    }
    return std::string();
  };
  FLAGS_minloglevel = google::GLOG_FATAL;
  session = std::make_unique<Session>(option("--target="));
  const std::string folder = option("--write_seeds=");
  const std::string runs = option("--seeded=");
  if (!folder.empty()) {
    fs::create_directories(folder);
    for (int i = 0; const std::string& seed : session->Seeds())
      Saved(Text(folder, "/seed", i++), seed);
  }
  if (!runs.empty()) RunSeeded(std::stoi(runs));
  return !folder.empty() || !runs.empty();
}

}  // namespace
}  // namespace caffe::fuzz

// NOLINTBEGIN(readability-identifier-naming, bugprone-reserved-identifier): the tools set the
// names.
extern "C" const char* __asan_default_options() {
  return "allocator_may_return_null=1:max_allocation_size_mb=96";
}

extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  try {
    if (caffe::fuzz::Start({*argv + 1, *argv + *argc})) std::exit(0);
  } catch (const caffe::Error& error) {
    std::cerr << error.what() << '\n';
    std::exit(1);
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  caffe::fuzz::session->Run({reinterpret_cast<const char*>(data), size});
  return 0;
}
// NOLINTEND(readability-identifier-naming, bugprone-reserved-identifier)

#ifndef CAFFE_LIBFUZZER
int main(int argc, char** argv) {
  LLVMFuzzerInitialize(&argc, &argv);
  std::cerr << "This build has no libFuzzer; give --seeded=N or --write_seeds=DIR.\n";
  return 1;
}
#endif

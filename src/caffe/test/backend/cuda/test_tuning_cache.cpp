#include "caffe/config.hpp"

#ifndef CPU_ONLY

#include "caffe/backend/cuda/tuning/tuning_cache.hpp"
#include "caffe/test/support/file_fixture.hpp"

namespace caffe::core::cuda {
namespace {

using TuningCacheFile = file_test::InScratchFolder;
constexpr const char* kCacheFile = "new/tuning.tsv";

TEST_F(TuningCacheFile, KeepsTheLastChoice) {
  TuningCache(kCacheFile).Add("a", {"first", 1});
  TuningCache(kCacheFile).Add("a", {"second", 2, 3, "second engine 5"});

  const std::optional<TuningCache::Choice> found = TuningCache(kCacheFile).Find("a");
  ASSERT_TRUE(found);
  EXPECT_EQ(std::tie(found->family, found->index, found->halvings, found->note),
            std::tuple("second", 2, 3, "second engine 5"));
  EXPECT_FALSE(TuningCache(kCacheFile).Find("b"));
}

TEST_F(TuningCacheFile, IsWrittenAnewWithoutWhatIsDamaged) {
  TuningCache(kCacheFile).Add("kept", {"family", 1});
  const string whole = ReadFile(kCacheFile);
  TuningCache(kCacheFile).Add("lost", {"family", 7});
  const string second = ReadFile(kCacheFile).substr(whole.size());
  string changed = second;
  changed[changed.find('7')] = '6';

  for (const string& damage : {changed, second.substr(0, second.size() - 1), second.substr(0, 9),
                               string("lost\tfamily\t7\n"), string("\0\xff\n\n", 4)}) {
    std::ofstream(kCacheFile) << whole << damage;
    TuningCache cache(kCacheFile);
    EXPECT_TRUE(cache.Find("kept"));
    EXPECT_FALSE(cache.Find("lost"));
    EXPECT_EQ(ReadFile(kCacheFile), whole);
  }
}

TEST_F(TuningCacheFile, ServesFromMemoryIfItCannotBeWritten) {
  std::filesystem::create_directories(kCacheFile);
  TuningCache cache(kCacheFile);
  cache.Add("a", {"family", 1});
  EXPECT_TRUE(cache.Find("a"));
}

}  // namespace
}  // namespace caffe::core::cuda

#endif  // CPU_ONLY

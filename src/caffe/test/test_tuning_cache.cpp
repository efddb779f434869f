#include "caffe/config.hpp"

#ifndef CPU_ONLY

#include "caffe/backend/cuda/tuning_cache.hpp"
#include "caffe/test/file_fixture.hpp"

namespace caffe::core::cuda {
namespace {

class TuningCacheFile : public testing::Test {
 protected:
  void SetUp() override { MakeTempDir(&folder_); }
  void TearDown() override { std::filesystem::remove_all(folder_); }
  string file() const { return folder_ + "/new/tuning.tsv"; }

  string folder_;
};

TEST_F(TuningCacheFile, KeepsTheLastChoice) {
  TuningCache(file()).Add("a", {"first", 1});
  TuningCache(file()).Add("a", {"second", 2, 3, "second engine 5"});

  const std::optional<TuningCache::Choice> found = TuningCache(file()).Find("a");
  ASSERT_TRUE(found);
  EXPECT_EQ(std::tie(found->family, found->index, found->halvings, found->note),
            std::tuple("second", 2, 3, "second engine 5"));
  EXPECT_FALSE(TuningCache(file()).Find("b"));
}

TEST_F(TuningCacheFile, IsWrittenAnewWithoutWhatIsDamaged) {
  TuningCache(file()).Add("kept", {"family", 1});
  const string whole = ReadFile(file());
  TuningCache(file()).Add("lost", {"family", 7});
  const string second = ReadFile(file()).substr(whole.size());
  string changed = second;
  changed[changed.find('7')] = '6';

  for (const string& damage : {changed, second.substr(0, second.size() - 1), second.substr(0, 9),
                               string("lost\tfamily\t7\n"), string("\0\xff\n\n", 4)}) {
    std::ofstream(file(), std::ios::app) << damage;
    TuningCache cache(file());
    EXPECT_TRUE(cache.Find("kept"));
    EXPECT_FALSE(cache.Find("lost"));
    EXPECT_EQ(ReadFile(file()), whole);
  }
}

TEST_F(TuningCacheFile, ServesFromMemoryIfItCannotBeWritten) {
  std::filesystem::create_directories(file());
  TuningCache cache(file());
  cache.Add("a", {"family", 1});
  EXPECT_TRUE(cache.Find("a"));
}

}  // namespace
}  // namespace caffe::core::cuda

#endif  // CPU_ONLY

#include <fstream>
#include <random>

#include "caffe/device/cpus.hpp"
#include "caffe/test/support/file_fixture.hpp"

namespace caffe::core {
namespace {

class CpuQuotaTest : public file_test::InScratchFolder {
 protected:
  static void Put(const std::filesystem::path& file, const std::string& text) {
    std::filesystem::create_directories(file.parent_path());
    std::ofstream(file) << text;
  }
};

TEST_F(CpuQuotaTest, IsTheLowestOfAllLevelsRoundedUp) {
  EXPECT_EQ(CpuQuota("."), std::nullopt);
  Put("proc/self/cgroup", "0::/pods/a:b\n");
  Put("sys/fs/cgroup/pods/a:b/cpu.max", "max 100000\n");
  EXPECT_EQ(CpuQuota("."), std::nullopt);
  Put("sys/fs/cgroup/pods/cpu.max", "650000 100000\n");
  EXPECT_EQ(CpuQuota("."), 7);
  Put("sys/fs/cgroup/pods/a:b/cpu.max", "10000 50000\n");
  EXPECT_EQ(CpuQuota("."), 1);
}

TEST_F(CpuQuotaTest, ReadsVersionOneInAContainerThatSeesOnlyItsOwnGroup) {
  Put("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/abc\n0::/\n");
  Put("sys/fs/cgroup/cpu/other/cpu.cfs_quota_us", "100000\n");
  Put("sys/fs/cgroup/cpu/other/cpu.cfs_period_us", "100000\n");
  Put("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  Put("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(CpuQuota("."), std::nullopt);
  Put("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "300000\n");
  EXPECT_EQ(CpuQuota("."), 3);
}

TEST_F(CpuQuotaTest, RandomTextGivesNothingOrAPositiveCount) {
  const std::array words = {"0", ":",  "::",  "/",     "cpu",    "\n",
                            " ", "-1", "max", "1e999", "1e-300", "7"};
  std::mt19937 random(1);
  const auto noise = [&] {
    std::string text;
    while (random() % 8 != 0) text += words[random() % words.size()];
    return text;
  };
  for (int trial = 0; trial < 500; ++trial) {
    Put("proc/self/cgroup", noise() + "\n0::/" + noise());
    Put("sys/fs/cgroup/cpu.max", noise() + ' ' + noise());
    EXPECT_GE(CpuQuota(".").value_or(1), 1);
  }
}

}  // namespace
}  // namespace caffe::core

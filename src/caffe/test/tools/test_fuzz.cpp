// Short seeded runs of the fuzzing targets in fuzz/.
#include <cstdio>

#include "caffe/test/support/file_fixture.hpp"

namespace caffe::file_test {

class SeededFuzzTest : public testing::TestWithParam<std::pair<const char*, int>> {};

TEST_P(SeededFuzzTest, EachInputIsReadOrRefusedWithAnError) {
  const auto [target, runs] = GetParam();
  const auto program =
      std::filesystem::read_symlink("/proc/self/exe").replace_filename("caffe_fuzz");
  FILE* output =
      popen(Text("OMP_NUM_THREADS=1 '", program.string(), "' --target=", target, " --seeded=", runs)
                .c_str(),
            "r");
  ASSERT_NE(output, nullptr);
  int accepted = 0;
  int refused = 0;
  EXPECT_EQ(std::fscanf(output, "%d accepted, %d refused", &accepted, &refused), 2);
  EXPECT_EQ(pclose(output), 0);
  EXPECT_GT(accepted, runs / 100);
  EXPECT_GT(refused, runs / 100);
}

INSTANTIATE_TEST_SUITE_P(Parsers, SeededFuzzTest,
                         testing::Values(std::pair("prototxt", 10000), std::pair("weights", 3000),
                                         std::pair("images", 5000), std::pair("lists", 5000),
                                         std::pair("records", 5000), std::pair("detection", 5000),
                                         std::pair("nets", 1500)),
                         [](const auto& run) { return run.param.first; });

}  // namespace caffe::file_test

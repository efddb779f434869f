#include "caffe/test/support/data_fixture.hpp"

namespace caffe::data_test {

class WindowDataTest : public InEachMode {
 protected:
  /// `windows` are lines for one image of 12 rows and 14 columns.
  static void WriteWindows(const string& windows) {
    Write("an image.png", core::EncodeImage(Matrix(0, {3, 12, 14}), "png"));
    Write("windows",
          Text("# 0\nan image.png\n3\n12\n14\n", std::ranges::count(windows, '\n'), "\n", windows));
  }

  static string Windows(const string& transform, const string& options) {
    return Text("type: 'WindowData' transform_param { ", transform,
                " } window_data_param { source: 'windows' ", options, " }");
  }
};

TEST_P(WindowDataTest, PutsBackgroundFirstAndSubtractsTheCentreOfTheMean) {
  WriteWindows("7 0.5 1 2 4 5\n8 0.4 0 0 3 3\n9 0.1 10 8 13 11\n");
  WriteMean("mean", {3, 6, 9});
  for (const char* cache : {"false", "true"}) {
    Feed<double> feed(Windows(
        "crop_size: 4 mean_file: 'mean'",
        Text("batch_size: 5 fg_fraction: 0.5 bg_threshold: 0.3 scale: 2 cache_images: ", cache)));
    const auto expected = [](int top, int left) {
      return Tabulate({3, 4, 4}, [=](int c, int y, int x) {
        return 2 * (Pixel(0, c, top + y, left + x) - Mean(c, 1 + y, 2 + x));
      });
    };
    ASSERT_THAT(feed.Next(), ElementsAre(0, 0, 0, 7, 7));
    for (int n = 0; n < 5; ++n)
      EXPECT_EQ(Item(feed.data, n), n < 3 ? expected(8, 10) : expected(2, 1));
  }
}

TEST_P(WindowDataTest, GoesOnFromAPosition) {
  WriteWindows("1 1 0 0 1 1\n2 1 4 0 5 1\n3 0 8 0 9 1\n");
  ExpectResumes(Windows("crop_size: 2 mirror: true", "batch_size: 8 fg_fraction: 0.5"));
}

TEST_P(WindowDataTest, DrawsWindowsAndMirrorsEvenly) {
  WriteWindows("1 1 0 0 1 1\n2 1 4 0 5 1\n3 1 8 0 9 1\n");
  Feed feed(
      Windows("crop_size: 2 mirror: true", "batch_size: 60 fg_fraction: 1 cache_images: true"));
  map<pair<int, int>, int> counts;
  for (int batch = 0; batch < 20; ++batch) {
    const vector<int> labels = feed.Next();
    for (int n = 0; n < 60; ++n) ++counts[{labels[n], feed.data.data_at(n, 0, 0, 0)}];
  }
  EXPECT_EQ(counts.size(), 6);
  for (const pair<int, int>& outcome :
       vector<pair<int, int>>{{1, 0}, {1, 1}, {2, 4}, {2, 5}, {3, 8}, {3, 9}}) {
    EXPECT_NEAR(counts[outcome], 200, 55);
  }
}

TEST_P(WindowDataTest, ContextBeyondTheImageIsZero) {
  // A 4x2 window centred on (2, 3) becomes a square, and doubles: columns -2 to 6, rows -1 to 7.
  Write("flat.png", core::EncodeImage(cv::Mat(12, 14, CV_8UC1, cv::Scalar(50)), "png"));
  Write("windows", "# 0 flat.png 1 12 14 1 1 1.0 0 2 3 3");
  Feed feed(Windows("crop_size: 36 mean_value: 10 mirror: true",
                    "batch_size: 16 fg_fraction: 1 context_pad: 9 crop_mode: 'square'"));
  feed.Next();
  set<vector<double>> seen;
  for (int n = 0; n < 16; ++n) seen.insert(Item(feed.data, n));
  EXPECT_THAT(
      seen,
      testing::UnorderedElementsAre(
          Tabulate({1, 36, 36}, [](int, int y, int x) { return y >= 4 && x >= 8 ? 40 : 0; }),
          Tabulate({1, 36, 36}, [](int, int y, int x) { return y >= 4 && x < 28 ? 40 : 0; })));
}

TEST_P(WindowDataTest, NamesWhatIsWrong) {
  const auto run = [](const string& windows, const string& options,
                      const string& transform = "crop_size: 4") {
    return [=] {
      WriteWindows(windows);
      Feed(Windows(transform, "batch_size: 2 " + options)).Next();
    };
  };
  const string good = "1 1 0 0 3 3\n";
  EXPECT_THAT(run(good, "fg_fraction: 1", ""), FailsWith("crop_size", "is 0"));
  EXPECT_THAT(run(good, "fg_fraction: 1.5"), FailsWith("fg_fraction is 1.5"));
  EXPECT_THAT(run(good, "context_pad: 2"), FailsWith("context_pad is 2"));
  EXPECT_THAT(run(good, "crop_mode: 'sqare'"), FailsWith("sqare"));
  EXPECT_THAT(run(good, ""), FailsWith("bg_threshold"));
  EXPECT_THAT(run("1 0 0 0 3 3\n", "fg_fraction: 0.5"), FailsWith("fg_threshold"));
  EXPECT_THAT(run("0 1 0 0 3 3\n", ""), FailsWith("windows:7", "label 0"));
  EXPECT_THAT(run("1 1 0 0 3.5 3\n", ""), FailsWith("windows:7", "x2", "3.5"));
  EXPECT_THAT(run("1 1 0 0 3\n", ""), FailsWith("windows:7", "ends", "y2"));
  EXPECT_THAT(run("1 1 0 0 14 3\n", "fg_fraction: 1"),
              FailsWith("windows:7", "(14, 3)", "14 wide"));
  EXPECT_THAT(run("1 1 90 0 93 3\n", "fg_fraction: 1 context_pad: 1"), FailsWith("lies outside"));
  EXPECT_THAT(run("1 1 5 0 3 3\n", "fg_fraction: 1"), FailsWith("no pixel"));
  EXPECT_THAT(run(good, "fg_fraction: 1 root_folder: 'gone/'"), FailsWith("gone/an image.png"));
}

CAFFE_TEST_IN_EACH_MODE(WindowDataTest);

}  // namespace caffe::data_test

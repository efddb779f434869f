// The HDF5Data and HDF5Output layers.
#include <numeric>

#include "caffe/format/hdf5/hdf5_file.hpp"
#include "caffe/test/support/data_fixture.hpp"

namespace caffe::data_test {

class Hdf5LayerTest : public InEachMode {
 protected:
  /// Row i of "y" is `first` + i, and the values of "x" count up from `width` times that.
  static void WriteRows(const string& path, int first, int rows, int width = 2,
                        int extra_labels = 0) {
    vector<double> x(rows * width);
    vector<int> y(rows + extra_labels);
    std::iota(x.begin(), x.end(), first * width);
    std::iota(y.begin(), y.end(), first);
    core::WriteHdf5File(path, [&](hid_t file) {
      core::WriteHdf5Values(file, "x", {rows, width}, x.data());
      core::WriteHdf5Values(file, "y", {rows + extra_labels}, y.data());
    });
  }

  static string Reader(const string& options, const char* phase = "TRAIN") {
    return Text("type: 'HDF5Data' top: 'x' top: 'y' phase: ", phase,
                " hdf5_data_param { source: 'list' ", options, " }");
  }

  void SetUp() override {
    InEachMode::SetUp();
    WriteRows("a.h5", 0, 3);
    WriteRows("b b.h5", 3, 2);
    Write("list", "a.h5\r\n\r\nb b.h5 \r\n");
  }
};

TEST_P(Hdf5LayerTest, BatchesSpanFilesAndWrap) {
  Feed<double> feed(Reader("batch_size: 4"));
  EXPECT_THAT(feed.data.shape(), ElementsAre(4, 2));
  EXPECT_THAT(feed.label.shape(), ElementsAre(4));
  EXPECT_THAT(feed.Next(2), ElementsAre(0, 1, 2, 3, 4, 0, 1, 2));
  EXPECT_THAT(Item(feed.data, 0), ElementsAre(8, 9));
}

TEST_P(Hdf5LayerTest, ShufflesFilesAndRowsEachEpoch) {
  Feed feed(Reader("batch_size: 5 shuffle: true"));
  set<vector<int>> orders;
  for (int epoch = 0; epoch < 250; ++epoch) {
    const vector<int> ids = feed.Next();
    ASSERT_THAT(ids, testing::UnorderedElementsAre(0, 1, 2, 3, 4));
    ASSERT_THAT(Item(feed.data, 3), ElementsAre(2 * ids[3], 2 * ids[3] + 1));
    orders.insert(ids);
  }
  EXPECT_EQ(orders.size(), 2 * 6 * 2);
}

TEST_P(Hdf5LayerTest, RanksShareOutTrainingRowsOnly) {
  SetRank(1, 2);
  EXPECT_THAT(Feed(Reader("batch_size: 2")).Next(3), ElementsAre(1, 3, 0, 2, 4, 1));
  EXPECT_THAT(Feed(Reader("batch_size: 2", "TEST")).Next(), ElementsAre(0, 1));
}

TEST_P(Hdf5LayerTest, GoesOnFromAPosition) {
  ExpectResumes(Reader("batch_size: 2"));
  ExpectResumes(Reader("batch_size: 3 shuffle: true"));
  SetRank(1, 2);
  ExpectResumes(Reader("batch_size: 3 shuffle: true"));
}

TEST_P(Hdf5LayerTest, NamesWhatIsWrongWithAFile) {
  const auto read = [] { Feed(Reader("batch_size: 4")).Next(); };
  WriteRows("b b.h5", 3, 2, /*width=*/5);
  EXPECT_THAT(read, FailsWith("list:3", "b b.h5", "is 5", "is 2"));
  WriteRows("b b.h5", 3, 2, 2, /*extra_labels=*/1);
  EXPECT_THAT(read, FailsWith("list:3", "3 rows", "has 2"));
  std::filesystem::remove("b b.h5");
  EXPECT_THAT(read, FailsWith("list:3", "b b.h5"));
  EXPECT_THAT([] { Feed{"top: 'z' " + Reader("batch_size: 1")}; }, FailsWith("3 names"));
  EXPECT_THAT(
      [] {
        Feed("type: 'HDF5Data' top: 'pixels' hdf5_data_param { source: 'list' batch_size: 1 }", 1);
      },
      FailsWith("list:1", "pixels"));
  EXPECT_THAT([] { Feed{Reader("")}; }, FailsWith("batch_size is 0"));
  EXPECT_THAT([] { Feed{Reader("batch_size: 1") + " transform_param { scale: 2 }"}; },
              FailsWith("transform_param"));
  Write("list", "\n");
  EXPECT_THAT(read, FailsWith("list is empty"));
  WriteRows("list", 0, 1);
  EXPECT_THAT(read, FailsWith("is an HDF5 file"));
}

TEST_P(Hdf5LayerTest, OutputAppendsEveryBatch) {
  Feed<double> source(Reader("batch_size: 2"));
  const auto writer = LayerRegistry<double>::CreateLayer(
      Parse<LayerParameter>("type: 'HDF5Output' hdf5_output_param { file_name: 'out.h5' }"));
  writer->SetUp(source.tops, {});
  for (int batch = 0; batch < 3; ++batch) {
    source.Next();
    writer->Forward(source.tops, {});
  }
  source.label.Reshape(vector<int>{2, 7});
  EXPECT_THAT([&] { writer->Forward(source.tops, {}); }, FailsWith("2x7x1x1", "6x1x1x1"));
  source.label.Reshape(vector<int>{3});
  EXPECT_THAT([&] { writer->Forward(source.tops, {}); }, FailsWith("2 rows", "have 3"));

  const core::Hdf5Id file = core::OpenHdf5File("out.h5");
  ASSERT_THAT(core::Hdf5Shape(file, "data"), ElementsAre(6, 2, 1, 1));
  vector<double> data(12);
  vector<double> labels(6);
  core::ReadHdf5Values(file, "data", data.data(), data.size());
  core::ReadHdf5Values(file, "label", labels.data(), labels.size());
  EXPECT_THAT(data, ElementsAre(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 0, 1));
  EXPECT_THAT(labels, ElementsAre(0, 1, 2, 3, 4, 0));
}

CAFFE_TEST_IN_EACH_MODE(Hdf5LayerTest);

}  // namespace caffe::data_test

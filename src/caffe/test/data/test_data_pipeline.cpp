// How the Data and ImageData layers go through their sources, and how they fail.
#include <sys/wait.h>
#include <unistd.h>

#include <numeric>

#include "caffe/compiler/runtime/storage.hpp"
#include "caffe/test/support/data_fixture.hpp"

namespace caffe::data_test {

class DataPipelineTest : public InEachMode {
 protected:
  static constexpr ImageShape kShape{3, 4, 5};

  /// Writes "images/ID.png", and "list.txt" with the names and a blank line before each.
  static void WriteImages(int count) {
    std::filesystem::create_directory("images");
    string list;
    for (int id = 0; id < count; ++id) {
      Write(Text("images/", id, ".png"), core::EncodeImage(Matrix(id, kShape), "png"));
      list += Text("\n", id, ".png ", id, "\n");
    }
    Write("list.txt", list);
  }

  static string ImageText(const string& options) {
    return Text("type: 'ImageData' image_data_param { source: 'list.txt' root_folder: 'images/' ",
                options, " }");
  }
};

TEST_P(DataPipelineTest, GoesRoundEitherBackendAtAnyDepth) {
  WriteDatabase("LMDB", Records(5, kShape));
  WriteDatabase("LEVELDB", Records(5, kShape), "leveldb");
  for (const char* backend : {"LMDB", "LEVELDB"}) {
    for (const int prefetch : {1, 40}) {
      Feed feed(Text("type: 'Data' data_param { batch_size: 7 source: '", backend,
                     "' backend: ", backend, " prefetch: ", prefetch, " }"));
      for (int batch = 0; batch < 50; ++batch) {
        const vector<int> ids = feed.Next();
        for (int n = 0; n < 7; ++n) {
          ASSERT_EQ(ids[n], (batch * 7 + n) % 5);
          ASSERT_EQ(Item(feed.data, n), Pixels(ids[n], kShape));
        }
      }
    }
  }
}

TEST_P(DataPipelineTest, NoBatchIsOverwrittenBeforeItIsUsed) {
  WriteDatabase("db", Records(11, kShape));
  Feed feed(DataText(1), /*top_count=*/1);
  const core::Device device = GetParam() == Caffe::GPU ? core::Device::kGpu : core::Device::kCpu;
  const size_t bytes = kShape.count() * sizeof(float);
  Blob<float> all(200, 3, 4, 5);
  auto* const kept = static_cast<char*>(all.data_storage().Modify(device));
  // Nothing here waits for a GPU, and clearing the ballast keeps it behind the host.
  const core::Buffer ballast(device, device == core::Device::kGpu ? 256 << 20 : 0);
  for (int i = 0; i < all.num(); ++i) {
    core::ZeroBytes(device, ballast.data(), ballast.size());
    feed.layer->Forward({}, feed.tops);
    core::CopyBytes(device, kept + i * bytes, feed.data.data_storage().Read(device), bytes);
  }
  for (int i = 0; i < all.num(); ++i) ASSERT_EQ(Item(all, i), Pixels(i % 11, kShape)) << i;
}

TEST_P(DataPipelineTest, BatchesOfOneChangeShape) {
  const vector<ImageShape> shapes = {{1, 2, 3}, {3, 40, 31}, {2, 1, 1}, {3, 90, 70}, {1, 5, 4}};
  vector<string> records(5);
  for (int id = 0; id < 5; ++id) records[id] = MakeDatum(id, shapes[id]).SerializeAsString();
  WriteDatabase("db", records);
  Feed feed(DataText(1));
  for (int i = 0; i < 100; ++i) {
    const ImageShape& shape = shapes[i % 5];
    ASSERT_THAT(feed.Next(), ElementsAre(i % 5));
    ASSERT_THAT(feed.data.shape(), ElementsAre(1, shape.channels, shape.height, shape.width));
    ASSERT_EQ(Item(feed.data, 0), Pixels(i % 5, shape));
  }
}

TEST_P(DataPipelineTest, RanksShareOutTrainingRecordsOnly) {
  WriteDatabase("db", Records(5, kShape));
  SetRank(1, 3);
  EXPECT_THAT(Feed(DataText(2, "", "TRAIN")).Next(3), ElementsAre(1, 4, 2, 0, 3, 1));
  EXPECT_THAT(Feed(DataText(2, "", "TEST")).Next(2), ElementsAre(0, 1, 2, 3));
}

TEST_P(DataPipelineTest, ABadRecordFailsItsOwnBatchOnly) {
  vector<string> records = Records(8, kShape);
  Datum cut = MakeDatum(3, kShape);
  cut.mutable_data()->resize(59);
  records[3] = cut.SerializeAsString();
  records[5] = MakeDatum(5, {3, 6, 7}).SerializeAsString();
  WriteDatabase("db", records);
  Feed feed(DataText(2));
  const auto next = [&] { feed.Next(); };
  for (int epoch = 0; epoch < 10; ++epoch) {
    EXPECT_THAT(feed.Next(), ElementsAre(0, 1));
    EXPECT_THAT(next, FailsWith("db, key \"k1003\"", "3x4x5", "59 bytes"));
    EXPECT_THAT(next, FailsWith("k1005", "3x6x7", "k1004", "3x4x5"));
    EXPECT_THAT(feed.Next(), ElementsAre(6, 7));
    EXPECT_EQ(Item(feed.data, 1), Pixels(7, kShape));
  }
}

TEST_P(DataPipelineTest, CanBeDestroyedWhilePrefetching) {
  WriteDatabase("db", Records(3, {3, 64, 64}, Form::kPng));
  for (int passes = 0; passes < 12; ++passes) {
    Feed feed(DataText(32));
    for (int i = 0; i < passes % 4; ++i) feed.layer->Forward({}, feed.tops);
    feed.layer.reset();
    if (passes % 4 > 0) {
      EXPECT_EQ(Item(feed.data, 0), Pixels((passes % 4 - 1) * 32 % 3, {3, 64, 64}));
    }
  }
}

TEST_P(DataPipelineTest, ImageDataReadsItsListInOrder) {
  WriteImages(3);
  Feed<double> feed(ImageText("batch_size: 2"));
  EXPECT_THAT(feed.Next(2), ElementsAre(0, 1, 2, 0));
  EXPECT_EQ(Item(feed.data, 0), Pixels(2, kShape));
  EXPECT_THAT(Feed(ImageText("is_color: false")).data.shape(), ElementsAre(1, 1, 4, 5));
}

TEST_P(DataPipelineTest, ImageDataResizesBilinearly) {
  WriteImages(1);
  Feed feed(ImageText("new_height: 2 new_width: 5"));
  feed.Next();
  EXPECT_EQ(Item(feed.data, 0), Tabulate({3, 2, 5}, [](int c, int y, int x) {
              return (Pixel(0, c, 2 * y, x) + Pixel(0, c, 2 * y + 1, x)) / 2;
            }));
}

TEST_P(DataPipelineTest, ImageDataShufflesEachEpochFairly) {
  WriteImages(3);
  Feed feed(ImageText("batch_size: 3 shuffle: true"));
  map<vector<int>, int> orders;
  for (int epoch = 0; epoch < 600; ++epoch) {
    const vector<int> ids = feed.Next();
    ASSERT_THAT(ids, testing::UnorderedElementsAre(0, 1, 2));
    ASSERT_EQ(Item(feed.data, 1), Pixels(ids[1], kShape));
    ++orders[ids];
  }
  EXPECT_EQ(orders.size(), 6);
  for (const auto& [order, count] : orders) EXPECT_NEAR(count, 100, 40);
}

TEST_P(DataPipelineTest, ImageDataNamesTheLineOfABadImage) {
  WriteImages(4);
  std::filesystem::remove("images/1.png");
  Write("images/2.png", core::EncodeImage(Matrix(2, kShape), "png").substr(0, 50));
  Feed feed(ImageText(""));
  EXPECT_THAT(feed.Next(), ElementsAre(0));
  EXPECT_THAT([&] { feed.Next(); }, FailsWith("list.txt:4", "images/1.png"));
  EXPECT_THAT([&] { feed.Next(); }, FailsWith("list.txt:6", "2.png"));
  EXPECT_THAT(feed.Next(), ElementsAre(3));
}

TEST_P(DataPipelineTest, ImageDataSkipsFewerThanRandSkip) {
  WriteImages(5);
  set<vector<int>> starts;
  for (int i = 0; i < 25; ++i) starts.insert(Feed(ImageText("batch_size: 4 rand_skip: 3")).Next());
  EXPECT_EQ(starts, (set<vector<int>>{{0, 1, 2, 3}, {1, 2, 3, 4}, {2, 3, 4, 0}}));
  EXPECT_THAT([] { Feed{ImageText("rand_skip: 6")}; }, FailsWith("rand_skip is 6", "only 5"));
  EXPECT_THAT([] { Feed{ImageText("new_height: 6")}; }, FailsWith("new_width is 0"));
}

CAFFE_TEST_IN_EACH_MODE(DataPipelineTest);

using DataSourceTest = InFolder;

TEST_F(DataSourceTest, GpuAndCpuModesAlternate) {
  if (core::GpuCount() == 0) GTEST_SKIP() << "no GPU";
  WriteDatabase("db", Records(7, {2, 3, 4}));
  for (const Caffe::Brew first : {Caffe::CPU, Caffe::GPU}) {
    Caffe::set_mode(first);
    Feed feed(DataText(1));
    for (int i = 0; i < 150; ++i) {
      // Runs longer than the ring, then changes on every call.
      Caffe::set_mode((i < 120 ? i / 40 : i) % 2 == 0 ? Caffe::GPU : Caffe::CPU);
      ASSERT_THAT(feed.Next(), ElementsAre(i % 7));
      ASSERT_EQ(Item(feed.data, 0), Pixels(i % 7, {2, 3, 4}));
    }
  }
}

TEST_F(DataSourceTest, RefusesParametersThatDoNotFit) {
  WriteDatabase("db", Records(2, {3, 8, 9}));
  WriteMean("mean", {3, 16, 16});
  Write("blank", "");
  const auto set_up = [](const string& text) { return [text] { Feed{text}; }; };
  EXPECT_THAT(set_up(DataText(0)), FailsWith("batch_size is 0"));
  EXPECT_THAT(set_up(DataText(2000000000)), FailsWith("2000000000", "limit"));
  EXPECT_THAT(set_up(DataText(16000000)), FailsWith("16000000", "too large"));
  EXPECT_THAT(set_up(DataText(1, "crop_size: 9")), FailsWith("crop_size is 9", "8 high", "k1000"));
  EXPECT_THAT(set_up(DataText(1, "mean_file: 'mean'")), FailsWith("mean is 1x3x16x16", "3x8x9"));
  EXPECT_THAT(set_up(DataText(1, "mean_file: 'absent'")), FailsWith("absent"));
  EXPECT_THAT(set_up(DataText(1, "mean_file: 'blank'")), FailsWith("blank"));
  EXPECT_THAT(set_up(DataText(1, "mean_value: [1, 2]")),
              FailsWith("mean_value", "2 times", "3x8x9"));
  EXPECT_THAT(set_up(DataText(1, "mean_value: 1 mean_file: 'mean'")), FailsWith("both set"));
  EXPECT_THAT(set_up(DataText(1, "force_color: true force_gray: true")), FailsWith("both set"));
  EXPECT_THAT(set_up("type: 'Data' data_param { batch_size: 1 }"), FailsWith("no source"));
  EXPECT_THAT(set_up("type: 'Data' data_param { source: 'db' batch_size: 1 }"),
              FailsWith("db", "LMDB"));
  EXPECT_THAT(
      set_up("type: 'Data' data_param { source: 'db' backend: LMDB batch_size: 1 prefetch: 0 }"),
      FailsWith("prefetch is 0"));
}

TEST_F(DataSourceTest, RefusesDatabasesWithoutDatums) {
  auto read = [count = 0](const vector<string>& records) mutable {
    const string path = Text("set", count++);
    WriteDatabase(path, records);
    return [path] {
      Feed{"type: 'Data' data_param { backend: LMDB batch_size: 1 source: '" + path + "' }"};
    };
  };
  Datum huge = MakeDatum(0, {3, 2, 2});
  huge.set_height(2000000000);
  Datum negative = MakeDatum(0, {3, 2, 2});
  negative.set_height(-2);
  negative.set_width(-2);
  const string good = Records(1, {3, 2, 2})[0];
  EXPECT_THAT(read({}), FailsWith("set0", "empty"));
  EXPECT_THAT(read({core::EncodeImage(Matrix(0, {3, 2, 2}), "png")}),
              FailsWith("set1", "k1000", "not a Datum"));
  EXPECT_THAT(read({""}), FailsWith("not a Datum"));
  EXPECT_THAT(read({good.substr(0, 12)}), FailsWith("damaged"));
  EXPECT_THAT(read({huge.SerializeAsString()}), FailsWith("3x2000000000x2", "12 bytes"));
  EXPECT_THAT(read({negative.SerializeAsString()}), FailsWith("3x-2x-2"));
}

TEST_F(DataSourceTest, ReadsNegativeLabelsAndTheFieldsOfForks) {
  Datum datum = MakeDatum(1, {1, 2, 2});
  datum.set_label(-5);
  WriteDatabase("db", {datum.SerializeAsString(), datum.SerializeAsString() + "\x48\x03"});
  Feed feed(DataText(2));
  EXPECT_THAT(feed.Next(), ElementsAre(-5, -5));
  EXPECT_EQ(Item(feed.data, 0), Pixels(1, {1, 2, 2}));
  EXPECT_EQ(Item(feed.data, 1), Pixels(1, {1, 2, 2}));
}

TEST_F(DataSourceTest, BatchesAndErrorsDoNotDependOnTheThreads) {
  vector<string> records = Records(96, {3, 64, 64}, Form::kPng);
  records[70] = records[71] = records[90] = "junk";
  WriteDatabase("db", records, "leveldb");
  const auto two_batches = [](int threads) {
    Caffe::set_random_seed(5);
    Feed feed(Text("type: 'Data' phase: TRAIN transform_param { crop_size: 40 mirror: true } ",
                   "data_param { source: 'db' batch_size: 32 threads: ", threads, " }"));
    vector<float> out;
    for (int batch = 0; batch < 2; ++batch) {
      feed.Next();
      std::ranges::copy(feed.data.host_data(), std::back_inserter(out));
    }
    EXPECT_THAT([&] { feed.Next(); }, FailsWith("k1070"));
    return out;
  };
  const vector<float> serial = two_batches(1);
  EXPECT_GT(std::accumulate(serial.begin(), serial.end(), 0.0), 0);
  EXPECT_TRUE(serial == two_batches(16));
}

TEST_F(DataSourceTest, AForkedChildMakesItsOwnLayerButCannotUseItsParents) {
  WriteDatabase("db", Records(3, {1, 2, 2}));
  Feed inherited(DataText(2));
  const pid_t child = fork();
  if (child == 0) {
    alarm(30);
    const bool refused = testing::Value([&] { inherited.Next(); }, FailsWith("fork"));
    inherited.layer.reset();
    _exit(refused && Feed(DataText(2)).Next(2) == vector<int>{0, 1, 2, 0} ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_THAT(inherited.Next(), ElementsAre(0, 1));
}

TEST_F(DataSourceTest, LogsItsSizeItsRestartsAndWhatItIgnores) {
  WriteDatabase("db", Records(3, {1, 2, 4}));
  const LogLines log;
  Feed(DataText(2, "", "TEST", "scale: 3")).Next(100);
  EXPECT_THAT(log.lines(), testing::Contains("output data size: 2,1,2,4"));
  EXPECT_THAT(log.lines(), testing::Contains("Restarting data prefetching from start."));
  EXPECT_THAT(log.lines(),
              testing::Contains(testing::HasSubstr("ignores caffe.DataParameter.scale")));
  EXPECT_LT(log.lines().size(), 20);
}

}  // namespace caffe::data_test

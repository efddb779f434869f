// Which records make a batch: shuffles, ranks, seeking, skipping, caching, labels and folders.
#include <numeric>

#include "caffe/data/source/sampler.hpp"
#include "caffe/layers/image_data_layer.hpp"
#include "caffe/test/support/data_fixture.hpp"

namespace caffe::data_test {

class DataSamplingTest : public InEachMode {
 protected:
  static constexpr ImageShape kShape{3, 20, 24};

  static string Augmenting(int batch_size, const string& options) {
    return DataText(batch_size, kEveryAugmentation, "TRAIN", options);
  }
  static string Png(int id) { return core::EncodeImage(Matrix(id, kShape), "png"); }
  static PipelineDataLayer<float>& LayerOf(const Feed<>& feed) {
    return dynamic_cast<PipelineDataLayer<float>&>(*feed.layer);
  }
};

TEST_P(DataSamplingTest, EachEpochOfADatabaseHasANewOrder) {
  WriteDatabase("LMDB", Records(50, {1, 2, 2}));
  WriteDatabase("LEVELDB", Records(50, {1, 2, 2}), "leveldb");
  vector<int> all(50);
  std::iota(all.begin(), all.end(), 0);
  for (const char* backend : {"LMDB", "LEVELDB"}) {
    Feed feed(Text("type: 'Data' data_param { batch_size: 10 shuffle: true source: '", backend,
                   "' backend: ", backend, " }"));
    set<vector<int>> orders = {all};
    for (int epoch = 0; epoch < 5; ++epoch) {
      const vector<int> ids = feed.Next(5);
      EXPECT_TRUE(std::ranges::is_permutation(ids, all));
      EXPECT_TRUE(orders.insert(ids).second);
      EXPECT_EQ(Item(feed.data, 9), Pixels(ids.back(), {1, 2, 2}));
    }
  }
}

TEST_P(DataSamplingTest, RanksTogetherSeeWhatOneRankSeesWithTheirBatchesAddedUp) {
  WriteDatabase("db", Records(11, kShape));
  for (const char* options : {"", "shuffle: true"}) {
    Feed alone(Augmenting(6, options));
    const DataPosition start = LayerOf(alone).position();
    for (int rank = 0; rank < 3; ++rank) {
      SetRank(rank, 3);
      Feed shared(Augmenting(2, options));
      SetRank(0, 1);
      LayerOf(alone).Seek(start);
      LayerOf(shared).Seek(start);
      for (int batch = 0; batch < 5; ++batch) {
        const vector<int> ids = alone.Next();
        ASSERT_THAT(shared.Next(), ElementsAre(ids[rank], ids[3 + rank]));
        ASSERT_EQ(Item(shared.data, 1), Item(alone.data, 3 + rank));
        ASSERT_EQ(LayerOf(shared).position(), LayerOf(alone).position());
      }
    }
  }
}

TEST_P(DataSamplingTest, ARankDoesNotReadTheRecordsOfOthers) {
  vector<string> records = Records(6, kShape);
  records[0] = records[2] = records[4] = "junk";
  WriteDatabase("db", records);
  SetRank(1, 2);
  EXPECT_THAT(Feed(DataText(2, "", "TRAIN")).Next(3), ElementsAre(1, 3, 5, 1, 3, 5));
}

TEST_P(DataSamplingTest, ANewLayerGoesOnFromAPosition) {
  vector<string> records = Records(11, kShape, Form::kPng);
  WriteDatabase("db", records);
  WriteDatabase("level", records, "leveldb");
  records[4] = "junk";
  WriteDatabase("flawed", records);
  string list;
  for (int id = 0; id < 5; ++id) {
    Write(Text(id, ".png"), Png(id));
    list += Text(id, ".png ", id, '\n');
  }
  Write("list", list);
  const string augment = Text("phase: TRAIN transform_param { ", kEveryAugmentation, " } ");
  for (const string& layer :
       {Augmenting(3, ""), Augmenting(3, "shuffle: true"),
        Augmenting(3, "shuffle: true cache: true"),
        DataText(3, kEveryAugmentation, "TRAIN", "shuffle: true skip_corrupt: true", "flawed"),
        augment + "type: 'Data' data_param { source: 'level' batch_size: 3 }",
        augment + "type: 'ImageData' image_data_param { source: 'list' batch_size: 3 shuffle: true "
                  "rand_skip: 5 }"}) {
    SCOPED_TRACE(layer);
    ExpectResumes(layer);
  }
  Feed feed(DataText(3));
  feed.Next(5);
  EXPECT_EQ(LayerOf(feed).position().records, 15);
  EXPECT_THAT([&] { LayerOf(feed).Seek({.records = -1}); }, FailsWith("record -1"));
  LayerOf(feed).Seek({.records = int64_t{11} << 40});
  EXPECT_THAT(feed.Next(), ElementsAre(0, 1, 2));
}

TEST_P(DataSamplingTest, ACacheGivesTheSameBatchesWithoutTheSource) {
  vector<string> records;
  records.reserve(30);
  for (int id = 0; id < 30; ++id) {
    records.push_back(
        MakeDatum(id, {3, 20 + id, 50 - id}, static_cast<Form>(id % 3)).SerializeAsString());
  }
  WriteDatabase("db", records);
  for (const char* transform : {kEveryAugmentation, "crop_size: 17 mirror: true"}) {
    Feed direct(DataText(7, transform, "TRAIN", "shuffle: true"));
    Feed cached(DataText(7, transform, "TRAIN", "shuffle: true cache: true"));
    LayerOf(cached).Seek(LayerOf(direct).position());
    for (int batch = 0; batch < 30; ++batch) {
      if (batch == 20) Caffe::set_mode(Caffe::CPU);
      ASSERT_EQ(cached.Next(), direct.Next());
      ASSERT_EQ(BatchDistance(cached.data, direct.data), 0);
    }
    Caffe::set_mode(GetParam());
  }
  Write("a.png", Png(4));
  Write("list", "a.png 4");
  Feed feed("type: 'ImageData' image_data_param { source: 'list' cache: true }");
  std::filesystem::remove("a.png");
  EXPECT_THAT(feed.Next(50), testing::Each(4));
  EXPECT_EQ(Item(feed.data, 0), Pixels(4, kShape));
}

TEST_P(DataSamplingTest, ACacheMaySpanSeveralBlocks) {
  vector<string> records(40);
  for (int id = 0; id < 40; ++id)
    records[id] = EncodedRecord(core::EncodeImage(cv::Mat(1000, 1000, CV_8U, id), "jpg"), id);
  WriteDatabase("db", records);
  Feed feed(DataText(40, "crop_size: 1", "TRAIN", "cache: true threads: 1"));
  for (const int id : feed.Next()) EXPECT_THAT(Item(feed.data, id), ElementsAre(id));
}

TEST_P(DataSamplingTest, CorruptRecordsAreSkippedAndCountedOnRequest) {
  vector<string> records = Records(7, kShape, Form::kPng);
  records[0] = "junk";
  records[3] = records[4] = EncodedRecord(Png(3).substr(0, 60));
  WriteDatabase("db", records);
  for (const char* options : {"skip_corrupt: true", "skip_corrupt: true cache: true"}) {
    const LogLines log;
    {
      Feed feed(DataText(3, "", "TEST", options));
      EXPECT_THAT(feed.Next(2), ElementsAre(1, 2, 5, 6, 1, 2));
      EXPECT_EQ(Item(feed.data, 1), Pixels(1, kShape));
      EXPECT_EQ(LayerOf(feed).skipped(), 4);
    }
    EXPECT_THAT(log.lines(),
                testing::Contains(testing::HasSubstr("(3 so far): db, key \"k1004\"")));
    EXPECT_THAT(log.lines(), testing::Contains(testing::HasSubstr("4 times in all")));
  }
  EXPECT_THAT([] { Feed{DataText(1, "", "TEST", "cache: true")}; },
              FailsWith("k1000", "not a Datum"));
  // The settings are at fault here, not the record.
  EXPECT_THAT([] { Feed{DataText(1, "crop_size: 99", "TEST", "skip_corrupt: true")}; },
              FailsWith("crop_size is 99"));
  Write("list", "absent.png 1");
  EXPECT_THAT(
      [] { Feed{"type: 'ImageData' image_data_param { source: 'list' skip_corrupt: true }"}; },
      FailsWith("gave up", "list:1", "absent.png"));
}

TEST_P(DataSamplingTest, ADatumMayHaveSeveralLabels) {
  vector<string> records(4);
  for (int id = 0; id < 4; ++id) {
    Datum datum = MakeDatum(id, kShape, static_cast<Form>(id % 3));
    for (int i = 0; i < (id < 3 ? 300 : 2); ++i) datum.add_labels(static_cast<float>(id - 0.5 * i));
    records[id] = datum.SerializeAsString();
  }
  WriteDatabase("db", records);
  for (const char* transform : {"", "resize_shorter: 20"}) {
    Feed feed(DataText(3, transform));
    EXPECT_THAT(feed.label.shape(), ElementsAre(3, 300));
    feed.Next();
    for (int id = 0; id < 3; ++id) {
      EXPECT_EQ(Item(feed.data, id), Pixels(id, kShape));
      EXPECT_EQ(Item(feed.label, id),
                Tabulate({1, 1, 300}, [=](int, int, int i) { return id - 0.5 * i; }));
    }
    EXPECT_THAT([&] { feed.Next(); }, FailsWith("k1000", "has 300 `labels`", "k1003", "has 2"));
  }
}

TEST_P(DataSamplingTest, AListMayHaveSeveralLabels) {
  Write("a b.png", Png(0));
  Write("c 4", Png(1));
  const string layer =
      "type: 'ImageData' image_data_param { source: 'list' batch_size: 2 label_count: 2 }";
  Write("list", "a b.png 1 -0.25\r\n\"c 4\"\t1e3  +7\n");
  Feed<double> feed(layer);
  feed.Next();
  EXPECT_THAT(feed.label.shape(), ElementsAre(2, 2));
  EXPECT_THAT(feed.label.host_data(), ElementsAre(1, -0.25, 1000, 7));
  for (const char* line : {"a b.png 1", "a b.png 1,5 2", "a b.png 1 nan", "1 2", "a b.png 1 2 3"}) {
    Write("list", Text("a b.png 1 2\n", line));
    EXPECT_THAT([&] { Feed{layer}; }, FailsWith("list:2", line, "2 numbers"));
  }
}

TEST_P(DataSamplingTest, AFolderForEachClassNeedsNoList) {
  for (const char* folder : {"set/dog/old", "set/cat", "set/eel", "set/fox", "set/.git", "none"})
    std::filesystem::create_directories(folder);
  const vector<string> files = {"cat/b.PNG", "dog/a.png", "dog/old/c.png", "fox/d.png"};
  for (int id = 0; id < 4; ++id) Write("set/" + files[id], Png(id));
  for (const char* other : {"set/README", "set/cat/Thumbs.db", "set/cat/._b.PNG"})
    Write(other, "text");
  const auto layer = [](const string& options) {
    return Text("type: 'ImageData' image_data_param { batch_size: 4 ", options, " }");
  };
  const LogLines log;
  Feed feed(layer("source: 'set'"));
  EXPECT_THAT(feed.Next(), ElementsAre(0, 1, 1, 3));
  for (int id = 0; id < 4; ++id) EXPECT_EQ(Item(feed.data, id), Pixels(id, kShape));
  EXPECT_THAT(LayerOf(feed).classes(), ElementsAre("cat", "dog", "eel", "fox"));
  EXPECT_THAT(log.lines(), testing::Contains(testing::HasSubstr("Ignoring 1 files")));
  EXPECT_THAT(log.lines(),
              testing::Contains(testing::HasSubstr("eel (label 2) of set has no images")));

  Write("set/dog/bad.jpg", "");
  EXPECT_THAT([&] { Feed(layer("source: 'set/'")).Next(); }, FailsWith("set/dog/bad.jpg", "empty"));
  EXPECT_THAT([&] { Feed{layer("source: 'none'")}; }, FailsWith("none holds no folders"));
  EXPECT_THAT([&] { Feed{layer("source: 'set' root_folder: 'x/'")}; }, FailsWith("root_folder"));
  EXPECT_THAT([&] { Feed{layer("source: 'set' label_count: 2")}; }, FailsWith("needs a list"));
}

CAFFE_TEST_IN_EACH_MODE(DataSamplingTest);

TEST(ShuffleTest, IsAPermutationOfAnyCount) {
  for (const int count : {1, 2, 255, 256, 257, 1025, 70000}) {
    vector<bool> seen(count);
    for (int i = 0; i < count; ++i) seen.at(core::Shuffled(i, count, count)) = true;
    EXPECT_EQ(std::ranges::count(seen, true), count);
  }
}

TEST(ShuffleTest, NeighboursComeFromAnywhere) {
  // A database is often sorted by class, so count the pairs of tenths that follow each other.
  constexpr int kCount = 100000;
  vector<int> pairs(100);
  for (int i = 0; i < kCount; i += 2) {
    ++pairs[core::Shuffled(i, kCount, 1) / 10000 * 10 + core::Shuffled(i + 1, kCount, 1) / 10000];
  }
  double chi_square = 0;
  for (const int count : pairs) chi_square += (count - 500) * (count - 500) / 500.0;
  EXPECT_THAT(chi_square, testing::AllOf(testing::Gt(50), testing::Lt(140)));
}

}  // namespace caffe::data_test

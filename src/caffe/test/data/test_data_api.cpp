// The classes through which users' code supplies data.
#include <numeric>

#include "caffe/layers/memory_data_layer.hpp"
#include "caffe/test/support/data_fixture.hpp"

namespace caffe::data_test {

using DataTransformerTest = InFolder;

TEST_F(DataTransformerTest, TreatsEveryKindOfInputAlike) {
  const ImageShape in{3, 5, 8};
  WriteMean("mean", in);
  DataTransformer<double> transformer(
      Parse<TransformationParameter>("crop_size: 3 scale: 0.5 mean_file: 'mean'"), TEST);
  const auto expected = [](int id) {
    return Tabulate({3, 3, 3}, [=](int c, int y, int x) {
      return (Pixel(id, c, y + 1, x + 2) - Mean(c, y + 1, x + 2)) / 2;
    });
  };
  const vector<Datum> datums = {MakeDatum(0, in, Form::kPng), MakeDatum(1, in, Form::kFloats),
                                MakeDatum(2, in)};
  Blob<double> out(transformer.InferBlobShape(datums));
  ASSERT_THAT(out.shape(), ElementsAre(3, 3, 3, 3));
  transformer.Transform(datums, &out);
  for (int n = 0; n < 3; ++n) EXPECT_EQ(Item(out, n), expected(n));

  cv::Mat floats;
  Matrix(4, in).convertTo(floats, CV_32F);
  const cv::Mat part = Matrix(3, {3, 9, 20})(cv::Rect(0, 0, 8, 5));
  EXPECT_THAT(transformer.InferBlobShape(part), ElementsAre(1, 3, 3, 3));
  transformer.Transform(vector<cv::Mat>{part, floats}, &out);
  EXPECT_EQ(Item(out, 0), expected(3));
  EXPECT_EQ(Item(out, 1), expected(4));
  EXPECT_EQ(Item(out, 2), expected(2));
}

TEST_F(DataTransformerTest, GivesAWholeBlobOneCropAndLeavesItAlone) {
  Blob<float> in(2, 1, 2, 3);
  std::iota(in.mutable_host_data().begin(), in.mutable_host_data().end(), 10.0F);
  DataTransformer<float> transformer(
      Parse<TransformationParameter>("crop_size: 2 mirror: true mean_value: 10"), TRAIN);
  set<vector<float>> seen;
  for (int i = 0; i < 60; ++i) {
    Blob<float> out;
    transformer.Transform(&in, &out);
    seen.emplace(out.host_data().begin(), out.host_data().end());
  }
  EXPECT_EQ(seen, (set<vector<float>>{{0, 1, 3, 4, 6, 7, 9, 10},
                                      {1, 0, 4, 3, 7, 6, 10, 9},
                                      {1, 2, 4, 5, 7, 8, 10, 11},
                                      {2, 1, 5, 4, 8, 7, 11, 10}}));
}

TEST_F(DataTransformerTest, RefusesBlobsThatDoNotFit) {
  DataTransformer<float> transformer(TransformationParameter(), TEST);
  Blob<float> out(1, 3, 4, 4);
  EXPECT_THAT(
      [&] {
        transformer.Transform(MakeDatum(0, {3, 4, 5}), &out);
      },
      FailsWith("3x4x5", "1 3 4 4"));
  EXPECT_THAT(
      [&] {
        transformer.Transform(vector(2, MakeDatum(0, {3, 4, 4})), &out);
      },
      FailsWith("2 images"));
  EXPECT_THAT([&] { transformer.Transform(cv::Mat(), &out); }, FailsWith("empty"));
  EXPECT_THAT([&] { transformer.Transform(cv::Mat(4, 4, CV_16UC3), &out); }, FailsWith("CV_8U"));
  EXPECT_THAT([&] { transformer.InferBlobShape(vector<Datum>()); }, FailsWith("empty"));
}

TEST(BlockingQueueTest, KeepsOrderBetweenThreads) {
  BlockingQueue<int> queue;
  int item = -1;
  EXPECT_FALSE(queue.try_pop(&item) || queue.try_peek(&item));
  std::jthread producer([&] {
    for (int i = 0; i <= 1000; ++i) queue.push(i);
  });
  for (int i = 0; i < 1000; ++i) ASSERT_EQ(queue.pop(), i);
  EXPECT_EQ(queue.peek(), 1000);
  EXPECT_TRUE(queue.try_peek(&item) && queue.size() == 1 && queue.try_pop(&item));
  EXPECT_EQ(item, 1000);
  EXPECT_EQ(queue.size(), 0);
}

using InternalThreadTest = InFolder;

TEST_F(InternalThreadTest, InheritsSettingsAndStopsWhileItWaits) {
  struct Reporter : InternalThread {
    ~Reporter() override { StopInternalThread(); }
    void InternalThreadEntry() override {
      reports.push({Caffe::solver_rank(), Caffe::random_key()});
      never.pop();
      ADD_FAILURE() << "pop returned from an empty queue";
    }
    BlockingQueue<pair<int, uint64_t>> reports;
    BlockingQueue<int> never;
  } reporter;
  SetRank(2, 3);
  const auto report = [&](unsigned seed) {
    Caffe::set_random_seed(seed);
    reporter.StartInternalThread();
    EXPECT_THAT([&] { reporter.StartInternalThread(); }, FailsWith("already"));
    reporter.StopInternalThread();
    EXPECT_FALSE(reporter.is_started());
    return reporter.reports.pop();
  };
  EXPECT_EQ(report(1).first, 2);
  EXPECT_EQ(report(1), report(1));
  EXPECT_NE(report(1), report(2));
}

/// A data layer as users write them. Its third batch fails.
class CountingLayer : public BasePrefetchingDataLayer<float> {
 public:
  using BasePrefetchingDataLayer::BasePrefetchingDataLayer;
  ~CountingLayer() override { StopInternalThread(); }

  void DataLayerSetUp(const Blobs<float>&, const Blobs<float>& top) override {
    transformed_data_.Reshape(1, 2, 3, 3);
    top[0]->Reshape(2, 2, 3, 3);
    top[1]->Reshape(vector<int>{2});
    for (const auto& batch : prefetch_) {
      batch->data_.ReshapeLike(*top[0]);
      batch->label_.ReshapeLike(*top[1]);
    }
  }

 protected:
  void load_batch(Batch<float>* batch) override {
    const int first = 2 * batches_++;
    if (first == 4) throw Error("the third batch");
    for (int n = 0; n < 2; ++n) {
      transformed_data_.set_cpu_data(batch->data_.mutable_cpu_data() + batch->data_.offset(n));
      data_transformer_->Transform(Matrix(first + n, {2, 5, 5}), &transformed_data_);
      batch->label_.mutable_cpu_data()[n] = static_cast<float>(first + n);
    }
  }

 private:
  int batches_ = 0;
};

class UserDataTest : public InEachMode {
 protected:
  static constexpr const char* kMemoryData =
      "type: 'MemoryData' transform_param { scale: 2 }"
      "memory_data_param { batch_size: 2 channels: 1 height: 2 width: 3 }";
};

TEST_P(UserDataTest, APrefetchingLayerDeliversBatchesAndErrorsInOrder) {
  CountingLayer layer(Parse<LayerParameter>("phase: TEST transform_param { crop_size: 3 }"));
  Blob<float> data;
  Blob<float> label;
  const auto forward = [&] { layer.Forward({}, {&data, &label}); };
  EXPECT_THAT(forward, FailsWith("SetUp"));
  layer.SetUp({}, {&data, &label});
  for (int batch = 0; batch < 12; ++batch) {
    if (batch == 2) {
      EXPECT_THAT(forward, FailsWith("the third batch"));
      continue;
    }
    forward();
    EXPECT_EQ(label.host_data()[1], 2 * batch + 1);
    EXPECT_EQ(Item(data, 1), Pixels(2 * batch + 1, {2, 3, 3}, 1, 1));
  }
}

TEST_P(UserDataTest, MemoryDataGoesRoundArraysUntransformed) {
  Feed<double> feed(kMemoryData);
  auto& layer = dynamic_cast<MemoryDataLayer<double>&>(*feed.layer);
  EXPECT_THAT([&] { feed.Next(); }, FailsWith("set_input_arrays"));
  vector<double> data(24);
  vector<double> labels = {5, 6, 7, 8};
  std::iota(data.begin(), data.end(), 0);
  EXPECT_THAT([&] { layer.Reset(data.data(), labels.data(), 3); },
              FailsWith("3 samples", "batch_size, 2"));
  layer.Reset(data.data(), labels.data(), 4);
  EXPECT_THAT(feed.Next(3), ElementsAre(5, 6, 7, 8, 5, 6));
  EXPECT_THAT(Item(feed.data, 1), ElementsAre(6, 7, 8, 9, 10, 11));
  labels[2] = 1;
  layer.set_batch_size(3);
  EXPECT_THAT(feed.Next(), ElementsAre(1, 8, 5));
}

TEST_P(UserDataTest, MemoryDataTransformsWhatIsAddedAndLosesNone) {
  Feed feed(kMemoryData);
  auto& layer = dynamic_cast<MemoryDataLayer<float>&>(*feed.layer);
  const ImageShape shape{1, 2, 3};
  const auto doubled = [&](int id) {
    return Tabulate(shape, [=](int c, int y, int x) { return 2 * Pixel(id, c, y, x); });
  };
  const vector<cv::Mat> images = {Matrix(4, shape), Matrix(5, shape)};
  layer.AddDatumVector(
      {MakeDatum(0, shape), MakeDatum(1, shape), MakeDatum(2, shape), MakeDatum(3, shape)});
  EXPECT_THAT(feed.Next(), ElementsAre(0, 1));
  EXPECT_THAT([&] { layer.AddMatVector(images, {8, 9}); }, FailsWith("2 of the samples", "unread"));
  EXPECT_THAT([&] { layer.set_batch_size(1); }, FailsWith("unread"));
  EXPECT_THAT(feed.Next(), ElementsAre(2, 3));
  EXPECT_EQ(Item(feed.data, 1), doubled(3));
  EXPECT_THAT([&] { layer.AddMatVector(images, {8}); }, FailsWith("2 images", "1 labels"));
  layer.AddMatVector(images, {8, 9});
  EXPECT_THAT(feed.Next(2), ElementsAre(8, 9, 8, 9));
  EXPECT_EQ(Item(feed.data, 0), doubled(4));
}

CAFFE_TEST_IN_EACH_MODE(UserDataTest);

}  // namespace caffe::data_test

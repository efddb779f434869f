// What the Data layer makes of an image: values, crops, mirrors and output formats.
#include <bit>
#include <cstring>

#include "caffe/compiler/runtime/storage.hpp"
#include "caffe/net.hpp"
#include "caffe/net/layer_slot.hpp"
#include "caffe/test/support/data_fixture.hpp"

namespace caffe::data_test {

class DataTransformTest : public InEachMode {
 protected:
  using MeanAt = std::function<double(int c, int y, int x)>;

  /// Checks a centre crop of `crop` (or none) against the documented formula, for each form.
  template <typename Dtype>
  static void ExpectFormula(const string& transform, const MeanAt& mean, double scale, int crop) {
    const ImageShape in{3, 9, 12};
    const ImageShape out = crop == 0 ? in : ImageShape{3, crop, crop};
    const int top = (in.height - out.height) / 2;
    const int left = (in.width - out.width) / 2;
    WriteMean("mean", in);
    for (const Form form : {Form::kBytes, Form::kFloats, Form::kPng}) {
      SCOPED_TRACE(Text(transform, ", crop ", crop, ", form ", int(form)));
      const string path = Text("db", int(form));
      if (!std::filesystem::exists(path)) WriteDatabase(path, Records(3, in, form));
      Feed<Dtype> feed(Text("type: 'Data' phase: TEST transform_param { crop_size: ", crop, " ",
                            transform, " } data_param { batch_size: 5 backend: LMDB source: '",
                            path, "' }"));
      ASSERT_THAT(feed.data.shape(), ElementsAre(5, 3, out.height, out.width));
      ASSERT_THAT(feed.Next(), ElementsAre(0, 1, 2, 0, 1));
      for (int n = 0; n < 5; ++n) {
        EXPECT_EQ(Item(feed.data, n), Tabulate(out, [&](int c, int y, int x) {
                    return (Pixel(n % 3, c, top + y, left + x) - mean(c, top + y, left + x)) *
                           scale;
                  }));
      }
    }
  }

  template <typename Dtype>
  static void ExpectEveryFormula() {
    // A crop of 9 sends whole images, and one of 4 sends only their crops.
    for (const int crop : {0, 9, 4}) {
      ExpectFormula<Dtype>(
          "", [](int, int, int) { return 0; }, 1, crop);
      ExpectFormula<Dtype>(
          "scale: 0.25 mean_value: 10.5", [](int, int, int) { return 10.5; }, 0.25, crop);
      ExpectFormula<Dtype>(
          "mean_value: [0, 20, 40]", [](int c, int, int) { return 20 * c; }, 1, crop);
      ExpectFormula<Dtype>("scale: -2 mean_file: 'mean'", Mean, -2, crop);
    }
  }

  /// How often each (top, left, mirror) explains an output of image 0 less the mean file.
  static map<vector<int>, int> CountCrops(const ImageShape& in, int crop, const char* phase) {
    const ImageShape out{in.channels, crop, crop};
    map<vector<double>, vector<int>> candidates;
    for (int top = 0; top + crop <= in.height; ++top) {
      for (int left = 0; left + crop <= in.width; ++left) {
        for (const int mirror : {0, 1}) {
          candidates[Tabulate(out, [&](int c, int y, int x) {
            const int column = left + (mirror != 0 ? crop - 1 - x : x);
            return Pixel(0, c, top + y, column) - Mean(c, top + y, column);
          })] = {top, left, mirror};
        }
      }
    }
    WriteMean("mean", in);
    Feed feed(DataText(100, Text("mean_file: 'mean' mirror: true crop_size: ", crop), phase));
    map<vector<int>, int> counts;
    for (int batch = 0; batch < kDraws / 100; ++batch) {
      feed.Next();
      for (int n = 0; n < 100; ++n) ++counts[candidates.at(Item(feed.data, n))];
    }
    return counts;
  }

  static void ExpectUniform(const map<vector<int>, int>& counts, int outcomes) {
    ASSERT_EQ(counts.size(), outcomes);
    const double expected = 1.0 * kDraws / outcomes;
    for (const auto& [crop, count] : counts)
      EXPECT_NEAR(count, expected, 4.5 * std::sqrt(expected));
  }

  static constexpr int kDraws = 3000;
};

TEST_P(DataTransformTest, FollowsTheFormulaInFloat) { ExpectEveryFormula<float>(); }
TEST_P(DataTransformTest, FollowsTheFormulaInDouble) { ExpectEveryFormula<double>(); }

TEST_P(DataTransformTest, TrainCropsAndMirrorsAreUniformAndIndependent) {
  WriteDatabase("db", vector<string>(7, Records(1, {3, 4, 6})[0]));
  ExpectUniform(CountCrops({3, 4, 6}, 3, "TRAIN"), 2 * 4 * 2);
  ExpectUniform(CountCrops({3, 4, 6}, 4, "TRAIN"), 1 * 3 * 2);
}

TEST_P(DataTransformTest, EachEpochCropsAnEncodedImageAnew) {
  WriteDatabase("db", Records(1, {3, 4, 5}, Form::kPng));
  ExpectUniform(CountCrops({3, 4, 5}, 2, "TRAIN"), 3 * 4 * 2);
}

TEST_P(DataTransformTest, TestCropsTheCentreButStillMirrors) {
  WriteDatabase("db", Records(1, {1, 6, 7}));
  const auto counts = CountCrops({1, 6, 7}, 3, "TEST");
  ExpectUniform(counts, 2);
  EXPECT_TRUE(counts.contains({1, 2, 0}) && counts.contains({1, 2, 1}));
}

TEST_P(DataTransformTest, RandomnessFollowsTheSeedAndNotTheBatchSize) {
  WriteDatabase("db", Records(5, {2, 12, 12}));
  const auto stream = [](unsigned seed, int batch_size) {
    Caffe::set_random_seed(seed);
    Feed feed(DataText(batch_size, "crop_size: 3 mirror: true", "TRAIN"));
    vector<vector<double>> items;
    while (items.size() < 12) {
      feed.Next();
      for (int n = 0; n < batch_size; ++n) items.push_back(Item(feed.data, n));
    }
    return items;
  };
  EXPECT_EQ(stream(1, 3), stream(1, 4));
  EXPECT_NE(stream(1, 3), stream(2, 3));
}

TEST_P(DataTransformTest, CropsMixedSizesAndFormsToOneShape) {
  const vector<ImageShape> shapes = {{3, 4, 4}, {3, 20, 9}, {3, 5, 4}, {3, 8, 30}};
  const vector<Form> forms = {Form::kBytes, Form::kPng, Form::kFloats, Form::kFloats};
  vector<string> records(4);
  for (int id = 0; id < 4; ++id) {
    records[id] = MakeDatum(id, shapes[id], forms[id]).SerializeAsString();
  }
  WriteDatabase("db", records);
  Feed feed(DataText(3, "crop_size: 4"));
  for (int batch = 0; batch < 4; ++batch) {
    const vector<int> ids = feed.Next();
    for (int n = 0; n < 3; ++n) {
      const ImageShape& in = shapes[ids[n]];
      EXPECT_EQ(ids[n], (batch * 3 + n) % 4);
      EXPECT_EQ(Item(feed.data, n),
                Pixels(ids[n], {3, 4, 4}, (in.height - 4) / 2, (in.width - 4) / 2));
    }
  }
}

TEST_P(DataTransformTest, ForcesTheChannelsOfEncodedImages) {
  WriteDatabase("db", Records(1, {1, 3, 4}, Form::kPng));
  EXPECT_EQ(Feed(DataText(1)).data.channels(), 1);
  Feed colour(DataText(1, "force_color: true"));
  colour.Next();
  EXPECT_EQ(Item(colour.data, 0),
            Tabulate({3, 3, 4}, [](int, int y, int x) { return Pixel(0, 0, y, x); }));

  WriteDatabase("bgr", Records(1, {3, 3, 4}, Form::kPng));
  Feed gray(
      "type: 'Data' transform_param { force_gray: true } data_param { source: 'bgr' backend: LMDB "
      "batch_size: 1 }");
  gray.Next();
  const auto luma = Tabulate({1, 3, 4}, [](int, int y, int x) {
    return 0.114 * Pixel(0, 0, y, x) + 0.587 * Pixel(0, 1, y, x) + 0.299 * Pixel(0, 2, y, x);
  });
  EXPECT_THAT(Item(gray.data, 0), testing::Pointwise(testing::DoubleNear(1), luma));
}

/// The bits of a whole number of magnitude below 256, which each format holds exactly.
static uint32_t ExactBits(float value, core::DType dtype) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if (dtype == core::DType::kF32 || value == 0) return bits;
  if (dtype == core::DType::kBF16) return bits >> 16;
  return (bits >> 16 & 0x8000) | ((bits >> 23 & 0xFF) - 127 + 15) << 10 | (bits >> 13 & 0x3FF);
}

TEST_P(DataTransformTest, WritesTheFormatThatWasLastRead) {
  const core::Device device = core::DeviceOf(GetParam());
  vector<core::DType> dtypes = {core::DType::kF32};
  if (GetParam() == Caffe::GPU)
    dtypes.insert(dtypes.end(), {core::DType::kBF16, core::DType::kF16});
  // Samples of an odd size start anywhere within a vector; the second takes several GPU blocks.
  for (const ImageShape in : {ImageShape{3, 5, 7}, ImageShape{5, 23, 19}, ImageShape{1, 1, 3}}) {
    const string path = Text("db", in.channels);
    WriteDatabase(path, Records(3, in));
    for (const core::DType dtype : dtypes) {
      // The second kernel, which augments, changes no value here.
      for (const auto& [block, augments] : vector<pair<int, bool>>{{1, false},
                                                                   {3, false},
                                                                   {4, false},
                                                                   {8, false},
                                                                   {16, false},
                                                                   {1, true},
                                                                   {2, true},
                                                                   {3, true},
                                                                   {4, true},
                                                                   {8, true}}) {
        Feed feed(DataText(
            3, Text("mean_value: 100 ", augments ? "random_erasing { probability: 0 }" : ""),
            "TEST", "", path.c_str()));
        const auto format =
            core::TensorDesc{core::Shape(feed.data.shape()), dtype}.Blocked(block, dtype);
        SCOPED_TRACE(Text(format));
        const vector<uint8_t> junk(format.bytes(), 0xFF);
        core::Storage& storage = feed.data.data_storage();
        core::CopyBytes(device, storage.Write(device, format), junk.data(), junk.size());
        storage.Read(device, format);
        ASSERT_THAT(feed.Next(), ElementsAre(0, 1, 2));
        if (!format.plain() || dtype != core::DType::kF32) {
          ASSERT_EQ(storage.NativeFormat(device, format.shape), format);
        }

        const size_t size = core::SizeOf(dtype);
        vector<uint8_t> expected(format.bytes());
        for (int n = 0; n < 3; ++n) {
          const vector<double> pixels = Pixels(n, in);
          for (int i = 0; i < in.count(); ++i) {
            const uint32_t bits = ExactBits(static_cast<float>(pixels[i] - 100), dtype);
            std::memcpy(&expected[format.indexer()(n, i / in.pixels(), i % in.pixels()) * size],
                        &bits, size);
          }
        }
        vector<uint8_t> written(format.bytes());
        core::CopyBytes(device, written.data(), storage.Read(device, format), written.size());
        if (GetParam() == Caffe::GPU) core::Synchronize();
        EXPECT_EQ(written, expected);
      }
    }
  }
}

TEST_P(DataTransformTest, FeedsAConvolutionInEachPrecision) {
  const ImageShape in{3, 9, 11};
  WriteDatabase("db", Records(5, in));
  vector<Precision> precisions = {Precision::kFp32};
  if (GetParam() == Caffe::GPU)
    precisions.insert(precisions.end(), {Precision::kBf16, Precision::kFp16});
  for (const Precision precision : precisions) {
    Caffe::set_precision(precision);
    Net<float> net(Parse<NetParameter>(
        "layer { name: 'in' top: 'data' top: 'label' " +
        DataText(2, "mean_value: 128 scale: 0.0078125") +
        "} layer { name: 'conv' type: 'Convolution' bottom: 'data' top: 'conv' convolution_param {"
        "  num_output: 16 kernel_size: 3 bias_term: false } }"));
    const auto weight = [](int i) { return (i * 7 % 9 - 4) / 8.0; };
    const std::span<float> weights = net.layer_by_name("conv")->blobs()[0]->mutable_host_data();
    for (int i = 0; i < std::ssize(weights); ++i) weights[i] = static_cast<float>(weight(i));
    // From the second pass on, the layer writes the convolution's own format.
    for (int pass = 0; pass < 6; ++pass) {
      net.Forward();
      for (int n = 0; n < 2; ++n) {
        const vector<double> expected = Tabulate({16, 7, 9}, [&](int k, int y, int x) {
          double sum = 0;
          for (int i = 0; i < 27; ++i) {
            sum += weight(k * 27 + i) *
                   (Pixel((2 * pass + n) % 5, i / 9, y + i / 3 % 3, x + i % 3) - 128) / 128;
          }
          return sum;
        });
        const double tolerance = precision == Precision::kFp32 ? 1e-4 : 0.02;
        ASSERT_THAT(Item(*net.blob_by_name("conv"), n),
                    testing::Pointwise(testing::DoubleNear(tolerance), expected))
            << "pass " << pass << ", precision " << int(precision);
      }
    }
  }
}

CAFFE_TEST_IN_EACH_MODE(DataTransformTest);

}  // namespace caffe::data_test

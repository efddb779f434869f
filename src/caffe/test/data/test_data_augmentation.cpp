// Each augmentation, against OpenCV, its documented formula or its documented distribution.
#include <numbers>
#include <opencv2/imgproc.hpp>

#include "caffe/data_transformer.hpp"
#include "caffe/test/support/data_fixture.hpp"

namespace caffe::data_test {
namespace {

/// The arithmetic is in floats, on values up to 255.
constexpr double kResampleTolerance = 0.01;

/// Row i holds the weights that make output pixel i from `from` pixels.
cv::Mat TriangleWeights(int from, int to) {
  cv::Mat weights(to, from, CV_64F);
  const double step = static_cast<double>(from) / to;
  for (int i = 0; i < to; ++i) {
    for (int j = 0; j < from; ++j) {
      weights.at<double>(i, j) =
          std::max(0.0, 1 - std::abs(j + 0.5 - (i + 0.5) * step) / std::max(step, 1.0));
    }
    weights.row(i) /= cv::sum(weights.row(i))[0];
  }
  return weights;
}

cv::Mat ResizedByFormula(const cv::Mat& image, int height, int width) {
  vector<cv::Mat> planes;
  cv::split(image, planes);
  for (cv::Mat& plane : planes) {
    plane.convertTo(plane, CV_64F);
    plane = TriangleWeights(image.rows, height) * plane * TriangleWeights(image.cols, width).t();
  }
  cv::Mat result;
  cv::merge(planes, result);
  return result;
}

/// The Kolmogorov-Smirnov distance, scaled so that 2 is passed by chance once in 1,500 times.
double DistributionGap(vector<double> a, vector<double> b) {
  std::ranges::sort(a);
  std::ranges::sort(b);
  const auto share = [](const vector<double>& values, double bound) {
    return static_cast<double>(std::upper_bound(values.begin(), values.end(), bound) -
                               values.begin()) /
           static_cast<double>(values.size());
  };
  double gap = 0;
  for (const double value : a) gap = std::max(gap, std::abs(share(a, value) - share(b, value)));
  return gap / std::sqrt(1.0 / static_cast<double>(a.size()) + 1.0 / static_cast<double>(b.size()));
}

void ExpectUniform(const vector<double>& values, double low, double high) {
  vector<double> even(10000);
  for (int i = 0; i < 10000; ++i) even[i] = low + (high - low) * (i + 0.5) / 10000;
  EXPECT_LT(DistributionGap(values, even), 2);
  EXPECT_THAT(values,
              testing::Each(testing::AllOf(testing::Ge(low - 1e-3), testing::Le(high + 1e-3))));
}

/// Holds the rectangles against those that the documented procedure draws from another generator.
void ExpectRectangles(const vector<cv::Rect>& seen, cv::Size whole, pair<double, double> areas,
                      pair<double, double> aspects) {
  std::mt19937 random(1);
  const auto uniform = [&](double low, double high) {
    return std::uniform_real_distribution(low, high)(random);
  };
  vector<cv::Rect> drawn;
  while (drawn.size() < 5000) {
    const double area = whole.area() * uniform(areas.first, areas.second);
    const double aspect = std::exp(uniform(std::log(aspects.first), std::log(aspects.second)));
    const cv::Size size(cvRound(std::sqrt(area * aspect)), cvRound(std::sqrt(area / aspect)));
    if (size.width > whole.width || size.height > whole.height) continue;
    drawn.emplace_back(cv::Point(cvFloor(uniform(0, whole.width - size.width + 1)),
                                 cvFloor(uniform(0, whole.height - size.height + 1))),
                       size);
  }
  const vector<std::function<double(const cv::Rect&)>> measures = {
      &cv::Rect::area,
      &cv::Rect::x,
      &cv::Rect::y,
      [](const cv::Rect& r) { return r.br().x; },
      [](const cv::Rect& r) { return r.br().y; },
      [](const cv::Rect& r) { return r.size().aspectRatio(); }};
  for (size_t i = 0; i < measures.size(); ++i) {
    vector<double> ours(seen.size());
    vector<double> theirs(drawn.size());
    std::ranges::transform(seen, ours.begin(), measures[i]);
    std::ranges::transform(drawn, theirs.begin(), measures[i]);
    EXPECT_LT(DistributionGap(ours, theirs), 2) << "measure " << i;
  }
}

/// Mat::forEach would run on OpenCV's threads, whose locks ThreadSanitizer cannot see.
template <typename Pixel, typename Change>
void ChangeEachPixel(cv::Mat& image, const Change& change) {
  for (int row = 0; row < image.rows; ++row) {
    for (int column = 0; column < image.cols; ++column) {
      change(image.at<Pixel>(row, column), row, column);
    }
  }
}

/// Blue is 3 times the column, green 3 times the row, and red is noise.
cv::Mat Coordinates(int height, int width) {
  cv::Mat image = Noise({3, height, width});
  ChangeEachPixel<cv::Vec3b>(image, [](cv::Vec3b& pixel, int row, int column) {
    pixel[0] = 3 * column;
    pixel[1] = 3 * row;
  });
  return image;
}

}  // namespace

class AugmentationTest : public InEachMode {
 protected:
  /// What one batch makes of the images, which it goes round.
  vector<cv::Mat> Augmented(const vector<cv::Mat>& images, const string& transform, int count = 1,
                            const char* phase = "TRAIN") {
    vector<string> records(images.size());
    std::ranges::transform(images, records.begin(),
                           [](const cv::Mat& image) { return RawRecord(image); });
    std::filesystem::remove_all("db");
    WriteDatabase("db", records);
    Feed feed(DataText(count, transform, phase));
    feed.Next();
    return Matrices(feed.data);
  }
};

TEST_P(AugmentationTest, DividesEachChannelByItsDeviation) {
  const cv::Mat image = Noise({3, 5, 6});
  cv::Mat expected;
  image.convertTo(expected, CV_64F);
  cv::multiply(expected - cv::Scalar(10, 20, 30), cv::Scalar(3 / 2.0, 3 / 4.0, 3 / 8.0), expected);
  for (const char* more : {"", "resize_shorter: 5"}) {
    const string settings = Text("mean_value: [10, 20, 30] std_value: [2, 4, 8] scale: 3 ", more);
    EXPECT_EQ(Distance(Augmented({image}, settings)[0], expected), 0);
  }
  EXPECT_EQ(Distance(Augmented({image}, "std_value: 0.5 scale: 0.5")[0], image), 0);
}

TEST_P(AugmentationTest, EnlargesAsOpenCvDoes) {
  for (const int channels : {1, 2, 3, 4, 7}) {
    const cv::Mat image = Noise({channels, 9, 14});
    cv::Mat expected;
    image.convertTo(expected, CV_32F);
    cv::resize(expected, expected, {37, 20});
    EXPECT_LT(Distance(Augmented({image}, "resize_height: 20 resize_width: 37")[0], expected),
              kResampleTolerance);
  }
}

TEST_P(AugmentationTest, ResizesImagesOfMixedSizesByTheFormula) {
  const vector<cv::Mat> images = {Noise({3, 40, 61}), Noise({3, 13, 17}), Noise({3, 1, 1}),
                                  Noise({3, 5, 300}), Noise({3, 51, 9})};
  const vector<cv::Mat> outputs = Augmented(images, "resize_height: 13 resize_width: 17", 5);
  for (int n = 0; n < 5; ++n) {
    EXPECT_LT(Distance(outputs[n], ResizedByFormula(images[n], 13, 17)), kResampleTolerance) << n;
  }
}

TEST_P(AugmentationTest, ResizesTheShorterSideAndThenCrops) {
  const vector<cv::Mat> images = {Noise({3, 45, 70}), Noise({3, 33, 12})};
  const vector<cv::Mat> resized = {ResizedByFormula(images[0], 20, 31),
                                   ResizedByFormula(images[1], 55, 20)};
  const vector<cv::Mat> central = Augmented(images, "resize_shorter: 20 crop_size: 16", 2, "TEST");
  EXPECT_LT(Distance(central[0], resized[0]({7, 2, 16, 16})), kResampleTolerance);
  EXPECT_LT(Distance(central[1], resized[1]({2, 19, 16, 16})), kResampleTolerance);

  set<int> lefts;
  for (const cv::Mat& crop : Augmented({images[0]}, "resize_shorter: 20 crop_size: 20", 150)) {
    int left = 0;
    while (left < 12 && Distance(crop, resized[0]({left, 0, 20, 20})) > kResampleTolerance) ++left;
    lefts.insert(left);
  }
  EXPECT_THAT(lefts, ElementsAre(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11));
}

TEST_P(AugmentationTest, ReducesLargeImagesInTwoStepsToNearlyTheSame) {
  for (const int side : {67, 150, 301, 700}) {
    const cv::Mat image = Smooth({3, side, side + 30}, /*knots=*/6);
    const cv::Mat expected = ResizedByFormula(image, 16, 16 * (side + 30) / side);
    const cv::Mat seen = Augmented({image}, "resize_shorter: 16 crop_size: 12", 1, "TEST")[0];
    EXPECT_LT(Distance(seen, expected({(expected.cols - 12) / 2, 2, 12, 12})), 2) << side;
  }
}

TEST_P(AugmentationTest, RandomResizedCropsHaveTheirDistribution) {
  const cv::Mat image = Coordinates(30, 36);
  vector<cv::Rect> regions;
  int mirrored = 0;
  for (cv::Mat& crop :
       Augmented({image}, "crop_size: 36 mirror: true random_resized_crop {}", 1200)) {
    // An enlargement keeps the region's corner pixels as they are.
    if (crop.at<cv::Vec3d>(0, 0)[0] > crop.at<cv::Vec3d>(0, 35)[0]) {
      cv::flip(crop, crop, 1);
      ++mirrored;
    }
    const auto source = [&](int at) {
      return cv::Point(cvRound(crop.at<cv::Vec3d>(at, at)[0] / 3),
                       cvRound(crop.at<cv::Vec3d>(at, at)[1] / 3));
    };
    const cv::Rect& region = regions.emplace_back(source(0), source(35) + cv::Point(1, 1));
    cv::Mat expected;
    image(region).convertTo(expected, CV_32F);
    cv::resize(expected, expected, {36, 36});
    ASSERT_LT(Distance(crop, expected), kResampleTolerance) << region;
  }
  EXPECT_NEAR(mirrored, 600, 65);
  ExpectRectangles(regions, image.size(), {0.08, 1}, {3.0 / 4, 4.0 / 3});
}

TEST_P(AugmentationTest, ARandomResizedCropThatCannotFitIsCentral) {
  const vector<cv::Mat> images = {Noise({3, 24, 200}), Noise({3, 200, 24})};
  const vector<cv::Mat> crops =
      Augmented(images, "crop_size: 10 random_resized_crop { min_area: 0.9 }", 2);
  EXPECT_LT(Distance(crops[0], ResizedByFormula(images[0]({84, 0, 32, 24}), 10, 10)),
            kResampleTolerance);
  EXPECT_LT(Distance(crops[1], ResizedByFormula(images[1]({0, 84, 24, 32}), 10, 10)),
            kResampleTolerance);
}

TEST_P(AugmentationTest, PadsAndThenCropsAnywhere) {
  const ImageShape shape{3, 6, 6};
  const cv::Mat image = Noise(shape);
  WriteMean("mean", shape);
  cv::Mat less_value;
  image.convertTo(less_value, CV_64F, 1, -9);
  cv::Mat less_file;
  image.convertTo(less_file, CV_64F);
  ChangeEachPixel<cv::Vec3d>(less_file, [](cv::Vec3d& pixel, int row, int column) {
    for (int c = 0; c < 3; ++c) pixel[c] -= Mean(c, row, column);
  });
  for (const auto& [settings, inside, outside] : {std::tuple("mean_value: 9", less_value, 0),
                                                  {"mean_value: 9 pad_value: 2", less_value, -7},
                                                  {"mean_file: 'mean'", less_file, 0}}) {
    vector<cv::Mat> padded(2);
    cv::copyMakeBorder(inside, padded[0], 1, 1, 1, 1, cv::BORDER_CONSTANT,
                       cv::Scalar::all(outside));
    cv::flip(padded[0], padded[1], 1);
    EXPECT_EQ(Distance(Augmented({image}, Text("pad: 1 ", settings))[0], padded[0]), 0);
    vector<int> counts(18);
    for (const cv::Mat& crop :
         Augmented({image}, Text("pad: 1 crop_size: 6 mirror: true ", settings), 900)) {
      int i = 0;
      while (i < 18 && Distance(crop, padded[i / 9]({i % 3, i / 3 % 3, 6, 6})) > 0) ++i;
      ASSERT_LT(i, 18) << settings;
      ++counts[i];
    }
    for (const int count : counts) EXPECT_NEAR(count, 50, 28);
  }
}

TEST_P(AugmentationTest, ACropMayBeAllPadding) {
  int shown = 0;
  for (const cv::Mat& crop :
       Augmented({cv::Mat(1, 1, CV_8U, 7)}, "pad: 1 crop_size: 1 pad_value: 3", 900)) {
    ASSERT_THAT(crop.at<double>(0), testing::AnyOf(3, 7));
    shown += int{crop.at<double>(0) == 7};
  }
  EXPECT_NEAR(shown, 100, 38);
}

TEST_P(AugmentationTest, JittersColoursByTheFormula) {
  // Two grays and a faint red give the four factors away.
  cv::Mat image = Noise({3, 1, 40});
  image.at<cv::Vec3b>(0) = {100, 100, 100};
  image.at<cv::Vec3b>(1) = {140, 140, 140};
  image.at<cv::Vec3b>(2) = {110, 110, 140};
  const cv::Vec3d gray_axis = cv::normalize(cv::Vec3d(1, 1, 1));
  const auto off_axis = [&](const cv::Vec3d& pixel) {
    return pixel - gray_axis * gray_axis.dot(pixel);
  };
  vector<double> brightnesses, contrasts, saturations, hues;
  for (const cv::Mat& out :
       Augmented({image}, "color_jitter { brightness: 0.2 contrast: 0.3 saturation: 0.5 hue: 0.1 }",
                 500)) {
    const double gain = (out.at<cv::Vec3d>(1)[0] - out.at<cv::Vec3d>(0)[0]) / 40;
    const double contrast =
        contrasts.emplace_back(1 - (out.at<cv::Vec3d>(0)[0] - 100 * gain) / 127.5);
    const double brightness = brightnesses.emplace_back(gain / contrast);
    const cv::Vec3d before = off_axis(image.at<cv::Vec3b>(2));
    const cv::Vec3d after = off_axis(out.at<cv::Vec3d>(2));
    const double saturation = saturations.emplace_back(cv::norm(after) / cv::norm(before) / gain);
    const double angle = std::atan2(gray_axis.dot(before.cross(after)), before.dot(after));
    hues.push_back(angle / 2 / std::numbers::pi);
    for (int x = 0; x < image.cols; ++x) {
      const cv::Vec3d middle = cv::Vec3d::all(127.5);
      cv::Vec3d pixel = cv::Vec3d(image.at<cv::Vec3b>(x)) * brightness;
      pixel = middle + (pixel - middle) * contrast;
      const cv::Vec3d luma = cv::Vec3d::all(pixel.dot({0.114, 0.587, 0.299}));
      pixel = luma + (pixel - luma) * saturation;
      pixel += off_axis(pixel) * (std::cos(angle) - 1) + gray_axis.cross(pixel) * std::sin(angle);
      for (int c = 0; c < 3; ++c)
        ASSERT_NEAR(out.at<cv::Vec3d>(x)[c], std::clamp(pixel[c], 0.0, 255.0), 0.01);
    }
  }
  ExpectUniform(brightnesses, 0.8, 1.2);
  ExpectUniform(contrasts, 0.7, 1.3);
  ExpectUniform(saturations, 0.5, 1.5);
  ExpectUniform(hues, -0.1, 0.1);
}

TEST_P(AugmentationTest, GrayImagesHaveNoSaturationOrHue) {
  vector<double> values;
  for (const cv::Mat& out :
       Augmented({cv::Mat(1, 1, CV_8U, 100)},
                 "color_jitter { brightness: 0.5 saturation: 1 hue: 0.5 }", 500)) {
    values.push_back(out.at<double>(0));
  }
  ExpectUniform(values, 50, 150);
}

TEST_P(AugmentationTest, ErasedRectanglesHaveTheirDistribution) {
  const cv::Mat image(28, 36, CV_8UC3, cv::Scalar::all(50));
  vector<cv::Rect> erased;
  for (const cv::Mat& out : Augmented(
           {image}, "mean_value: 20 mirror: true random_erasing { probability: 0.75 }", 1200)) {
    cv::Mat zeros;
    cv::inRange(out, cv::Scalar::all(0), cv::Scalar::all(0), zeros);
    vector<cv::Point> points;
    cv::findNonZero(zeros, points);
    cv::Rect rectangle;
    for (const cv::Point& point : points) rectangle |= cv::Rect(point, cv::Size(1, 1));
    cv::Mat expected(image.size(), image.type(), cv::Scalar::all(30));
    if (!rectangle.empty()) expected(erased.emplace_back(rectangle)) = cv::Scalar::all(0);
    ASSERT_EQ(Distance(out, expected), 0);
  }
  EXPECT_NEAR(erased.size(), 900, 55);
  ExpectRectangles(erased, image.size(), {0.02, 0.33}, {0.3, 3.3});
}

TEST_P(AugmentationTest, EverythingAtOnceGivesWhatTheCpuGivesInDouble) {
  vector<string> records = Records(3, {3, 50, 70}, Form::kFloats);
  for (const int side : {9, 64, 333}) records.push_back(RawRecord(Noise({3, side, 150})));
  WriteDatabase("db", records);
  const string layer = DataText(60, Text(kEveryAugmentation, " pad: 2"), "TRAIN");
  Caffe::set_random_seed(1);
  Feed feed(layer);
  feed.Next();
  Caffe::set_mode(Caffe::CPU);
  Caffe::set_random_seed(1);
  Feed<double> expected(layer);
  expected.Next();
  EXPECT_GT(expected.data.asum_data(), 1000);
  EXPECT_LT(BatchDistance(feed.data, expected.data), kResampleTolerance / 50);
}

CAFFE_TEST_IN_EACH_MODE(AugmentationTest);

using AugmentationSettingsTest = InFolder;

TEST_F(AugmentationSettingsTest, DataTransformerResizesToo) {
  const cv::Mat image = Noise({3, 30, 50})({5, 0, 40, 30});
  DataTransformer<float> transformer(
      Parse<TransformationParameter>("resize_shorter: 12 crop_size: 8"), TEST);
  Blob<float> out(transformer.InferBlobShape(image));
  transformer.Transform(image, &out);
  EXPECT_LT(Distance(Matrices(out)[0], ResizedByFormula(image, 12, 16)({4, 2, 8, 8})),
            kResampleTolerance);
}

TEST_F(AugmentationSettingsTest, NamesWhatMakesNoSense) {
  WriteDatabase("db", Records(1, {2, 8, 9}));
  WriteMean("mean", {2, 8, 9});
  for (const auto& [settings, words] : vector<pair<string, string>>{
           {"std_value: 0", "std_value is 0"},
           {"std_value: [1, 2, 3]", "std_value is given 3 times"},
           {"resize_height: 4", "resize_width is 0"},
           {"resize_shorter: 4000000000", "resize_shorter is 4000000000"},
           {"resize_shorter: 1000000", "too large"},
           {"resize_shorter: 4 crop_size: 5", "only 4 high and 4 wide after resizing"},
           {"resize_shorter: 4 crop_size: 2 random_resized_crop {}", "only one of"},
           {"resize_shorter: 4 mean_file: 'mean'", "2x4x4"},
           {"random_resized_crop {}", "crop_size is 0"},
           {"crop_size: 4 random_resized_crop { min_area: 2 }",
            "min_area in random_resized_crop is 2"},
           {"crop_size: 4 random_resized_crop { max_aspect: 0.5 }",
            "min_aspect in random_resized_crop is 0.75"},
           {"crop_size: 4 random_resized_crop {} mean_file: 'mean'", "use mean_value"},
           {"pad_value: 4", "pad is 0"},
           {"color_jitter { hue: 0.6 }", "hue in color_jitter is 0.6"},
           {"color_jitter { contrast: nan }", "contrast in color_jitter is nan"},
           {"color_jitter {}", "gray or BGR"},
           {"random_erasing { probability: -1 }", "probability in random_erasing is -1"}}) {
    const string layer = DataText(1, settings);
    EXPECT_THAT([&] { Feed{layer}; }, FailsWith(words));
  }
  EXPECT_THAT([] { Feed{"type: 'WindowData' transform_param { crop_size: 4 pad: 1 }"}; },
              FailsWith("WindowData does not support pad"));
}

}  // namespace caffe::data_test

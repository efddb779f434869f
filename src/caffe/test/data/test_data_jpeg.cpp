// Decoding parts of JPEGs, with libjpeg and with nvJPEG.
#include "caffe/data/decode/gpu_jpeg.hpp"
#include "caffe/device/memory.hpp"
#include "caffe/layers/data_layer.hpp"
#include "caffe/test/support/data_fixture.hpp"
#include "caffe/test/support/jpeg_fixture.hpp"

namespace caffe::data_test {
namespace {

using core::Channels;

const vector<JpegKind> kJpegKinds = {{2, 2}, {1, 1},    {2, 1},          {1, 2},
                                     {4, 1}, {1, 1, 1}, {2, 2, 3, true}, {2, 2, 3, false, 3}};

/// With an EXIF block that says to turn it by a quarter.
string Turned(const string& jpeg) {
  using namespace std::string_literals;
  return jpeg.substr(0, 2) + "\xff\xe1\0\x1e"s +
         "Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0"s + jpeg.substr(2);
}

/// Files of many sizes and every kind, among them those that nvJPEG or ProbeJpeg refuse.
vector<string> AssortedFiles(int count) {
  vector<string> files(count);
  for (int i = 0; i < count; ++i) {
    const JpegKind kind = i % 13 == 12 ? JpegKind{1, 1, 4} : kJpegKinds[i % kJpegKinds.size()];
    const cv::Mat image =
        Smooth({kind.channels, 40 + i * 7 % 53, 41 + i * 11 % 59}, /*knots=*/3 + i % 4);
    files[i] = i % 17 == 16 ? core::EncodeImage(image, "png") : JpegOf(image, kind);
    if (i % 17 == 9) files[i] = Turned(files[i]);
  }
  return files;
}

cv::Mat RegionOf(const string& file, Channels channels, int reduction, const cv::Rect& region) {
  cv::Mat pixels(region.size(),
                 CV_8UC(core::ProbeJpeg(file, channels).value_or(core::JpegHeader{}).channels));
  core::DecodeJpegRegion(file, channels, reduction,
                         {region.x, region.y, region.width, region.height}, pixels.data);
  return pixels;
}

/// By libjpeg alone; empty if it fails. `warned` is whether it found fault with the file.
cv::Mat DecodedByLibjpeg(const string& file, bool& warned) {
  jpeg_decompress_struct jpeg{};
  jpeg_error_mgr errors{};
  jpeg.err = jpeg_std_error(&errors);
  errors.output_message = [](j_common_ptr) {};
  errors.error_exit = [](j_common_ptr) { throw std::runtime_error("libjpeg"); };
  jpeg_create_decompress(&jpeg);
  cv::Mat image;
  try {
    jpeg_mem_src(&jpeg, reinterpret_cast<const unsigned char*>(file.data()), file.size());
    jpeg_read_header(&jpeg, TRUE);
    jpeg.out_color_space = JCS_EXT_BGR;
    jpeg_start_decompress(&jpeg);
    image.create(static_cast<int>(jpeg.output_height), static_cast<int>(jpeg.output_width),
                 CV_8UC3);
    for (int y = 0; y < image.rows; ++y) {
      JSAMPROW row = image.ptr(y);
      jpeg_read_scanlines(&jpeg, &row, 1);
    }
  } catch (const std::runtime_error&) {
    image.release();
  }
  warned = errors.num_warnings > 0 || image.empty();
  jpeg_destroy_decompress(&jpeg);
  return image;
}

/// Noise beside gentle colours and flat black and white: full blocks, empty ones and large values.
cv::Mat Patchwork(int channels) {
  cv::Mat image = Smooth({channels, 163, 309}, /*knots=*/20);
  Noise({channels, 163, 200}).copyTo(image.colRange(30, 230));
  image({0, 0, 64, 32}) = cv::Scalar::all(0);
  image({16, 8, 28, 16}) = cv::Scalar::all(255);
  return image;
}

}  // namespace

TEST(JpegHuffmanTest, GivesThePixelsOfLibjpegAlone) {
  for (JpegKind kind : kJpegKinds) {
    for (const int quality : {55, 90, 100}) {
      for (const bool own_tables : {false, true}) {
        std::tie(kind.quality, kind.own_tables) = std::pair(quality, own_tables);
        const string file = JpegOf(Patchwork(kind.channels), kind);
        ASSERT_GT(file.size(), 9000);
        bool warned = false;
        ASSERT_EQ(Distance(core::DecodeImage(file, Channels::kBgr), DecodedByLibjpeg(file, warned)),
                  0);
      }
    }
  }
}

TEST(JpegHuffmanTest, MakesOfDamageWhatLibjpegMakesOfIt) {
  cv::RNG random(2);
  int damaged = 0;
  for (const int restart_interval : {0, 7}) {
    const string sound =
        JpegOf(Patchwork(3), {.restart_interval = restart_interval, .quality = 60});
    for (int i = 0; i < 300; ++i) {
      // Anywhere after the frame's header, and often in the tables.
      const int at = random.uniform(180, i % 4 == 0 ? 620 : static_cast<int>(sound.size()) - 40);
      const int byte = i % 3 == 0 ? 0xff : random.uniform(0, 256);
      const string file =
          string(sound).replace(at, random.uniform(1, 3), 1, static_cast<char>(byte));
      bool warned = false;
      const cv::Mat expected = DecodedByLibjpeg(file, warned);
      try {
        core::DecodeNotes notes;
        ASSERT_EQ(Distance(core::DecodeImage(file, Channels::kBgr, &notes), expected), 0) << i;
        damaged += notes.warning.empty() ? 0 : 1;
      } catch (const Error& error) {
        ASSERT_TRUE(warned) << i;
        // Of what libjpeg decodes, only data that runs out is refused.
        ASSERT_THAT(error.what(), testing::HasSubstr(expected.empty() ? "JPEG" : "truncated")) << i;
      }
    }
  }
  EXPECT_THAT(damaged, testing::AllOf(testing::Gt(100), testing::Lt(500)));
}

TEST(JpegRegionTest, AnyRegionHasThePixelsOfTheWhole) {
  cv::RNG random(1);
  for (const JpegKind& kind : kJpegKinds) {
    const string file = JpegOf(Patchwork(kind.channels), kind);
    for (const Channels channels : {Channels::kNative, Channels::kBgr, Channels::kGray}) {
      for (const int reduction : {1, 2, 4, 8}) {
        const cv::Rect all(0, 0, (309 + reduction - 1) / reduction,
                           (163 + reduction - 1) / reduction);
        const cv::Mat whole = reduction == 1 ? core::DecodeImage(file, channels)
                                             : RegionOf(file, channels, reduction, all);
        for (int i = 0; i < 25; ++i) {
          const auto corner = [&] {
            return cv::Point(random.uniform(0, all.width), random.uniform(0, all.height));
          };
          const cv::Rect region = cv::Rect(corner(), corner()) + cv::Size(1, 1);
          ASSERT_EQ(Distance(RegionOf(file, channels, reduction, region), whole(region)), 0)
              << region << " of kind " << &kind - kJpegKinds.data() << " at 1/" << reduction;
        }
      }
    }
  }
}

TEST(JpegRegionTest, LeavesOddFilesToTheFullDecoder) {
  const string file = JpegOf(Noise({3, 40, 56}), {});
  const auto probe = [](const string& bytes, Channels channels = Channels::kBgr) -> string {
    const auto header = core::ProbeJpeg(bytes, channels);
    return header ? Text(header->channels, 'x', header->height, 'x', header->width,
                         header->baseline ? " baseline" : "")
                  : "no";
  };
  EXPECT_EQ(probe(file + "trailing bytes"), "3x40x56 baseline");
  const size_t tables = file.find("\xff\xc4");
  EXPECT_EQ(probe(string(file).erase(tables, file.find("\xff\xda") - tables)), "3x40x56");
  EXPECT_EQ(probe(JpegOf(Noise({3, 40, 56}), {.progressive = true}), Channels::kGray), "1x40x56");
  EXPECT_EQ(probe(Turned(file), Channels::kNative), "no");
  EXPECT_EQ(probe(Turned(file)), "no");
  EXPECT_EQ(probe(JpegOf(Noise({4, 8, 8}), {1, 1, 4})), "no");
  EXPECT_EQ(probe(file.substr(0, file.size() - 20)), "no");
  EXPECT_EQ(probe(string(file).replace(file.size() - 20, 2, "\xff\xc4")), "no");
}

class JpegPipelineTest : public InEachMode {
 protected:
  static void WriteFiles(const vector<string>& files) {
    vector<string> records(files.size());
    for (int i = 0; i < std::ssize(files); ++i) records[i] = EncodedRecord(files[i], i);
    WriteDatabase("db", records);
  }

  /// The decoders that can run here.
  static vector<string> Decoders() {
    if (GetParam() == Caffe::CPU || !core::GpuJpegDecoder::built()) return {""};
    return {"", "decoder: NVJPEG", "decoder: NVJPEG_KERNELS", "decoder: NVJPEG nvjpeg_share: 0.5"};
  }

  static Feed<> Seeded(const string& layer) {
    Caffe::set_random_seed(3);
    return Feed(layer);
  }
};

TEST_P(JpegPipelineTest, EachDecoderGivesNearlyWhatDecodingEverythingGives) {
  const vector<string> files = AssortedFiles(70);
  WriteFiles(files);
  for (const Channels channels : {Channels::kBgr, Channels::kGray}) {
    const string force = channels == Channels::kBgr ? "force_color: true " : "force_gray: true ";
    vector<string> decoded(files.size());
    for (int i = 0; i < 70; ++i) decoded[i] = RawRecord(core::DecodeImage(files[i], channels), i);
    std::filesystem::remove_all("raw");
    WriteDatabase("raw", decoded);
    for (const char* settings :
         {"crop_size: 27 mirror: true random_resized_crop {}", "crop_size: 33 mirror: true"}) {
      for (const string& decoder : Decoders()) {
        SCOPED_TRACE(Text(force, settings, ' ', decoder));
        Feed feed = Seeded(DataText(300, force + settings, "TRAIN", decoder));
        Feed expected = Seeded(DataText(300, settings, "TRAIN", "", "raw"));
        const bool exact = decoder.empty();
        for (int batch = 0; batch < 6; ++batch) {
          ASSERT_EQ(feed.Next(), expected.Next());
          ASSERT_LE(BatchDistance(feed.data, expected.data), exact ? 0 : 40);
          ASSERT_LE(BatchDistance(feed.data, expected.data, cv::NORM_L1) / feed.data.count(), 3);
        }
      }
    }
  }
}

TEST_P(JpegPipelineTest, LargeImagesAreDecodedSmaller) {
  vector<string> files;
  vector<string> decoded;
  for (const int side : {130, 270, 1100}) {
    files.push_back(JpegOf(Smooth({3, side, side + 37}, /*knots=*/6), {}));
    decoded.push_back(RawRecord(core::DecodeImage(files.back(), Channels::kBgr)));
  }
  WriteFiles(files);
  WriteDatabase("raw", decoded);
  const string settings = "crop_size: 16 random_resized_crop { min_area: 0.4 }";
  Feed feed = Seeded(DataText(12, settings, "TRAIN", "decoder: LIBJPEG"));
  Feed whole = Seeded(DataText(12, settings, "TRAIN", "cache: true", "raw"));
  feed.Next();
  whole.Next();
  EXPECT_THAT(BatchDistance(feed.data, whole.data), testing::AllOf(testing::Gt(0), testing::Lt(8)));
}

TEST_P(JpegPipelineTest, BatchesAreIdenticalWithOneThreadAndWithSixteen) {
  WriteFiles(AssortedFiles(70));
  for (const string& decoder : Decoders()) {
    const auto layer = [&](int threads) {
      return DataText(128, Text(kEveryAugmentation, " force_color: true"), "TRAIN",
                      Text(decoder, " shuffle: true threads: ", threads));
    };
    Feed one = Seeded(layer(1));
    Feed sixteen = Seeded(layer(16));
    for (int batch = 0; batch < 6; ++batch) {
      ASSERT_EQ(one.Next(), sixteen.Next());
      ASSERT_GT(one.data.asum_data(), 1000);
      for (int n = 0; n < 128; ++n) {
        EXPECT_TRUE(Item(one.data, n) == Item(sixteen.data, n))
            << decoder << ": file " << one.label.host_data()[n] << " at " << n << " of batch "
            << batch;
      }
    }
  }
}

TEST_P(JpegPipelineTest, FindsATruncationThatLiesOutsideTheCrop) {
  vector<string> files(6, JpegOf(Noise({3, 400, 48}), {}));
  files[1].resize(files[1].size() - 200);
  files[2].resize(files[2].size() - 2000);
  files[4] = JpegOf(Noise({3, 400, 48}), {.progressive = true});
  files[4].resize(files[4].size() - 200);
  WriteFiles(files);
  for (const string& decoder : Decoders()) {
    Feed stops(DataText(3, "resize_shorter: 32 crop_size: 32", "TEST", decoder));
    EXPECT_THAT([&] { stops.Next(); }, FailsWith("k1001", "truncated"));
    EXPECT_THAT([&] { stops.Next(); }, FailsWith("k1004", "truncated"));
    Feed skips(
        DataText(2, "resize_shorter: 32 crop_size: 32", "TEST", decoder + " skip_corrupt: true"));
    EXPECT_THAT(skips.Next(3), ElementsAre(0, 3, 5, 0, 3, 5));
    EXPECT_EQ(Item(skips.data, 0), Item(skips.data, 1));
    EXPECT_EQ(dynamic_cast<DataLayer<float>&>(*skips.layer).skipped(), 6);
  }
}

/// Files with a plain frame header and something unusual after it, which libjpeg reads all the
/// same.
static std::map<string, string> IrregularFiles(const string& sound) {
  using namespace std::string_literals;
  const size_t tables = sound.find("\xff\xc4");
  const size_t scan = sound.find("\xff\xda");
  constexpr size_t kLastCoefficient = 12;  // From the start of the scan's header.
  return {
      {"no Huffman tables, as in Motion JPEG", string(sound).erase(tables, scan - tables)},
      {"stray bytes between segments", string(sound).insert(scan, "\0\1\2"s)},
      {"a stray restart marker", string(sound).insert(scan, "\xff\xd0")},
      {"an unused table for arithmetic coding", string(sound).insert(scan, "\xff\xcc\0\4\0\x10"s)},
      {"zeros for the scan's range", string(sound).replace(scan + kLastCoefficient, 1, 1, 0)}};
}

/// Whether nvJPEG takes the file by its header, and then gives up on it.
static bool FailsLateOnGpu(const string& file, core::GpuJpegDecoder::Backend backend) {
  const auto decoder = core::GpuJpegDecoder::Make(backend);
  const auto header = core::ProbeJpeg(file, Channels::kBgr);
  if (!decoder || !header) return false;
  const auto region = decoder->Accept(file, *header, {0, 0, header->width, header->height});
  if (!region) return false;
  constexpr size_t kPitch = 256;
  const core::Buffer out(core::Device::kGpu, kPitch * header->height);
  const core::GpuJpegDecoder::Job job{file, *region, out.data<std::byte>(), kPitch};
  return !decoder->Decode(0, 3, {&job, 1});
}

TEST_P(JpegPipelineTest, LibjpegTakesOverAGroupThatNvJpegGivesUpOn) {
  using Backend = core::GpuJpegDecoder::Backend;
  const string sound = JpegOf(Smooth({3, 48, 64}, /*knots=*/4), {});
  WriteDatabase("raw", {RawRecord(core::DecodeImage(sound, Channels::kBgr))});
  Feed expected(DataText(8, "", "TEST", "", "raw"));
  expected.Next();
  string late_failures;
  for (const auto& [kind, file] : IrregularFiles(sound)) {
    std::filesystem::remove_all("db");
    WriteFiles({sound, sound, file, sound});
    for (const string& decoder : Decoders()) {
      SCOPED_TRACE(Text(kind, "; ", decoder));
      const bool fails =
          (decoder == "decoder: NVJPEG" && FailsLateOnGpu(file, Backend::kEngines)) ||
          (decoder == "decoder: NVJPEG_KERNELS" && FailsLateOnGpu(file, Backend::kKernels));
      if (fails) late_failures += Text(kind, " (", decoder, "); ");
      Feed feed(DataText(8, "", "TEST", decoder));
      for (int batch = 0; batch < 2; ++batch) {
        EXPECT_THAT(feed.Next(), ElementsAre(0, 1, 2, 3, 0, 1, 2, 3));
        // Only libjpeg gives these very pixels, and it must give them for the sound files too.
        EXPECT_LE(BatchDistance(feed.data, expected.data), decoder.empty() || fails ? 0 : 40);
      }
    }
  }
  RecordProperty("late_failures", late_failures);
  if (Decoders().size() > 1 && late_failures.empty())
    GTEST_SKIP() << "this nvJPEG gives up on none";
}

TEST_P(JpegPipelineTest, TheLogNamesTheDecoder) {
  WriteFiles(AssortedFiles(2));
  for (const string& decoder : Decoders()) {
    const LogLines log;
    Feed(DataText(2, "crop_size: 32", "TEST", decoder)).Next(3);
    const bool on_gpu = testing::Value(decoder, testing::HasSubstr("NVJPEG"));
    EXPECT_THAT(log.lines(),
                testing::Contains(testing::StartsWith(on_gpu ? "JPEG decoder: nvJPEG"
                                                             : "JPEG decoder: libjpeg-turbo"))
                    .Times(1));
  }
}

TEST_P(JpegPipelineTest, RefusesADecoderThatCannotRun) {
  WriteFiles(AssortedFiles(1));
  const auto set_up = [](const string& options) {
    return [options] { Feed{DataText(1, "", "TEST", options)}; };
  };
  EXPECT_THAT(set_up("decoder: NVJPEG cache: true"), FailsWith("decoder is NVJPEG", "cache"));
  EXPECT_THAT(set_up("nvjpeg_share: 1.5"), FailsWith("nvjpeg_share is 1.5"));
  if (Decoders().size() > 1) return;
  EXPECT_THAT(set_up("decoder: NVJPEG"),
              FailsWith(GetParam() == Caffe::CPU ? "runs on the CPU" : "has no nvJPEG"));
}

CAFFE_TEST_IN_EACH_MODE(JpegPipelineTest);

}  // namespace caffe::data_test

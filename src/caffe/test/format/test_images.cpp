#include <zlib.h>

#include <opencv2/core.hpp>

#include "caffe/format/image/image.hpp"
#include "caffe/test/support/file_fixture.hpp"
#include "caffe/test/support/jpeg_fixture.hpp"

namespace caffe::file_test {
namespace {

using core::Channels, core::DecodeImage, core::EncodeImage;
using ImageDatumTest = InScratchFolder;

vector<int> Decoded(const string& bytes, Channels channels = Channels::kBgr) {
  const cv::Mat image = DecodeImage(bytes, channels);
  return {image.datastart, image.dataend};
}

cv::Mat Gradient(int height, int width) {
  cv::Mat_<cv::Vec3b> image(height, width);
  for (int y = 0; y < height; ++y) {
    for (int x = 0; x < width; ++x)
      image(y, x) = cv::Vec3b(220 - 2 * x - 3 * y, 30 + 5 * y, 40 + 6 * x);
  }
  return image;
}

string BigEndian(int value) { return Bytes({value >> 24, value >> 16, value >> 8, value}); }
string LittleEndian(int value) { return Bytes({value, value >> 8, value >> 16, value >> 24}); }

string PngChunk(const string& kind, const string& body) {
  const string both = kind + body;
  return BigEndian(static_cast<int>(body.size())) + both +
         BigEndian(
             static_cast<int>(crc32(0, reinterpret_cast<const Bytef*>(both.data()), both.size())));
}

/// `rows` include their filter bytes.
string Png(int height, int width, int depth, int kind, const string& rows,
           const string& chunks = "", int interlace = 0) {
  uLongf size = compressBound(rows.size());
  string packed(size, '\0');
  compress(reinterpret_cast<Bytef*>(packed.data()), &size,
           reinterpret_cast<const Bytef*>(rows.data()), rows.size());
  return "\x89PNG\r\n\x1a\n" +
         PngChunk("IHDR",
                  BigEndian(width) + BigEndian(height) + Bytes({depth, kind, 0, 0, interlace})) +
         chunks + PngChunk("IDAT", packed.substr(0, size)) + PngChunk("IEND", "");
}

string Bmp(int height, int width, int bits, int coding, const string& palette, const string& rows) {
  const int colors = static_cast<int>(palette.size()) / 4;
  return "BM" + string(8, '\0') + LittleEndian(54 + 4 * colors) + LittleEndian(40) +
         LittleEndian(width) + LittleEndian(height) + Bytes({1, 0, bits, 0}) +
         LittleEndian(coding) + string(12, '\0') + LittleEndian(colors) + LittleEndian(0) +
         palette + rows;
}

string ProgressiveJpeg(const cv::Mat& image) {
  return JpegOf(image, {.channels = image.channels(), .progressive = true, .quality = 100});
}

TEST(ImageCodecTest, EveryFormatComesBack) {
  const cv::Mat color = Gradient(13, 21);
  cv::Mat gray;
  cv::extractChannel(color, gray, 1);
  for (const string format : {"png", ".BMP", "pnm", "jpg"}) {
    for (const cv::Mat& image : {color, gray, color(cv::Rect(1, 2, 7, 5))}) {
      const cv::Mat back = DecodeImage(EncodeImage(image, format), Channels::kNative);
      ASSERT_EQ(back.type(), image.type()) << format;
      EXPECT_LE(cv::norm(back, image, cv::NORM_INF), format == "jpg" ? 8 : 0) << format;
    }
  }
  EXPECT_THAT(MessageOf<Error>([&] { EncodeImage(color, "gif"); }), HasSubstr("as \"gif\""));
}

TEST(ImageCodecTest, EveryTruncationIsAnError) {
  const cv::Mat image = Gradient(16, 16);
  for (const string& bytes :
       {EncodeImage(image, "png"), EncodeImage(image, "bmp"), EncodeImage(image, "pnm"),
        EncodeImage(image, "jpg"), ProgressiveJpeg(image)}) {
    for (size_t size = 0; size + 2 < bytes.size(); ++size) {
      ASSERT_THROW(Decoded(bytes.substr(0, size)), Error) << size << " of " << bytes.size();
    }
    EXPECT_THAT(MessageOf<Error>([&] { Decoded(bytes.substr(0, bytes.size() - 20)); }),
                HasSubstr("truncated"));
  }
}

TEST(ImageCodecTest, OddPngs) {
  const string palette = PngChunk("PLTE", Bytes({1, 2, 3, 4, 5, 6}));
  EXPECT_THAT(Decoded(Png(1, 2, 1, 3, Bytes({0, 0x80}), palette)), ElementsAre(6, 5, 4, 3, 2, 1));
  EXPECT_THAT(Decoded(Png(1, 2, 2, 0, Bytes({0, 0x70})), Channels::kNative), ElementsAre(85, 255));
  EXPECT_THAT(Decoded(Png(1, 1, 16, 2, Bytes({0, 1, 255, 2, 255, 3, 255}))), ElementsAre(3, 2, 1));
  EXPECT_THAT(Decoded(Png(1, 1, 8, 4, Bytes({0, 9, 1}))), ElementsAre(9, 9, 9));
  EXPECT_THAT(Decoded(Png(2, 2, 8, 0, Bytes({0, 1, 0, 2, 0, 3, 4}), "", 1), Channels::kGray),
              ElementsAre(1, 2, 3, 4));
  const string rgba = Png(1, 1, 8, 6, Bytes({0, 200, 100, 0, 7}));
  EXPECT_THAT(Decoded(rgba), ElementsAre(0, 100, 200));
  EXPECT_THAT(Decoded(rgba, Channels::kNative), ElementsAre(0, 100, 200, 7));
  EXPECT_THAT(Decoded(rgba, Channels::kGray), ElementsAre(118));
  EXPECT_THAT(MessageOf<Error>([] { Decoded(Png(60000, 60000, 8, 2, "")); }),
              HasSubstr("60000x60000 pixels, exceeds"));
}

TEST(ImageCodecTest, OddJpegs) {
  const cv::Mat image = Gradient(16, 24);
  EXPECT_LE(cv::norm(DecodeImage(ProgressiveJpeg(image), Channels::kBgr), image, cv::NORM_INF), 8);
  const cv::Mat inks(1, 1, CV_8UC4, cv::Scalar(255, 127, 0, 200));
  EXPECT_THAT(Decoded(ProgressiveJpeg(inks)), ElementsAre(1, 100, 200));
  for (const string& whole : {EncodeImage(image, "jpg"), ProgressiveJpeg(image)}) {
    EXPECT_EQ(Decoded(whole.substr(0, whole.size() - 2)), Decoded(whole));
  }
}

TEST(ImageCodecTest, AppliesTheExifOrientation) {
  const vector<vector<int>> expected = {{1, 2, 3, 4}, {2, 1, 4, 3}, {4, 3, 2, 1}, {3, 4, 1, 2},
                                        {1, 3, 2, 4}, {3, 1, 4, 2}, {4, 2, 3, 1}, {2, 4, 1, 3}};
  // Flat blocks of 8x8 come through JPEG unchanged.
  cv::Mat blocks(16, 16, CV_8U);
  for (int i = 0; i < 4; ++i) blocks(cv::Rect(i % 2 * 8, i / 2 * 8, 8, 8)) = i + 1;
  const auto corners = [](const vector<int>& pixels) {
    return vector{pixels[0], pixels[15], pixels[240], pixels[255]};
  };
  for (int orientation = 1; orientation <= 8; ++orientation) {
    string jpeg = EncodeImage(blocks, "jpg");
    jpeg.insert(2, Bytes({0xff, 0xe1, 0, 30}) + "Exif" +
                       Bytes({0, 0,    'M', 'M', 0, 42, 0, 0, 0, 8,           0, 1,
                              1, 0x12, 0,   3,   0, 0,  0, 1, 0, orientation, 0, 0}));
    EXPECT_EQ(corners(Decoded(jpeg, Channels::kGray)), expected[orientation - 1]) << orientation;
    EXPECT_EQ(corners(Decoded(jpeg, Channels::kNative)), expected[orientation - 1]);
  }
}

TEST(ImageCodecTest, OddBmpsAndPnms) {
  const string grays = Bytes({10, 10, 10, 0, 20, 20, 20, 0});
  EXPECT_THAT(
      Decoded(Bmp(2, 2, 1, 0, grays, Bytes({0x80, 0, 0, 0, 0x40, 0, 0, 0})), Channels::kNative),
      ElementsAre(10, 20, 20, 10));
  EXPECT_THAT(
      Decoded(Bmp(1, 5, 8, 1, grays, Bytes({2, 1, 0, 3, 0, 1, 0, 0, 0, 1})), Channels::kGray),
      ElementsAre(20, 20, 10, 20, 10));
  EXPECT_THAT(Decoded(Bmp(1, 3, 4, 2, grays, Bytes({3, 0x10, 0, 1})), Channels::kGray),
              ElementsAre(20, 10, 20));
  EXPECT_THAT(Decoded(Bmp(-2, 1, 32, 0, "", Bytes({1, 2, 3, 0, 4, 5, 6, 0}))),
              ElementsAre(1, 2, 3, 4, 5, 6));
  EXPECT_THAT(Decoded(Bmp(1, 1, 16, 0, "", Bytes({0x01, 0x7c, 0, 0}))), ElementsAre(8, 0, 248));
  EXPECT_THAT(Decoded("P1 2 1\n10", Channels::kGray), ElementsAre(0, 255));
  EXPECT_THAT(Decoded("P3\n# note\n1 1 15\n15 5 0"), ElementsAre(0, 85, 255));
  EXPECT_THAT(Decoded("P4 2 2\n\x80\x40", Channels::kGray), ElementsAre(0, 255, 255, 0));
  EXPECT_THAT(Decoded("P5 1 1 65535\n\x12\x34", Channels::kGray), ElementsAre(0x12));
  EXPECT_THAT(Decoded("P5 2 1 15\n\x05\x0f", Channels::kGray), ElementsAre(85, 255));
  EXPECT_THAT(Decoded("P5 2 1 1023\n\x01\x55\x03\xff", Channels::kGray), ElementsAre(85, 255));
  EXPECT_THAT(Decoded("P2 2 1 1023 341 1023", Channels::kGray), ElementsAre(85, 255));
}

TEST_F(ImageDatumTest, HoldsPlanesOfBlueGreenAndRed) {
  core::WriteFile("a.jpg", Png(1, 2, 8, 2, Bytes({0, 1, 2, 3, 5, 6, 7})));
  Datum datum;
  ASSERT_TRUE(ReadImageToDatum("a.jpg", 9, &datum));
  EXPECT_EQ(datum.data(), Bytes({3, 7, 2, 6, 1, 5}));
  EXPECT_THAT((vector{datum.channels(), datum.height(), datum.width(), datum.label()}),
              ElementsAre(3, 1, 2, 9));
  ASSERT_TRUE(ReadImageToDatum("a.jpg", 9, 1, 1, &datum));
  EXPECT_EQ(datum.data(), Bytes({5, 4, 3}));
  EXPECT_EQ(ReadImageToCVMat("a.jpg", 4, 6, false).size(), cv::Size(6, 4));
}

TEST_F(ImageDatumTest, IsEncodedAgainOnlyIfItHasToBe) {
  const string png = Png(1, 2, 8, 2, Bytes({0, 1, 2, 3, 5, 6, 7}));
  core::WriteFile("a.png", png);
  Datum datum;
  ASSERT_TRUE(ReadImageToDatum("a.png", 9, "png", &datum));
  EXPECT_EQ(datum.data(), png);
  ASSERT_TRUE(DecodeDatumNative(&datum));
  EXPECT_EQ(datum.data(), Bytes({3, 7, 2, 6, 1, 5}));
  EXPECT_EQ(datum.label(), 9);
  EXPECT_FALSE(DecodeDatumNative(&datum));

  ASSERT_TRUE(ReadImageToDatum("a.png", 9, 0, 0, false, "png", &datum));
  EXPECT_EQ(DecodeDatumToCVMatNative(datum).channels(), 1);
  ASSERT_TRUE(ReadImageToDatum("a.png", 9, "jpg", &datum));
  EXPECT_TRUE(datum.data().starts_with("\xff\xd8"));
  ASSERT_TRUE(ReadFileToDatum("a.png", &datum));
  EXPECT_EQ(DecodeDatumToCVMat(datum, false).channels(), 1);
}

TEST_F(ImageDatumTest, SaysWhyAnImageCannotBeRead) {
  core::WriteFile("a.png", "GIF89a");
  const Complaints complaints;
  EXPECT_TRUE(ReadImageToCVMat("a.png").empty());
  EXPECT_THAT(complaints.text(), HasSubstr("cannot read the image a.png: it is a GIF"));
}

}  // namespace
}  // namespace caffe::file_test

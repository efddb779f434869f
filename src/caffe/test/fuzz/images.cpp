// The image decoders, whole and for a region of a JPEG.
#include <webp/encode.h>

#include <opencv2/core.hpp>

#include "caffe/error.hpp"
#include "caffe/format/image/jpeg_region.hpp"
#include "caffe/test/support/jpeg_fixture.hpp"
#include "target.hpp"

namespace caffe::fuzz {
namespace {

using core::Channels;
using namespace std::string_literals;

constexpr Channels kAllChannels[] = {Channels::kBgr, Channels::kGray, Channels::kNative};

void DecodeWholeImage(std::string_view input) {
  Choices choices(input);
  const Channels channels = choices.Among(kAllChannels);
  const cv::Mat image = core::DecodeImage(choices.rest(), channels);
  Require(!image.empty() && image.depth() == CV_8U, "a decoded image holds bytes");
  Require(channels == Channels::kNative || image.channels() == (channels == Channels::kBgr ? 3 : 1),
          "a decoded image has the channels that were asked for");
}

void DecodePartOfJpeg(std::string_view input) {
  constexpr int kMostPixels = 1 << 22;
  Choices choices(input);
  const Channels channels = choices.Among(kAllChannels);
  const int reduction = 1 << choices.Below(4);
  const int places[] = {choices.Below(256), choices.Below(256), choices.Below(256),
                        choices.Below(256)};
  const auto header = core::ProbeJpeg(choices.rest(), channels);
  if (!header || header->height * header->width > kMostPixels) return;
  const auto corner = [&](int x, int y) {
    return cv::Point(((header->width - 1) / reduction + 1) * x / 256,
                     ((header->height - 1) / reduction + 1) * y / 256);
  };
  const cv::Rect region =
      cv::Rect(corner(places[0], places[1]), corner(places[2], places[3])) + cv::Size(1, 1);
  std::vector<uint8_t> pixels(static_cast<size_t>(region.area()) * header->channels);
  core::DecodeJpegRegion(choices.rest(), channels, reduction,
                         {region.x, region.y, region.width, region.height}, pixels.data());
}

cv::Mat Speckles(int side, int channels) {
  cv::Mat image(side, side + 3, CV_8UC(channels));
  cv::RNG(side).fill(image.reshape(1), cv::RNG::UNIFORM, 0, 256);
  return image;
}

/// 4 by 2 pixels. `rest` is the palette or the masks, of `table` bytes, and then the pixels.
std::string BmpOfKind(char bits, char coding, char table, const std::string& rest) {
  std::string bytes = core::EncodeImage(cv::Mat::zeros(2, 4, CV_8UC3), "bmp").substr(0, 54);
  bytes[10] = static_cast<char>(54 + table);
  bytes[28] = bits;
  bytes[30] = coding;
  bytes[46] = 2;  // Colours.
  return bytes + rest;
}

/// 2 by 2 gray pixels, to be turned by a quarter.
std::string SmallTiff() {
  std::string bytes = "II*\0\x0c\0\0\0abcd\x07\0"s;
  for (const auto& [tag, value] :
       {std::pair<char, char>(0, 2), {1, 2}, {2, 8}, {6, 1}, {17, 8}, {18, 6}, {23, 4}}) {
    bytes += {tag, 1, 3, 0, 1, 0, 0, 0, value, 0, 0, 0};
  }
  return bytes.append(4, '\0');
}

std::string SmallWebp() {
  uint8_t* file = nullptr;
  const size_t size = WebPEncodeLosslessBGR(Speckles(3, 3).data, 6, 3, 18, &file);
  std::string bytes(file, file + size);
  WebPFree(file);
  return bytes;
}

std::vector<std::string> JpegSeeds() {
  // Only a file of more than 8 KiB goes to our own Huffman decoder.
  return {
      JpegOf(Speckles(72, 3), {.quality = 100}),
      JpegOf(Speckles(56, 3), {1, 1, 3, false, /*restart_interval=*/3, 100, /*own_tables=*/true}),
      JpegOf(Speckles(84, 1), {1, 1, 1, false, 0, 100}),
      JpegOf(Speckles(9, 3), {2, 1, 3, /*progressive=*/true})};
}

}  // namespace

Target ImageTarget() {
  Parser whole{DecodeWholeImage, JpegSeeds()};
  const std::string palette = "\0\0\0\0\x10\x20\x30\0"s;
  const std::string small = JpegOf(Speckles(5, 3), {});
  whole.seeds.insert(
      whole.seeds.end(),
      {JpegOf(Speckles(5, 4), {1, 1, 4}),
       small.substr(0, 2) + "\xff\xe1\0\x1e"s +
           "Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0"s + small.substr(2),
       core::EncodeImage(Speckles(3, 4), "png"),
       BmpOfKind(1, 0, 8, palette + "\xa0\0\0\0\x50\0\0\0"s),
       BmpOfKind(8, 1, 8, palette + "\2\1\0\0\0\2\1\0\0\3\1\0\1\0\0\1"s),
       BmpOfKind(4, 2, 8, palette + "\4\x10\0\0\0\4\x01\x10\0\1"s),
       BmpOfKind(16, 3, 12, "\0\xf8\0\0\xe0\x07\0\0\x1f\0\0\0"s.append(16, 'x')),
       BmpOfKind(32, 0, 0, std::string(32, 'x')), "P1 # bits\n2 2 0110", "P2 2 1 1000 3 999",
       "P3 1 1 15 1 2 3", "P4 9 1 \xaa\x80", "P5 1 1 65535 ab", SmallTiff(), SmallWebp()});
  for (const char* format : {"png", "bmp", "pnm"}) {
    for (const int channels : {1, 3})
      whole.seeds.push_back(core::EncodeImage(Speckles(3, channels), format));
  }
  for (size_t i = 0; i < whole.seeds.size(); ++i) whole.seeds[i].insert(0, 1, static_cast<char>(i));
  Parser part{DecodePartOfJpeg, JpegSeeds()};
  for (size_t i = 0; i < part.seeds.size(); ++i)
    part.seeds[i].insert(0, std::string(2, static_cast<char>(i)) + "\x40\x30\xb0\xc0");
  return {whole, part};
}

}  // namespace caffe::fuzz

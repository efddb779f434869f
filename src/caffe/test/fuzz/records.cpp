// Binary containers: Datums, the wire format, IDX files and shared libraries.
#include <elf.h>

#include <opencv2/core.hpp>

#include "caffe/data/decode/sample.hpp"
#include "caffe/format/proto/wire_format.hpp"
#include "caffe/plugin/shared_library.hpp"
#include "caffe/util/io.hpp"
#include "idx.hpp"
#include "target.hpp"

namespace caffe::fuzz {
namespace {

void ReadDatum(std::string_view input) {
  const core::Payload payload = core::ParseDatum(input);
  Datum datum;
  if (datum.ParseFromArray(input.data(), static_cast<int>(input.size()))) {
    Require(payload.label == datum.label() && payload.file == (datum.encoded() ? datum.data() : ""),
            "a Datum is read as Protocol Buffers reads it");
  }
  const core::Sample sample = core::Decode(payload, core::Channels::kNative);
  std::vector<std::byte> copy(sample.bytes());
  core::CopyDensely(sample, copy.data());
}

void WalkWireFormat(std::string_view input) {
  constexpr int kDeepest = 100;
  // The last field that holds bytes is taken for a message in turn.
  for (int depth = 0; depth < kDeepest && !input.empty(); ++depth) {
    const std::string_view message = std::exchange(input, {});
    core::ForEachDelimitedField(message, [&](int, std::string_view value) {
      Require(value.data() > message.data() && value.end() <= message.end(),
              "a field lies within its message");
      input = value;
    });
  }
}

void ReadIdx(std::string_view input) {
  Choices choices(input);
  const size_t wanted = choices.Below(256);
  const size_t cut = std::min(wanted, choices.rest().size());
  const IdxDataset set = ReadIdxDataset(Saved("images", choices.rest().substr(cut)),
                                        Saved("labels", choices.rest().substr(0, cut)));
  const int last = set.count - 1;
  Require(std::ssize(set.image(last)) == int64_t{set.height} * set.width && set.label(last) >= 0,
          "the last image is whole");
}

void ReadSharedLibrary(std::string_view input) {
  const core::SharedLibraryFile file(Saved("plugin.so", input));
  for (const std::string& name : file.Needed()) {
    Require(name.size() < file.Section(".dynstr").size(), "a name lies within its section");
  }
}

/// The least that names another library: a header, one entry, the names and two sections.
std::string SmallSharedLibrary() {
  struct File {
    Elf64_Ehdr header{.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64},
                      .e_type = ET_DYN,
                      .e_shoff = offsetof(File, sections),
                      .e_shnum = 2};
    Elf64_Dyn entry{.d_tag = DT_NEEDED, .d_un = {.d_val = 17}};
    char names[32] = ".dynstr\0.dynamic\0libcaffe.so";
    Elf64_Shdr sections[2] = {
        {.sh_offset = offsetof(File, names), .sh_size = sizeof(names)},
        {.sh_name = 8, .sh_offset = offsetof(File, entry), .sh_size = sizeof(entry)}};
  };
  const File file;
  return {reinterpret_cast<const char*>(&file), sizeof(file)};
}

}  // namespace

Target RecordTarget() {
  using namespace std::string_literals;
  const cv::Mat image = cv::Mat::ones(2, 3, CV_8UC3);
  Datum raw;
  CVMatToDatum(image, &raw);
  raw.set_label(-7);
  Datum floats = raw;
  floats.clear_data();
  floats.mutable_float_data()->Resize(18, 0.5F);
  floats.add_labels(2);
  Datum encoded;
  encoded.set_encoded(true);
  encoded.set_data(core::EncodeImage(image, "pnm"));
  NetParameter nested;
  nested.add_layer()->add_blobs()->add_double_data(1);
  nested.mutable_layer(0)->mutable_relu_param()->set_negative_slope(1);
  const std::string labels = "\0\0\x08\1\0\0\0\2\7\3"s;
  return {
      {ReadDatum,
       {raw.SerializeAsString(), floats.SerializeAsString(), encoded.SerializeAsString()}},
      {WalkWireFormat, {nested.SerializeAsString()}},
      {ReadSharedLibrary, {SmallSharedLibrary()}},
      {ReadIdx,
       {static_cast<char>(labels.size()) + labels + "\0\0\x08\3\0\0\0\2\0\0\0\1\0\0\0\3uvwxyz"s}}};
}

}  // namespace caffe::fuzz

// From a NetParameter to a built net, and through its passes if it is small. Few random changes to
// a prototxt would even parse, so the input is a script: add this layer, change that field.
#include <opencv2/core.hpp>

#include "caffe/format/hdf5/hdf5_file.hpp"
#include "caffe/format/image/image.hpp"
#include "caffe/format/proto/text_format.hpp"
#include "caffe/net.hpp"
#include "caffe/train/solver/preflight.hpp"
#include "caffe/util/db_lmdb.hpp"
#include "caffe/util/io.hpp"
#include "caffe/util/upgrade_proto.hpp"
#include "field_editor.hpp"
#include "sample_layers.hpp"

namespace caffe::fuzz {
namespace {

NetParameter ParsedLayers(const string& text) {
  NetParameter net;
  ParseNetText(text, "layers", &net);
  return net;
}

const NetParameter& SampleLayers() {
  static const NetParameter kLayers = ParsedLayers(Text(kSampleLayers, kForksSampleLayers));
  return kLayers;
}

class NetScript {
 public:
  enum Command : char { kAdd, kAddOnTop, kAddInPlace, kEdit, kEditLast, kEditNet, kCommands };

  explicit NetScript(std::string_view input) : choices_(input) {
    constexpr int kMostCommands = 24;
    net_.mutable_state()->set_phase(TRAIN);
    for (int i = 0; i < kMostCommands && !choices_.done(); ++i) {
      Obey(static_cast<Command>(choices_.Below(kCommands)));
    }
  }

  const NetParameter& net() const { return net_; }

 private:
  void Obey(Command command) {
    if (command <= kAddInPlace || net_.layer().empty()) return Add(command);
    if (command == kEditNet) return EditField(net_, choices_, words_);
    const int last = net_.layer_size() - 1;
    EditField(*net_.mutable_layer(command == kEditLast ? last : choices_.Below(last + 1)), choices_,
              words_);
  }

  void Add(Command command) {
    static const NetParameter kSources = ParsedLayers(kSampleSources);
    LayerParameter layer = choices_.Among(SampleLayers().layer());
    if (command != kAdd && !latest_.empty() && !layer.bottom().empty())
      layer.set_bottom(0, latest_);
    for (const LayerParameter& source : kSources.layer()) {
      const string& blob = source.top(0);
      if (std::ranges::count(layer.bottom(), blob) > 0 && sources_.insert(blob).second)
        Append(source);
    }
    layer.set_name(Text("layer", net_.layer_size()));
    if (layer.top().empty() && layer.type() != "Silence") layer.add_top("top");
    for (string& top : *layer.mutable_top()) {
      if (layer.type() != "HDF5Data") top += layer.name();
    }
    if (command == kAddInPlace && !layer.bottom().empty() && !layer.top().empty()) {
      layer.set_top(0, layer.bottom(0));
    }
    if (!layer.top().empty()) latest_ = layer.top(0);
    Append(layer);
  }

  void Append(const LayerParameter& layer) {
    *net_.add_layer() = layer;
    words_.insert(words_.end(), layer.top().begin(), layer.top().end());
    words_.push_back(layer.type());
  }

  Choices choices_;
  NetParameter net_;
  set<string> sources_;
  string latest_;
  vector<string> words_ = {"",     "constant", "gaussian",          "uniform", "xavier",
                           "msra", "bilinear", "positive_unitball", "square"};
};

void BuildScriptedNet(std::string_view input) {
  constexpr int64_t kMostValuesToRun = 20000;
  const NetScript script(input);
  if (std::getenv("CAFFE_FUZZ_SHOW") != nullptr) std::cerr << script.net().DebugString();
  Net<float> net(script.net());
  core::RunPreflight(net.executor());
  int64_t values = 0;
  for (const auto* blobs : {&net.blobs(), &net.params()}) {
    for (const auto& blob : *blobs) {
      int64_t count = 1;  // An empty blob's other axes can cost time too.
      for (const int size : blob->shape())
        count = std::min(count * std::max(size, 1), kMostValuesToRun);
      values += count;
    }
  }
  if (values >= kMostValuesToRun) return;
  net.set_lean(input.size() % 2 == 1);
  net.ForwardBackward();
}

void WriteOneRecord(const string& folder, const google::protobuf::Message& record) {
  db::LMDB database;
  database.Open(folder, db::NEW);
  const std::unique_ptr<db::Transaction> transaction(database.NewTransaction());
  transaction->Put("key", record.SerializeAsString());
  transaction->Commit();
}

/// The files that the sample layers name.
void WriteSampleData() {
  cv::Mat image(8, 8, CV_8UC3);
  cv::RNG(1).fill(image.reshape(1), cv::RNG::UNIFORM, 0, 256);
  Saved("a.jpg", core::EncodeImage(image, "jpg"));
  Saved("images.txt", "a.jpg 0\na.jpg 1\n");
  Saved("windows.txt", "# 0 a.jpg 3 8 8 2 1 0.9 0 0 5 5 0 0 2 2 7 7\n");
  Saved("sizes.txt", "a 8 8\n");
  Saved("files.txt", "rows.h5\n");
  core::WriteHdf5File("rows.h5", [](hid_t file) {
    const vector<float> values(12, 1);
    core::WriteHdf5Values(file, "rows", {3, 4}, values.data());
  });
  Datum datum;
  CVMatToDatum(image, &datum);
  WriteOneRecord("db", datum);
  AnnotatedDatum scene;
  core::ParseTextMessage(kSampleObjects, "objects", &scene);
  *scene.mutable_datum() = datum;
  WriteOneRecord("scenes", scene);
}

}  // namespace

Target NetTarget() {
  WriteSampleData();
  Parser parser{BuildScriptedNet};
  // The first sample is a convolution and the second a loss: below and above a layer, they give it
  // a backward pass.
  for (int index = 0; index < SampleLayers().layer_size(); ++index) {
    const LayerParameter& layer = SampleLayers().layer(index);
    const auto i = static_cast<char>(index);
    const bool fits_between =
        layer.bottom_size() > 0 && layer.bottom(0) == "x" && layer.name() != "forward";
    parser.seeds.push_back(
        fits_between ? string{NetScript::kAdd, 0, NetScript::kAddOnTop, i, NetScript::kAddOnTop, 1}
                     : string{NetScript::kAdd, i});
  }
  return {parser};
}

}  // namespace caffe::fuzz

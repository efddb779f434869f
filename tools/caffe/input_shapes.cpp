
#include <charconv>

#include "caffe/base/suggest.hpp"
#include "commands.hpp"

namespace caffe::cli {
namespace {

/// By top; the first input's has no name. Commas may stand between sizes too.
map<string, BlobShape> ParseShapeFlag(const string& flag) {
  map<string, BlobShape> shapes;
  string top;
  for (string item : SplitAtCommas(flag)) {
    if (const size_t equals = item.rfind('='); equals != string::npos) {
      top = item.substr(0, equals);
      item.erase(0, equals + 1);
      if (shapes.contains(top)) throw Error("--shape names \"", top, "\" twice");
    }
    const char* end = item.data() + item.size();
    for (const char* at = item.data();; ++at) {
      int size = 0;
      at = std::from_chars(at, end, size).ptr;
      if (size < 1 || (at != end && *at != 'x')) {
        throw Error("--shape is \"", flag, "\"; give sizes from 1 up, such as 1x3x224x224");
      }
      shapes[top].add_dim(size);
      if (at == end) break;
    }
  }
  return shapes;
}

bool IsInState(const LayerParameter& layer, const NetState& state) {
  NetParameter alone;
  NetParameter filtered;
  *alone.mutable_state() = state;
  *alone.add_layer() = layer;
  Net<float>::FilterNet(alone, &filtered);
  return filtered.layer_size() > 0;
}

/// Takes those of its tops out of `shapes`.
void MakeInputLayer(LayerParameter& layer, map<string, BlobShape>& shapes, int64_t batch) {
  const auto own = layer.input_param().shape();
  LayerParameter input;
  input.set_name(layer.name());
  input.set_type("Input");
  *input.mutable_top() = layer.top();
  for (int i = 0; i < layer.top_size(); ++i) {
    BlobShape& shape = *input.mutable_input_param()->add_shape();
    if (const auto given = shapes.extract(layer.top(i))) {
      shape = given.mapped();
    } else if (!own.empty()) {
      shape = own[std::min(i, own.size() - 1)];
    } else if (layer.type() == "AnnotatedData") {
      constexpr int64_t kBoxValues = 8;
      for (const int64_t size : std::array<int64_t, 4>{1, 1, batch, kBoxValues})
        shape.add_dim(size);
    } else {
      shape.add_dim(batch);
    }
  }
  layer = input;
}

}  // namespace

void ForceInputShapes(const string& flag, NetParameter& net) {
  map<string, BlobShape> shapes = ParseShapeFlag(flag);
  vector<string> inputs;
  for (LayerParameter& layer : *net.mutable_layer()) {
    if (layer.bottom_size() > 0 || layer.top().empty() || !IsInState(layer, net.state())) continue;
    if (const auto first = shapes.extract("")) shapes.try_emplace(layer.top(0), first.mapped());
    inputs.insert(inputs.end(), layer.top().begin(), layer.top().end());
    const auto named =
        std::ranges::find_if(layer.top(), [&](const string& top) { return shapes.contains(top); });
    if (named != layer.top().end()) MakeInputLayer(layer, shapes, shapes[*named].dim(0));
  }
  if (shapes.empty()) return;
  const string& top = shapes.begin()->first;
  throw Error("--shape: the net has no input", top.empty() ? "" : Text(" \"", top, '"'),
              core::Suggestion(top, inputs));
}

}  // namespace caffe::cli

#include "caffe/test/support/random_net.hpp"

#include <boost/algorithm/string/replace.hpp>

namespace caffe {
namespace {

/// y = tanh(x), written as a user would. Its gradient reads all the data that it may.
template <typename Dtype>
class UsersTanhLayer : public Layer<Dtype> {
 public:
  using Layer<Dtype>::Layer;
  const char* type() const override { return "UsersTanh"; }
  void Reshape(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override {
    top[0]->ReshapeLike(*bottom[0]);
  }

 protected:
  void Forward_cpu(const Blobs<Dtype>& bottom, const Blobs<Dtype>& top) override {
    const Dtype* x = bottom[0]->cpu_data();
    std::transform(x, x + top[0]->count(), top[0]->mutable_cpu_data(),
                   [](Dtype each) { return std::tanh(each); });
  }

  void Backward_cpu(const Blobs<Dtype>& top, const vector<bool>& propagate_down,
                    const Blobs<Dtype>& bottom) override {
    if (!propagate_down[0]) return;
    const Dtype* x = bottom[0]->cpu_data();
    const Dtype* y = top[0]->cpu_data();
    const Dtype* dy = top[0]->cpu_diff();
    Dtype* dx = bottom[0]->mutable_cpu_diff();
    for (int i = 0; i < top[0]->count(); ++i) {
      dx[i] = dy[i] * (1 - y[i] * (top[0] == bottom[0] ? y[i] : std::tanh(x[i])));
    }
  }
};

REGISTER_LAYER_CLASS(UsersTanh);

class NetWriter {
 public:
  NetWriter(RandomNet& net, unsigned seed, bool smooth)
      : net_(net), random_(seed), smooth_(smooth) {}

  void Write(std::span<const LayerRecipe> recipes) {
    net_.channels = AnyChannels();
    net_.prototxt = Text(
        "force_backward: ", OneIn(2), "\n",
        "layer { name: 'in' type: 'Input' top: 'data' top: 'label' input_param { shape { dim: [4, ",
        net_.channels, ", 5, 5] } shape { dim: 4 } } }\n");
    blobs_ = {{"data", net_.channels, grids_}};
    for (const LayerRecipe& recipe : recipes) {
      Known image = *std::find_if(blobs_.rbegin(), blobs_.rend(),
                                  [](const Known& blob) { return blob.grid != kRows; });
      if (OneIn(2)) image = Weighted(image, AnyChannels());
      if (!smooth_ || !recipe.kinked) Follow(recipe, image);
      if (OneIn(2)) Grow(blobs_.back());
    }
    for (int steps = recipes.empty() ? 3 + Below(10) : 1; steps > 0; --steps) {
      // Mostly chains, with a fork now and then.
      Grow(blobs_[OneIn(3) ? Below(std::ssize(blobs_)) : blobs_.size() - 1]);
    }
    for (const Known& blob : vector(blobs_)) {
      const bool last = blob.name == blobs_.back().name;
      if (last || (blob.read ? OneIn(12) : !OneIn(4))) AddLoss(blob);
    }
  }

 private:
  static constexpr int kRows = 0;

  struct Known {
    string name;
    int channels;
    /// Images of one grid have one size, whatever the input's. kRows marks blobs of two axes.
    int grid;
    bool read = false;
  };

  int Below(int64_t bound) { return static_cast<int>(random_() % bound); }
  bool OneIn(int cases) { return Below(cases) == 0; }
  int AnyChannels() { return std::array{3, 5, 8, 8, 16, 16, 20}[Below(7)]; }

  /// `like` gives the top's channels and grid, and for a layer in place its name.
  Known Add(const string& type, const vector<Known>& bottoms, Known like,
            const string& settings = "", bool in_place = false) {
    const string name = Text(type, ++layers_);
    if (!in_place) like.name = name;
    net_.prototxt +=
        Text("layer { name: '", name, "' type: '", type, "' top: '", like.name, "' ", settings);
    for (const Known& bottom : bottoms) {
      net_.prototxt += Text(" bottom: '", bottom.name, "'");
      std::ranges::find(blobs_, bottom.name, &Known::name)->read = !in_place;
    }
    net_.prototxt += " }\n";
    like.read = false;
    if (!in_place) blobs_.push_back(like);
    return like;
  }

  /// A layer that keeps the shape, in place if Caffe allows it and the dice say so.
  Known Map(const string& type, const Known& x, const string& settings = "") {
    const bool unread = !std::ranges::find(blobs_, x.name, &Known::name)->read;
    return Add(type, {x}, x, settings, unread && !OneIn(3));
  }

  Known MaybeRectify(const Known& x) { return !smooth_ && !OneIn(3) ? Map("ReLU", x) : x; }

  Known Partner(const Known& x, bool same_channels) {
    vector<Known> fitting;
    std::ranges::copy_if(blobs_, std::back_inserter(fitting), [&](const Known& other) {
      return other.grid == x.grid && (!same_channels || other.channels == x.channels);
    });
    return fitting[Below(std::ssize(fitting))];
  }

  /// Layers with weights of one shape share them half of the time.
  string ParamSpecs(const string& shape) {
    if (OneIn(2)) return Text("param { name: '", shape, "' }");
    return OneIn(4) ? "param { lr_mult: 0 }" : "";
  }

  Known Weighted(const Known& x, int outputs) {
    const bool bias = !OneIn(3);
    if (x.grid == kRows) {
      return Add("InnerProduct", {x}, {"", outputs, kRows},
                 Text(ParamSpecs(Text("w", outputs, "x", x.channels)),
                      " inner_product_param { num_output: ", outputs, " bias_term: ", bias, " }"));
    }
    const int kernel = OneIn(2) ? 1 : 3;
    const int stride = OneIn(6) ? 2 : 1;
    const int groups = outputs == x.channels && OneIn(4) ? outputs : 1;
    return Add("Convolution", {x}, {"", outputs, stride == 1 ? x.grid : ++grids_},
               Text(ParamSpecs(Text("w", outputs, "x", x.channels / groups, "x", kernel)),
                    " convolution_param { num_output: ", outputs, " kernel_size: ", kernel,
                    " pad: ", kernel / 2, " stride: ", stride, " group: ", groups,
                    " bias_term: ", bias, " }"));
  }

  Known Normalized(const Known& x) {
    // A large eps keeps channels that hardly vary from amplifying rounding errors.
    const string settings = Text("batch_norm_param { eps: 0.1 use_global_stats: ", OneIn(4), " }");
    const Known y = OneIn(5) ? x : Map("BatchNorm", x, settings);
    return OneIn(5) ? y : Map("Scale", y, Text("scale_param { bias_term: ", !OneIn(4), " }"));
  }

  Known Combined(const Known& x, const string& settings = "") {
    vector<Known> bottoms = {x, Partner(x, true)};
    if (OneIn(2)) std::swap(bottoms[0], bottoms[1]);
    if (settings.empty() && OneIn(5)) bottoms.push_back(Partner(x, true));
    return Add("Eltwise", bottoms, x, settings);
  }

  Known AsRows(const Known& x) {
    if (x.grid == kRows) return x;
    const Known pooled = Add("Pooling", {x}, {"", x.channels, ++grids_},
                             "pooling_param { pool: AVE global_pooling: true }");
    return Add("Flatten", {pooled}, {"", x.channels, kRows});
  }

  void Pool(const Known& x) {
    const int stride = OneIn(2) ? 1 : 2;
    Add("Pooling", {x}, {"", x.channels, stride == 1 ? x.grid : ++grids_},
        Text("pooling_param { kernel_size: 3 pad: 1 stride: ", stride,
             smooth_ || OneIn(2) ? " pool: AVE }" : " }"));
  }

  void Join(const Known& x) {
    const Known other = Partner(x, false);
    Add("Concat", {x, other}, {"", x.channels + other.channels, x.grid});
  }

  void Cut(const Known& x) {
    const int first = x.channels / 2;
    const Known rest{Text("rest", layers_), x.channels - first, x.grid};
    blobs_.push_back(rest);
    Add("Slice", {x}, {"", first, x.grid},
        Text("top: '", rest.name, "' slice_param { slice_point: ", first, " }"));
  }

  void HoldBack(const Known& x) {
    net_.exact_gradients = false;
    Combined(x, "propagate_down: [true, false]");
  }

  void Grow(Known x) {
    const bool image = x.grid != kRows;
    // clang-format off
    switch (Below(21)) {
      case 0: case 1: case 2: MaybeRectify(Weighted(x, OneIn(2) ? x.channels : AnyChannels())); break;
      case 3: MaybeRectify(Normalized(x)); break;
      case 4: case 5: MaybeRectify(Combined(Normalized(Weighted(x, x.channels)))); break;
      case 6: MaybeRectify(Combined(x)); break;
      case 7: Combined(x, OneIn(2) ? "eltwise_param { coeff: [0.5, -1] }" : "eltwise_param { operation: PROD }"); break;
      case 8: Map("Dropout", x); break;
      case 9: case 10: Map("UsersTanh", x); break;
      case 11: Join(x); break;
      case 12: if (x.channels > 1) Cut(x); break;
      case 13: if (image) Pool(x); break;
      case 14: if (image) Add("LRN", {x}, x); break;
      case 15: if (image) MaybeRectify(Add("Reshape", {x}, {"", x.channels, ++grids_}, "reshape_param { shape { dim: [0, 0, -1, 1] } }")); break;
      case 16: MaybeRectify(AsRows(x)); break;
      case 17: Map("Bias", x); break;
      case 18: if (!smooth_) Map("ReLU", x, OneIn(2) ? "" : "relu_param { negative_slope: 0.25 }"); break;
      case 19: MaybeRectify(Add(std::array{"Split", "Concat", "Slice"}[Below(3)], {x}, x)); break;
      default: if (OneIn(2)) HoldBack(x);
    }
    // clang-format on
  }

  void Follow(const LayerRecipe& recipe, const Known& x) {
    const string top = Text("top", ++layers_);
    string text = "layer { " + recipe.layers + " }\n";
    const map<string, string> words = {
        {" | ", " }\nlayer { "}, {"$x", x.name},    {"$y", top},      {"$c", Text(x.channels)},
        {"$a", top + 'a'},       {"$b", top + 'b'}, {"$d", top + 'd'}};
    for (const auto& [word, meaning] : words) boost::replace_all(text, word, meaning);
    net_.prototxt += text;
    std::ranges::find(blobs_, x.name, &Known::name)->read = true;
    if (recipe.result == LayerRecipe::kLoss) return;
    // A view, or a top that the layer's gradient reads, must not be overwritten in place.
    blobs_.push_back({top, x.channels * (recipe.result == LayerRecipe::kTwiceTheChannels ? 2 : 1),
                      recipe.result == LayerRecipe::kOtherSize ? ++grids_ : x.grid, /*read=*/true});
  }

  void AddLoss(const Known& x) {
    const size_t known = blobs_.size();
    if (OneIn(3)) {
      const Known scores = Weighted(AsRows(x), RandomNet::kClasses);
      for (const char* type : {"SoftmaxWithLoss", "Accuracy"}) {
        ++layers_;
        net_.prototxt += Text("layer { name: '", type, layers_, "' type: '", type, "' bottom: '",
                              scores.name, "' bottom: 'label' top: 'score", layers_, "' }\n");
        if (smooth_ || OneIn(2)) break;
      }
    } else {
      Add(!smooth_ && OneIn(2) ? "ReLU" : "Scale", {x}, x, "loss_weight: 1");
    }
    blobs_.resize(known);
  }

  RandomNet& net_;
  std::mt19937 random_;
  bool smooth_;
  vector<Known> blobs_;
  int layers_ = 0;
  int grids_ = 1;
};

}  // namespace

RandomNet::RandomNet(unsigned seed, bool smooth, std::span<const LayerRecipe> recipes) {
  NetWriter(*this, seed, smooth).Write(recipes);
}

}  // namespace caffe

#include "caffe/net/feeds/data_seeds.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "caffe/base/random.hpp"
#include "caffe/data_position.hpp"

namespace caffe::core {
namespace {

/// Indices of data layers in their net.
using FeedSet = std::set<int>;

/// The data layers that a blob depends on.
struct BlobFeeds {
  /// By a path without learned weights, as a target does.
  FeedSet given;
  /// By a path through learned weights, as a prediction does.
  FeedSet learned;

  void Add(const BlobFeeds& other) {
    given.insert(other.given.begin(), other.given.end());
    learned.insert(other.learned.begin(), other.learned.end());
  }
};

/// Works out from a net's structure which of its data layers belong together.
template <typename Dtype>
class FeedPairing {
 public:
  explicit FeedPairing(const Net<Dtype>& net) : net_(net) {
    for (int i = 0; i < std::ssize(net.layers()); ++i) {
      auto* const data = dynamic_cast<SeekableData*>(net.layers()[i].get());
      if (data != nullptr && data->order()) feeds_[i] = {data, i};
    }
  }

  void Apply() {
    if (feeds_.size() < 2) return;
    for (int i = 0; i < std::ssize(net_.layers()); ++i) Visit(i);
    for (const auto& [a, b] : partners_) Join(a, b);
    for (const auto& [index, feed] : feeds_) {
      if (feed.leader != index) Align(feed.leader, index);
    }
  }

 private:
  struct Feed {
    SeekableData* data;
    /// The first of the layers that it shares its seed with.
    int leader;
  };

  const LayerParameter& param(int index) const { return net_.layers()[index]->layer_param(); }
  const Blob<Dtype>& first_top(int index) const { return *net_.top_vecs()[index][0]; }
  SampleOrder order(int index) const { return feeds_.at(index).data->order().value(); }
  static bool IsPicture(const Blob<Dtype>& blob) {
    return blob.num_axes() >= 4 && blob.count(2) > 1;
  }

  void Visit(int index) {
    Layer<Dtype>& layer = *net_.layers()[index];
    const Blobs<Dtype>& bottoms = net_.bottom_vecs()[index];
    BlobFeeds all;
    for (const Blob<Dtype>* bottom : bottoms) all.Add(sources_[bottom]);
    if (feeds_.contains(index)) all.given = {index};
    if (bottoms.size() > 1 && !net_.top_vecs()[index].empty()) NoteMeeting(index, all);

    bool learns = false;
    for (int i = 0; i < std::ssize(layer.blobs()); ++i) learns |= layer.param_propagate_down(i);
    for (const ParamSpec& weights : param(index).param()) {
      if (weights.name().empty()) continue;
      FeedSet& readers = readers_[weights.name()];
      if (readers != all.given) Separate(readers, all.given);
      readers.insert(all.given.begin(), all.given.end());
    }
    if (learns) all.learned.merge(std::exchange(all.given, {}));
    for (const Blob<Dtype>* top : net_.top_vecs()[index]) sources_[top] = all;
  }

  /// Looks at a layer in which the values of `all` these feeds meet.
  void NoteMeeting(int index, const BlobFeeds& all) {
    const Blobs<Dtype>& bottoms = net_.bottom_vecs()[index];
    const auto rows = [](const Blob<Dtype>* blob) {
      return blob->num_axes() > 0 ? blob->shape(0) : 0;
    };
    const int64_t stacked =
        std::transform_reduce(bottoms.begin(), bottoms.end(), int64_t{0}, std::plus(), rows);
    if (stacked == rows(&first_top(index)) && stacked > rows(bottoms[0])) {
      // Batches that are joined into a longer one are of different samples.
      for (size_t i = 0; i < bottoms.size(); ++i) {
        for (size_t j = 0; j < i; ++j) {
          Separate(sources_[bottoms[i]].given, sources_[bottoms[j]].given);
          Separate(sources_[bottoms[i]].learned, sources_[bottoms[j]].learned);
        }
      }
      return;
    }
    // So are two feeds whose embeddings a loss compares.
    if (net_.layers()[index]->loss(0) != 0) {
      Separate(sources_[bottoms[0]].learned, sources_[bottoms[1]].learned);
    }
    for (const int target : all.given) {
      for (const int input : all.learned) {
        const bool each_has_labels = all.given.contains(input) && all.learned.contains(target);
        if (!each_has_labels) partners_.emplace(input, target);
      }
      // Pictures from different files that meet pixel by pixel, such as colour and depth.
      if (!IsPicture(*bottoms[0]) || !IsPicture(*bottoms[1])) continue;
      for (const int other : all.given) {
        if (order(other).source != order(target).source) partners_.emplace(other, target);
      }
    }
  }

  /// Notes that the feeds which only `a` has are independent of those which only `b` has.
  void Separate(const FeedSet& a, const FeedSet& b) {
    for (const int one : a) {
      for (const int other : b) {
        if (!b.contains(one) && !a.contains(other)) independent_.emplace(one, other);
      }
    }
  }

  void Join(int a, int b) {
    if (first_top(a).shape(0) != first_top(b).shape(0)) return;
    const auto leaders = [&](int one, int other) -> std::pair<int, int> {
      return std::minmax(feeds_.at(one).leader, feeds_.at(other).leader);
    };
    const auto [first, second] = leaders(a, b);
    for (const auto& [one, other] : independent_) {
      if (leaders(one, other) == std::pair(first, second)) return;
    }
    for (auto& [index, feed] : feeds_) {
      if (feed.leader == second) feed.leader = first;
    }
  }

  void Align(int leader, int follower) const {
    feeds_.at(follower).data->Seek(feeds_.at(leader).data->position());
    const SampleOrder a = order(leader);
    const SampleOrder b = order(follower);
    // One record for every sample, such as a table of weights, has no order to keep.
    if (std::min(a.records, b.records) == 1 && a.records != b.records) return;
    const auto refuse = [&](const auto&... reason) {
      throw NetError("the layers \"", param(leader).name(), "\" and \"", param(follower).name(),
                     "\" feed parts of the same samples, but ", reason...);
    };
    if (a.shuffling != b.shuffling) {
      refuse(a.shuffling == SampleOrder::kNone || b.shuffling == SampleOrder::kNone
                 ? "only one has `shuffle: true`; set it in both or in neither"
                 : "HDF5Data shuffles file by file, and other layers do not; store both parts "
                   "in one way, or shuffle the files beforehand and leave out `shuffle`");
    }
    if (a.shuffling != SampleOrder::kNone && a.records != b.records) {
      refuse(a.source, " and ", b.source, " differ in their number of records");
    }
    if (a.skips_corrupt || b.skips_corrupt) {
      refuse("`skip_corrupt` would leave a record out of only one of them");
    }
    if (IsPicture(first_top(leader)) && IsPicture(first_top(follower)) &&
        param(leader).transform_param().mirror() != param(follower).transform_param().mirror()) {
      refuse("only one has `mirror: true`; set it in both or in neither");
    }
  }

  const Net<Dtype>& net_;
  std::map<int, Feed> feeds_;
  std::map<const Blob<Dtype>*, BlobFeeds> sources_;
  /// For each name of shared weights, the feeds that are given to them. Those are a siamese net's.
  std::map<string, FeedSet> readers_;
  /// Partners share a seed, unless that would give one to two independent feeds.
  std::set<std::pair<int, int>> partners_, independent_;
};

}  // namespace

/// A layer's seed that depends only on `seed`, the phase and the layer's names. Ranks take turns at
/// the records, so they must all shuffle alike, though each has a random generator of its own.
static uint64_t NamedDataKey(const LayerParameter& layer, int64_t seed) {
  uint64_t key = DeriveKey(seed, layer.phase());
  for (const char letter : layer.name()) key = DeriveKey(key, letter);
  // Layers need no names, but their tops differ.
  for (const std::string& top : layer.top()) {
    for (const char letter : top) key = DeriveKey(key, letter);
  }
  return key;
}

uint64_t DataKey(const LayerParameter& layer) {
  // Drawn in any case, so that the fillers after it get the same numbers for any number of ranks.
  const uint64_t own = Caffe::random_key();
  return Caffe::solver_count() == 1 ? own : NamedDataKey(layer, -1);
}

template <typename Dtype>
void PairDataLayers(const Net<Dtype>& net) {
  FeedPairing(net).Apply();
}

template <typename Dtype>
void SeedDataLayers(const Net<Dtype>& net, int64_t seed) {
  if (seed < 0) return;
  for (const auto& layer : net.layers()) {
    auto* const data = dynamic_cast<SeekableData*>(layer.get());
    if (data != nullptr) data->Reseed(NamedDataKey(layer->layer_param(), seed));
  }
  PairDataLayers(net);
}

template void PairDataLayers(const Net<float>&);
template void PairDataLayers(const Net<double>&);
template void SeedDataLayers(const Net<float>&, int64_t);
template void SeedDataLayers(const Net<double>&, int64_t);

}  // namespace caffe::core

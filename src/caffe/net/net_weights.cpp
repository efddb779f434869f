// The members of Net that load, share and save weights.
#include "caffe/net/net_weights.hpp"

#include <deque>
#include <filesystem>
#include <unordered_map>
#include <unordered_set>

#include "caffe/base/shape.hpp"
#include "caffe/base/suggest.hpp"
#include "caffe/base/text.hpp"
#include "caffe/format/file/file.hpp"
#include "caffe/format/hdf5/hdf5_probe.hpp"
#include "caffe/format/proto/fork_weights.hpp"
#include "caffe/format/proto/weights_file.hpp"
#include "caffe/model/run_options.hpp"
#include "caffe/net.hpp"
#include "caffe/util/upgrade_proto.hpp"

namespace caffe {
namespace {

/// What matching needs to know of a layer.
struct LayerOutline {
  const string* name;
  int blobs;
};
using Outlines = vector<LayerOutline>;

template <typename Dtype>
Outlines OutlinesOf(const Net<Dtype>& net) {
  Outlines outlines;
  for (size_t i = 0; i < net.layers().size(); ++i) {
    outlines.push_back({&net.layer_names()[i], static_cast<int>(net.layers()[i]->blobs().size())});
  }
  return outlines;
}

Outlines OutlinesOf(const NetParameter& net) {
  Outlines outlines;
  for (const LayerParameter& layer : net.layer())
    outlines.push_back({&layer.name(), layer.blobs_size()});
  return outlines;
}

vector<string> NamesWithWeights(const Outlines& layers) {
  vector<string> names;
  for (const LayerOutline& layer : layers) {
    if (layer.blobs > 0) names.push_back(*layer.name);
  }
  return names;
}

using core::QuotedList;

struct LayerMatch {
  int source;
  int target;
};

/// Pairs layers of one name, if either has weights. Where a name repeats, those with weights pair
/// off in order, and the target's last one takes the source's spare ones.
vector<LayerMatch> MatchLayers(const Outlines& sources, const Outlines& targets,
                               const core::RunOptions& options) {
  struct Namesakes {
    int first = -1;
    vector<int> with_weights;
    size_t taken = 0;
    bool source_has_weights = false;
  };
  std::unordered_map<std::string_view, Namesakes> by_name;
  for (int i = 0; i < std::ssize(targets); ++i) {
    Namesakes& namesakes = by_name[*targets[i].name];
    if (namesakes.first < 0) namesakes.first = i;
    if (targets[i].blobs > 0) namesakes.with_weights.push_back(i);
  }
  for (const LayerOutline& source : sources)
    by_name[*source.name].source_has_weights |= source.blobs > 0;

  vector<LayerMatch> matches;
  for (int i = 0; i < std::ssize(sources); ++i) {
    Namesakes& namesakes = by_name[*sources[i].name];
    const vector<int>& candidates = namesakes.with_weights;
    if (namesakes.first < 0) {
      LOG_IF(INFO, options.logs()) << "Ignoring source layer " << *sources[i].name;
    } else if (sources[i].blobs > 0 && candidates.empty()) {
      matches.push_back({i, namesakes.first});
    } else if (!candidates.empty() && (sources[i].blobs > 0 || !namesakes.source_has_weights)) {
      matches.push_back({i, candidates[std::min(namesakes.taken++, candidates.size() - 1)]});
    }
  }
  return matches;
}

/// The first difference between the shapes of a stored layer and the net's, if there is any.
template <typename Dtype>
string ShapeMismatch(const LayerParameter& layer, const vector<shared_ptr<Blob<Dtype>>>& blobs,
                     bool may_have_gaps) {
  for (int i = 0; i < std::min<int>(layer.blobs_size(), blobs.size()); ++i) {
    const BlobProto& stored = layer.blobs(i);
    if ((may_have_gaps && !stored.has_shape()) || blobs[i]->ShapeEquals(stored)) continue;
    return Text("blob ", i, " is stored as ", core::StoredShape(stored),
                ", but the net needs the shape ", core::Shape(blobs[i]->shape()));
  }
  return "";
}

/// What keeps `stored` out of `blob`, which has its shape, if anything.
string ObstacleToLoading(int index, const BlobProto& stored, const BlobBase& blob) {
  const int values = std::max(stored.data_size(), stored.double_data_size());
  const int diffs = std::max(stored.diff_size(), stored.double_diff_size());
  if (values == 0 && blob.count() > 0 && !stored.unknown_fields().empty()) {
    return Text("blob ", index, " keeps its values in fields that only a fork of Caffe knows");
  }
  if (values == blob.count() && (diffs == 0 || diffs == values)) return "";
  return Text("blob ", index, " is damaged: its shape ", core::StoredShape(stored), " needs ",
              blob.count(), " values, but it holds ", values != blob.count() ? values : diffs);
}

/// What became of the layers with weights.
struct LoadReport {
  vector<string> loaded, untouched;  // Of the net.
  vector<string> unused;             // Of the file.
  vector<string> not_finite;
  map<string, string> mismatched;  // Skipped layers, with what differs.

  /// A layer of the net that may be a stored one under another spelling.
  string Hint() const {
    constexpr size_t kMostTried = 8;
    for (size_t i = 0; i < std::min(untouched.size(), kMostTried); ++i) {
      const string hint = core::Suggestion(untouched[i], unused);
      if (!hint.empty()) return Text(". The net has \"", untouched[i], '"', hint);
    }
    return "";
  }

  void Log(const string& source, const core::RunOptions& options) const {
    if (!Caffe::root_solver()) return;
    constexpr size_t kMostListed = 200;
    LOG_IF(INFO, options.logs()) << "Loaded " << loaded.size() << " of "
                                 << loaded.size() + untouched.size() + mismatched.size()
                                 << " layers with weights from " << source << ": "
                                 << QuotedList(loaded, kMostListed);
    for (const auto& [layer, difference] : mismatched)
      LOG(WARNING) << "Layer \"" << layer << "\" starts afresh: " << difference;
    LOG_IF(WARNING, !untouched.empty())
        << source << " has no weights for " << QuotedList(untouched, kMostListed)
        << "; they stay as their fillers, or earlier weights, left them" << Hint();
    LOG_IF(WARNING, !unused.empty())
        << source << " has weights for " << QuotedList(unused, kMostListed)
        << ", which go unused: the net has no such layers";
    LOG_IF(WARNING, !not_finite.empty())
        << source << " holds NaN or infinity in the weights of " << QuotedList(not_finite);
  }
};

template <typename Dtype>
std::optional<LayerParameter> AdaptedToLayer(const LayerParameter& stored, Layer<Dtype>& layer) {
  vector<core::Shape> shapes;
  shapes.reserve(layer.blobs().size());
  for (const auto& blob : layer.blobs()) shapes.emplace_back(blob->shape());
  return core::AdaptForkWeights(stored, layer.layer_param().type(), shapes);
}

enum class WeightSource { kMessage, kBinaryFile, kHdf5File };

template <typename Dtype>
void LoadWeights(Net<Dtype>& net, const NetParameter& weights, const string& name,
                 WeightSource source, OnMismatch on_mismatch) {
  const Outlines sources = OutlinesOf(weights);
  const Outlines targets = OutlinesOf(net);
  std::unordered_set<const BlobBase*> borrowed;
  for (size_t i = 0; i < net.params().size(); ++i) {
    if (net.param_owners()[i] >= 0) borrowed.insert(net.params()[i].get());
  }

  vector<pair<const BlobProto*, Blob<Dtype>*>> copies;
  std::deque<std::optional<LayerParameter>> from_forks;  // Which `copies` may point into.
  LoadReport report;
  Outlines unmatched = sources;
  for (const LayerMatch& match : MatchLayers(sources, targets, net.options())) {
    const LayerParameter& stored = weights.layer(match.source);
    unmatched[match.source].blobs = 0;
    Layer<Dtype>& target = *net.layers()[match.target];
    const auto& blobs = target.blobs();
    const auto fail = [&](const string& cause) {
      const string message = Text(name, ": layer \"", stored.name(), "\": ", cause);
      if (source == WeightSource::kMessage) throw NetError(message);
      throw FileError(message);
    };
    std::optional<LayerParameter>& from_fork = from_forks.emplace_back();
    try {
      from_fork = AdaptedToLayer(stored, target);
    } catch (const Error& error) {
      fail(error.what());
    }
    const LayerParameter& layer = from_fork ? *from_fork : stored;
    const bool may_have_gaps =
        source == WeightSource::kHdf5File && layer.blobs_size() <= std::ssize(blobs);
    const string mismatch = ShapeMismatch(layer, blobs, source == WeightSource::kHdf5File);
    if (!mismatch.empty() && on_mismatch == OnMismatch::kSkip) {
      report.mismatched[layer.name()] = mismatch;
      continue;
    }
    if (layer.blobs_size() != std::ssize(blobs) && !may_have_gaps)
      fail(Text("the number of stored blobs is ", layer.blobs_size(), ", but the net needs ",
                blobs.size()));
    if (!mismatch.empty())
      fail(mismatch + "; to train this layer afresh, set reinit_mismatched or give it a new name");
    if (!core::AllFinite(layer)) report.not_finite.push_back(layer.name());
    for (int i = 0; i < std::ssize(blobs); ++i) {
      if (may_have_gaps && (i >= layer.blobs_size() || !layer.blobs(i).has_shape())) {
        if (!borrowed.contains(blobs[i].get())) fail(Text("blob ", i, " is missing"));
        continue;
      }
      if (const string obstacle = ObstacleToLoading(i, layer.blobs(i), *blobs[i]);
          !obstacle.empty())
        fail(obstacle);
      copies.emplace_back(&layer.blobs(i), blobs[i].get());
    }
  }
  report.unused = NamesWithWeights(unmatched);
  if (copies.empty() && !net.params().empty() && source != WeightSource::kMessage) {
    if (!report.mismatched.empty()) {
      const auto& [layer, difference] = *report.mismatched.begin();
      throw core::NoMatchingWeights(name, " has no weights that fit this net. In layer \"", layer,
                                    "\", ", difference);
    }
    report.untouched = NamesWithWeights(targets);
    throw core::NoMatchingWeights(name,
                                  " has no weights for this net: its layers with weights are ",
                                  QuotedList(report.unused), ", and the net's are ",
                                  QuotedList(report.untouched), report.Hint());
  }

  std::unordered_set<const SyncedMemory*> loaded;
  for (const auto& [stored, blob] : copies) {
    blob->FromProto(*stored, /*reshape=*/false);
    loaded.insert(blob->data().get());
  }
  for (size_t i = 0; i < targets.size(); ++i) {
    if (targets[i].blobs == 0 || report.mismatched.contains(*targets[i].name)) continue;
    const auto is_loaded = [&](const auto& blob) { return loaded.contains(blob->data().get()); };
    const bool whole = std::ranges::all_of(net.layers()[i]->blobs(), is_loaded);
    (whole ? report.loaded : report.untouched).push_back(*targets[i].name);
  }
  report.Log(name, net.options());
}

template <typename Dtype>
void LoadHdf5Weights(Net<Dtype>& net, const string& file, OnMismatch on_mismatch) {
  int64_t values = 0;
  for (const auto& layer : net.layers()) {
    for (const auto& blob : layer->blobs()) values += blob->count();
  }
  // A layer that is read and then skipped must not take the room of those after it.
  if (on_mismatch == OnMismatch::kSkip) values += std::filesystem::file_size(file);
  const NetParameter weights =
      core::ReadHdf5Weights(file, NamesWithWeights(OutlinesOf(net)), values);
  LoadWeights(net, weights, file, WeightSource::kHdf5File, on_mismatch);
}

}  // namespace

void core::LoadWeightBytes(Net<float>& net, std::string_view bytes, const string& name) {
  LoadWeights(net, ParseBinaryWeights(bytes, name), name, WeightSource::kBinaryFile,
              OnMismatch::kThrow);
}

template <typename Dtype>
void Net<Dtype>::CopyTrainedLayersFrom(const NetParameter& weights) {
  CopyTrainedLayersFrom(weights, OnMismatch::kThrow);
}

template <typename Dtype>
void Net<Dtype>::CopyTrainedLayersFrom(const string& file) {
  CopyTrainedLayersFrom(file, OnMismatch::kThrow);
}

template <typename Dtype>
void Net<Dtype>::CopyTrainedLayersFrom(const NetParameter& weights, OnMismatch on_mismatch) {
  const string name = "the NetParameter";
  if (!NetNeedsV1ToV2Upgrade(weights))
    return LoadWeights(*this, weights, name, WeightSource::kMessage, on_mismatch);
  NetParameter upgraded = weights;
  UpgradeNetAsNeeded(name, &upgraded);
  LoadWeights(*this, upgraded, name, WeightSource::kMessage, on_mismatch);
}

template <typename Dtype>
void Net<Dtype>::CopyTrainedLayersFrom(const string& file, OnMismatch on_mismatch) {
  // A look into a pipe would eat its first bytes, and HDF5 cannot read one anyway.
  std::error_code missing;
  if (std::filesystem::is_regular_file(file, missing) && core::IsHdf5File(file))
    return LoadHdf5Weights(*this, file, on_mismatch);
  LoadWeights(*this, core::ReadBinaryWeights(file), file, WeightSource::kBinaryFile, on_mismatch);
}

template <typename Dtype>
void Net<Dtype>::CopyTrainedLayersFromBinaryProto(const string& file) {
  LoadWeights(*this, core::ReadBinaryWeights(file), file, WeightSource::kBinaryFile,
              OnMismatch::kThrow);
}

template <typename Dtype>
void Net<Dtype>::CopyTrainedLayersFromHDF5(const string& file) {
  LoadHdf5Weights(*this, file, OnMismatch::kThrow);
}

template <typename Dtype>
void Net<Dtype>::ShareTrainedLayersWith(const Net* owner) {
  if (owner == nullptr) throw Error("cannot share weights with a null net");
  std::unordered_map<const BlobBase*, const BlobBase*> by_blob;
  std::unordered_map<const SyncedMemory*, const BlobBase*> by_memory;
  for (const LayerMatch& match : MatchLayers(OutlinesOf(*owner), OutlinesOf(*this), options())) {
    const auto& theirs = owner->layers_[match.source]->blobs();
    const auto& ours = layers_[match.target]->blobs();
    const auto fail = [&](const auto&... cause) {
      throw NetError("cannot share the weights of layer \"", layer_names_[match.target],
                     "\": ", cause...);
    };
    if (theirs.size() != ours.size())
      fail("it has ", ours.size(), " blobs here, but ", theirs.size(), " in the other net");
    for (size_t i = 0; i < ours.size(); ++i) {
      if (theirs[i]->shape() != ours[i]->shape()) {
        fail("blob ", i, " has the shape ", core::Shape(ours[i]->shape()), " here, but ",
             core::Shape(theirs[i]->shape()), " in the other net");
      }
      by_blob[ours[i].get()] = by_memory[ours[i]->data().get()] = theirs[i].get();
    }
  }
  // A blob without a match follows the matched one whose memory it uses.
  vector<pair<BlobBase*, const BlobBase*>> moves;
  for (const auto& layer : layers_) {
    for (const auto& blob : layer->blobs()) {
      const BlobBase* matched = by_blob[blob.get()];
      const BlobBase* model = matched != nullptr ? matched : by_memory[blob->data().get()];
      if (model != nullptr) moves.emplace_back(blob.get(), model);
    }
  }
  for (const auto& [blob, model] : moves) blob->ShareData(*model);
}

template <typename Dtype>
void Net<Dtype>::ToProto(NetParameter* param, bool write_diff) const {
  param->Clear();
  param->set_name(name_);
  for (const auto& layer : layers_) layer->ToProto(param->add_layer(), write_diff);
}

template <typename Dtype>
void Net<Dtype>::ToHDF5(const string& file, bool write_diff) const {
  NetParameter weights;
  ToProto(&weights, write_diff);
  core::WriteFile(file, core::EncodeHdf5Weights(weights, write_diff, file));
}

#define CAFFE_NET_WEIGHTS(T)                                                    \
  template void Net<T>::CopyTrainedLayersFrom(const NetParameter&);             \
  template void Net<T>::CopyTrainedLayersFrom(const string&);                   \
  template void Net<T>::CopyTrainedLayersFrom(const NetParameter&, OnMismatch); \
  template void Net<T>::CopyTrainedLayersFrom(const string&, OnMismatch);       \
  template void Net<T>::CopyTrainedLayersFromBinaryProto(const string&);        \
  template void Net<T>::CopyTrainedLayersFromHDF5(const string&);               \
  template void Net<T>::ShareTrainedLayersWith(const Net<T>*);                  \
  template void Net<T>::ToProto(NetParameter*, bool) const;                     \
  template void Net<T>::ToHDF5(const string&, bool) const
CAFFE_NET_WEIGHTS(float);
CAFFE_NET_WEIGHTS(double);

}  // namespace caffe

#include "caffe/train/solver/fault_finder.hpp"

#include "caffe/net/executor.hpp"
#include "caffe/train/report/scores.hpp"
#include "caffe/train/snapshot/layer_states.hpp"
#include "caffe/train/solver/layer_traits.hpp"

namespace caffe::core {
namespace {

/// It looks at a copy, since a blob would keep the memory of each form that it was read in.
template <typename Dtype>
std::optional<Dtype> FirstNotFinite(const Blob<Dtype>& blob, bool diff = false) {
  Storage copy(0, DType::kNone);
  copy.CopyFrom(diff ? blob.diff_storage() : blob.data_storage(), ModeDevice());
  const std::span values(static_cast<const Dtype*>(copy.Read(Device::kCpu)), blob.count());
  const auto found = std::ranges::find_if(values, [](Dtype x) { return !std::isfinite(x); });
  return found != values.end() ? std::optional(*found) : std::nullopt;
}

template <typename Dtype>
std::string QuoteLayer(const Net<Dtype>& net, int layer) {
  return Text('"', net.layer_names()[layer], "\" (", net.layers()[layer]->layer_param().type(),
              ')');
}

/// Statistics that the pass has just overwritten are a result of the fault, and do not count.
template <typename Dtype>
bool HasFaultyWeights(Net<Dtype>& net, int layer) {
  const std::vector<BlobBase*> written = TraitsOf(*net.executor().layers()[layer]).statistics;
  return std::ranges::any_of(net.layers()[layer]->blobs(), [&](const auto& blob) {
    return std::ranges::count(written, blob.get()) == 0 && FirstNotFinite(*blob).has_value();
  });
}

/// By blob: whether a loss depends on it.
template <typename Dtype>
std::vector<bool> BlobsThatFeedLosses(const Net<Dtype>& net) {
  std::vector<bool> feeds(net.blobs().size());
  for (size_t id = 0; id < net.blob_loss_weights().size(); ++id) {
    feeds[id] = net.blob_loss_weights()[id] != 0;
  }
  for (int layer = static_cast<int>(net.layers().size()) - 1; layer >= 0; --layer) {
    if (std::ranges::none_of(net.top_ids(layer), [&](int id) { return feeds[id]; })) continue;
    for (const int id : net.bottom_ids(layer)) feeds[id] = true;
  }
  return feeds;
}

}  // namespace

template <typename Dtype>
void FaultFinder<Dtype>::Watch(Net<Dtype>& net) {
  net_ = &net;
  readers_.clear();
  for (int layer = 0; layer < std::ssize(net.layers()); ++layer) {
    if (!net.bottom_vecs()[layer].empty()) continue;
    if (auto* reader = dynamic_cast<SeekableData*>(net.layers()[layer].get())) {
      readers_.emplace_back(reader, layer);
    }
  }
}

template <typename Dtype>
void FaultFinder<Dtype>::Mark(int iteration) {
  std::vector<DataPosition>& positions = positions_[iteration % kMarks];
  positions.clear();
  for (const auto& [reader, layer] : readers_) positions.push_back(reader->position());
}

template <typename Dtype>
std::string FaultFinder<Dtype>::Describe(int layer, int top, double value) const {
  const Net<Dtype>& net = *net_;
  const std::string start = Text("The first layer at fault is ", QuoteLayer(net, layer), ": its ");
  if (HasFaultyWeights(*net_, layer)) {
    // A gradient that is not finite spreads downwards from where it arose.
    int last = static_cast<int>(net.layers().size()) - 1;
    while (!HasFaultyWeights(*net_, last)) --last;
    return Text(start, "weights are not finite",
                last > layer ? ", nor are those of " + QuoteLayer(net, last) : "",
                ". Check the weights that were loaded and the gradients from above, or try a lower "
                "base_lr or clip_gradients");
  }
  return Text(start, "top \"", net.blob_names()[net.top_ids(layer)[top]], "\" holds ",
              std::isnan(value) ? "NaN" : Text(value),
              net.bottom_ids(layer).empty()
                  ? ". Check the data"
                  : ", from finite bottoms. Check their range, or try a lower base_lr or "
                    "clip_gradients");
}

template <typename Dtype>
std::string FaultFinder<Dtype>::Replay(const LossAlarm& alarm, uint64_t key) const {
  const Net<Dtype>& net = *net_;
  const auto run = [&](int layer) { net_->executor().Forward(layer, layer, /*lean=*/false, key); };
  for (size_t i = 0; i < readers_.size(); ++i) {
    readers_[i].first->Seek(positions_[alarm.iteration % kMarks][i]);
    for (int pass = 0; pass < alarm.pass; ++pass) run(readers_[i].second);
  }
  const std::vector<bool> feeds = BlobsThatFeedLosses(net);
  std::string unrepeatable;
  for (int layer = 0; layer < std::ssize(net.layers()); ++layer) {
    const std::vector<int>& tops = net.top_ids(layer);
    if (std::ranges::none_of(tops, [&](int id) { return feeds[id]; })) continue;
    if (!IsUnseekableSource(net, layer)) {
      run(layer);
    } else if (unrepeatable.empty()) {
      unrepeatable = QuoteLayer(net, layer);  // Its tops hold its latest batch.
    }
    for (int top = 0; top < std::ssize(tops); ++top) {
      if (!feeds[tops[top]]) continue;
      if (const auto value = FirstNotFinite(*net.blobs()[tops[top]])) {
        return Describe(layer, top, *value);
      }
    }
  }
  if (unrepeatable.empty()) throw Error("run one at a time, all gave finite results");
  throw Error(unrepeatable,
              " cannot give that batch again; a later one is sound, so check its data");
}

template <typename Dtype>
std::string FaultFinder<Dtype>::ExplainLoss(const LossAlarm& alarm, uint64_t key) const {
  std::string finding;
  try {
    finding = Replay(alarm, key);
  } catch (const std::exception& obstacle) {
    BlobBase* const loss = LossesOf(*net_).at(alarm.loss);
    int layer = static_cast<int>(net_->layers().size()) - 1;
    while (std::ranges::count(net_->top_vecs()[layer], loss) == 0) --layer;
    finding = Text("It came from layer ", QuoteLayer(*net_, layer),
                   ". No layer before that was found at fault: ", obstacle.what());
  }
  net_->executor().ForgetPrograms();
  return finding;
}

template <typename Dtype>
std::string FaultFinder<Dtype>::ExplainGradients() const {
  for (int layer = static_cast<int>(net_->layers().size()) - 1; layer >= 0; --layer) {
    for (const auto& blob : net_->layers()[layer]->blobs()) {
      if (!FirstNotFinite(*blob, /*diff=*/true)) continue;
      return Text("Going backward, the first layer with such a gradient is ",
                  QuoteLayer(*net_, layer), ". Try a lower base_lr, or bf16");
    }
  }
  return "";
}

INSTANTIATE_CLASS(FaultFinder);

}  // namespace caffe::core

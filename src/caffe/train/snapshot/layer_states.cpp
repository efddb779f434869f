#include "caffe/train/snapshot/layer_states.hpp"

#include <deque>

#include "caffe/base/random.hpp"
#include "caffe/data_position.hpp"
#include "caffe/layer_state.hpp"
#include "caffe/net/lowering.hpp"
#include "caffe/util/rng.hpp"

namespace caffe::core {
namespace {

/// Hands out saved layers by net and name; those of one name in order.
class SavedLayers {
 public:
  /// `rank` may be null.
  explicit SavedLayers(const RankState* rank) {
    if (rank == nullptr) return;
    for (const LayerState& layer : rank->layer()) {
      layers_[{layer.net(), layer.name()}].push_back(&layer);
    }
  }

  /// An empty message if there is none.
  const LayerState& Take(int net, const std::string& name) {
    std::deque<const LayerState*>& namesakes = layers_[{net, name}];
    if (namesakes.empty()) return LayerState::default_instance();
    const LayerState& first = *namesakes.front();
    namesakes.pop_front();
    return first;
  }

 private:
  std::map<std::pair<int, std::string>, std::deque<const LayerState*>> layers_;
};

const RankState* FindRank(const RunState& run, int rank) {
  const auto found = std::ranges::find(run.rank(), rank, &RankState::rank);
  return found != run.rank().end() ? &*found : nullptr;
}

void RestoreEngine(const RankState* saved, uint64_t key) {
  if (saved == nullptr) {
    return Caffe::set_random_seed(static_cast<unsigned>(DeriveKey(key, Caffe::solver_rank())));
  }
  std::istringstream text(saved->random_engine());
  text.imbue(std::locale::classic());
  rng_t engine;
  if (!(text >> engine)) throw Error("the state of the random engine is damaged");
  *caffe_rng() = engine;
}

/// Returns whether there was anything to restore.
template <typename Dtype>
bool RestoreLayer(Layer<Dtype>& layer, const LayerState& place, const LayerState& own) {
  auto* reader = place.has_records() ? dynamic_cast<SeekableData*>(&layer) : nullptr;
  auto* keeper = own.has_contents() ? dynamic_cast<StatefulLayer*>(&layer) : nullptr;
  try {
    if (reader != nullptr) reader->Seek({place.seed(), place.records()});
    if (keeper != nullptr) keeper->RestoreState(own.contents());
  } catch (const Error& error) {
    throw NetError("layer \"", layer.layer_param().name(), "\" cannot resume: ", error.what());
  }
  return reader != nullptr || keeper != nullptr;
}

template <typename Dtype>
bool MayHaveState(Layer<Dtype>& layer) {
  return dynamic_cast<SeekableData*>(&layer) != nullptr ||
         dynamic_cast<StatefulLayer*>(&layer) != nullptr;
}

/// Built-in layers that lower make the same tops from the same key.
template <typename Dtype>
bool ReadsData(const Net<Dtype>& net, int layer) {
  const Layer<Dtype>& source = *net.layers()[layer];
  return net.bottom_vecs()[layer].empty() && !IsBuiltin(typeid(source));
}

}  // namespace

template <typename Dtype>
bool IsUnseekableSource(const Net<Dtype>& net, int layer) {
  return ReadsData(net, layer) && dynamic_cast<SeekableData*>(net.layers()[layer].get()) == nullptr;
}

template <typename Dtype>
RankState SaveRank(const std::vector<Net<Dtype>*>& nets) {
  RankState rank;
  rank.set_rank(Caffe::solver_rank());
  for (int net = 0; net < std::ssize(nets); ++net) {
    for (const auto& layer : nets[net]->layers()) {
      if (!MayHaveState(*layer)) continue;
      LayerState& state = *rank.add_layer();
      state.set_net(net);
      state.set_name(layer->layer_param().name());
      if (const auto* reader = dynamic_cast<SeekableData*>(layer.get())) {
        const DataPosition position = reader->position();
        state.set_seed(position.seed);
        state.set_records(position.records);
      }
      if (auto* keeper = dynamic_cast<StatefulLayer*>(layer.get())) {
        if (const auto contents = keeper->SaveState()) state.set_contents(*contents);
      }
    }
  }
  std::ostringstream engine;
  engine.imbue(std::locale::classic());
  engine << *caffe_rng();
  rank.set_random_engine(engine.str());
  return rank;
}

template <typename Dtype>
void RestoreRank(const RunState& run, uint64_t key, const std::vector<Net<Dtype>*>& nets) {
  const RankState* own = FindRank(run, Caffe::solver_rank());
  const bool same_ranks = own != nullptr && run.rank_count() == Caffe::solver_count();
  SavedLayers places(same_ranks ? own : FindRank(run, 0));
  SavedLayers contents(own);
  for (int net = 0; net < std::ssize(nets); ++net) {
    for (int id = 0; id < std::ssize(nets[net]->layers()); ++id) {
      Layer<Dtype>& layer = *nets[net]->layers()[id];
      const std::string& name = layer.layer_param().name();
      const bool restored = MayHaveState(layer) &&
                            RestoreLayer(layer, places.Take(net, name), contents.Take(net, name));
      LOG_IF(WARNING, !restored && ReadsData(*nets[net], id) &&
                          (Caffe::root_solver() || (own == nullptr && run.rank_size() > 0)))
          << "The state does not say where layer \"" << name << "\" of "
          << (net == 0 ? "the training net" : Text("test net #", net - 1))
          << " was in its data, so this run will differ from an unbroken one";
    }
  }
  if (run.rank_size() > 0) RestoreEngine(own, key);
}

#define CAFFE_LAYER_STATES(T)                               \
  template bool IsUnseekableSource(const Net<T>&, int);     \
  template RankState SaveRank(const std::vector<Net<T>*>&); \
  template void RestoreRank(const RunState&, uint64_t, const std::vector<Net<T>*>&)
CAFFE_LAYER_STATES(float);
CAFFE_LAYER_STATES(double);

}  // namespace caffe::core

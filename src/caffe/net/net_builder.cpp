// The members of Net that build it from its description.
#include <boost/make_shared.hpp>
#include <unordered_map>

#include "caffe/base/suggest.hpp"
#include "caffe/batch_follower.hpp"
#include "caffe/format/proto/text_format.hpp"
#include "caffe/layers/recurrent_layer.hpp"
#include "caffe/layers/split_layer.hpp"
#include "caffe/model/calling_net.hpp"
#include "caffe/model/layer_origins.hpp"
#include "caffe/net.hpp"
#include "caffe/net/auto_crop.hpp"
#include "caffe/net/executor.hpp"
#include "caffe/net/feeds/class_names.hpp"
#include "caffe/net/feeds/data_seeds.hpp"
#include "caffe/net/layer_error.hpp"
#include "caffe/net/lowering.hpp"
#include "caffe/net/net_checks.hpp"
#include "caffe/util/insert_splits.hpp"
#include "caffe/util/upgrade_proto.hpp"

namespace caffe {
namespace {

/// Why `state` does not meet `rule`, or nothing if it does.
string RuleMismatch(const NetState& state, const NetStateRule& rule) {
  if (rule.has_phase() && rule.phase() != state.phase()) {
    return Text("phase (", state.phase(), ") differed from the phase (", rule.phase(), ")");
  }
  if (rule.has_min_level() && state.level() < rule.min_level()) {
    return Text("level (", state.level(), ") is below the min_level (", rule.min_level(), ")");
  }
  if (rule.has_max_level() && state.level() > rule.max_level()) {
    return Text("level (", state.level(), ") is above the max_level (", rule.max_level(), ")");
  }
  const auto active = [&](const string& stage) {
    return std::ranges::count(state.stage(), stage) > 0;
  };
  for (const string& stage : rule.stage()) {
    if (!active(stage)) return Text("did not contain stage '", stage, "'");
  }
  for (const string& stage : rule.not_stage()) {
    if (active(stage)) return Text("contained a not_stage '", stage, "'");
  }
  return "";
}

bool MeetsRule(const NetState& state, const NetStateRule& rule, const string& layer,
               const core::RunOptions& options) {
  const string mismatch = RuleMismatch(state, rule);
  LOG_IF(INFO, !mismatch.empty() && options.logs())
      << "The NetState " << mismatch << " specified by a rule in layer " << layer;
  return mismatch.empty();
}

string LayerSite(const SourceLines& lines, int index, const LayerParameter& layer) {
  string place = lines.file;
  if (index < std::ssize(lines.layers) && lines.layers[index] > 0) {
    place += Text(':', lines.layers[index]);
  }
  return Text(place, place.empty() ? "" : ": ", core::LayerSite(layer));
}

/// `kept` gets the index in `source` of each layer of the result.
NetParameter FilterLayers(const NetParameter& source, vector<int>* kept, const SourceLines& lines,
                          const core::RunOptions& options) {
  NetParameter result = source;
  result.clear_layer();
  for (int i = 0; i < source.layer_size(); ++i) {
    const LayerParameter& layer = source.layer(i);
    if (layer.include_size() > 0 && layer.exclude_size() > 0) {
      throw NetError(LayerSite(lines, i, layer),
                     ": it has both include and exclude rules; use one kind");
    }
    const auto met = [&](const NetStateRule& rule) {
      return MeetsRule(source.state(), rule, layer.name(), options);
    };
    if (layer.include_size() > 0 ? std::ranges::none_of(layer.include(), met)
                                 : std::ranges::any_of(layer.exclude(), met)) {
      continue;
    }
    *result.add_layer() = layer;
    kept->push_back(i);
  }
  return result;
}

/// Shows each BatchFollower of `net` its batch.
template <typename Dtype>
void ShowBatches(const Net<Dtype>& net) {
  std::unordered_map<const BlobBase*, const BlobBase*> starts;
  for (size_t id = 0; id < net.layers().size(); ++id) {
    if (net.bottom_vecs()[id].empty()) continue;
    const BlobBase* first = net.bottom_vecs()[id][0];
    const BlobBase* start = starts.try_emplace(first, first).first->second;
    for (const BlobBase* top : net.top_vecs()[id]) starts[top] = start;
    if (auto* follower = dynamic_cast<BatchFollower*>(net.layers()[id].get())) {
      follower->FollowBatch(*start);
    }
  }
}

}  // namespace

template <typename Dtype>
class Net<Dtype>::Builder {
 public:
  Builder(Net& net, const NetParameter& source, const SourceLines& lines)
      : net_(net), source_(source), logs_(net.options().logs()) {
    try {
      core::CheckNet(source);
    } catch (const Error& error) {
      throw NetError(lines.file, lines.file.empty() ? "" : ": ", error.what());
    }
    vector<int> kept;
    const NetParameter filtered = FilterLayers(source, &kept, lines, net.options());
    for (const int index : kept) {
      try {
        core::CheckLayer(source.layer(index));
      } catch (const Error&) {
        core::LayerSlot::RethrowFrom(LayerSite(lines, index, source.layer(index)));
      }
    }
    net.definition_ = filtered;
    for (LayerParameter& layer : *net.definition_.mutable_layer()) layer.clear_blobs();
    net.definition_ = NetParameter(net.definition_);  // Clearing has kept the blobs' memory.
    Echo();
    vector<int> origins;
    InsertSplits(filtered, &param_, &origins);
    for (int i = 0; i < param_.layer_size(); ++i) {
      sites_.push_back(LayerSite(lines, kept[origins[i]], param_.layer(i)));
    }
  }

  void Build() {
    net_.name_ = param_.name();
    net_.phase_ = param_.state().phase();
    net_.debug_info_ = param_.debug_info();
    FindSplitsThatMustCopy();
    core::CropAligner crops;
    for (int i = 0; i < param_.layer_size(); ++i) {
      try {
        crops.Visit(*param_.mutable_layer(i));
        AddLayer(*param_.mutable_layer(i));
      } catch (const Error&) {
        core::LayerSlot::RethrowFrom(sites_[i]);
      }
    }
    PruneBackward();
    if (param_.force_backward()) ForceBackward();
    for (const auto& [name, id] : unread_) {
      LOG_IF(INFO, logs_) << "This network produces output " << name;
      net_.net_output_blobs_.push_back(net_.blobs_[id].get());
      net_.net_output_blob_indices_.push_back(id);
    }
    for (int id = 0; id < std::ssize(net_.blobs_); ++id)
      net_.blob_names_index_[net_.blob_names_[id]] = id;
    net_.ShareWeights();
    MakeExecutor();
    LOG_IF(INFO, logs_) << "Network initialization done.";
  }

 private:
  void Echo() const {
    if (FLAGS_minloglevel > google::GLOG_INFO || !logs_) return;
    CAFFE_LOG_VERBATIM(INFO) << "Initializing net from parameters: \n"
                             << core::PrintTextMessage(net_.definition_);
  }

  /// A Split's tops share their bottom's memory, unless a later layer overwrites one in place.
  void FindSplitsThatMustCopy() {
    set<string> overwritten;
    for (int i = param_.layer_size() - 1; i >= 0; --i) {
      const LayerParameter& layer = param_.layer(i);
      const bool top_overwritten = std::ranges::any_of(
          layer.top(), [&](const string& top) { return overwritten.contains(top); });
      if (top_overwritten && layer.type() == "Split") copying_splits_.insert(i);
      // A Concat or a Slice of one part shares its bottom's memory too.
      static const set<string> kViews = {"Flatten", "Reshape", "Concat", "Slice"};
      const bool is_view =
          kViews.contains(layer.type()) && layer.bottom_size() == 1 && layer.top_size() == 1;
      for (int b = 0; b < std::min(layer.bottom_size(), layer.top_size()); ++b) {
        if ((is_view && top_overwritten) || layer.top(b) == layer.bottom(b)) {
          overwritten.insert(layer.bottom(b));
        }
      }
    }
  }

  void AddLayer(LayerParameter& param) {
    const auto index = static_cast<int>(net_.layers_.size());
    if (!param.has_phase()) param.set_phase(net_.phase_);
    if (param.propagate_down_size() > 0 && param.propagate_down_size() != param.bottom_size()) {
      throw Error("it has ", param.bottom_size(), " bottoms but ", param.propagate_down_size(),
                  " propagate_down values; give one for each bottom, or none");
    }
    LOG_IF(INFO, logs_) << "Creating layer " << param.name();
    Layer<Dtype>& layer = *net_.layers_.emplace_back(LayerRegistry<Dtype>::CreateLayer(param));
    net_.layer_names_.push_back(param.name());
    net_.layer_names_index_[param.name()] = index;
    if (auto* split = dynamic_cast<SplitLayer<Dtype>*>(&layer)) {
      split->set_copies(copying_splits_.contains(index));
    }
    if (core::IsBuiltin(typeid(layer)) && core::IsBuiltinLayerType(param.type()))
      core::WarnOfForeignSettings(param, sites_[index]);
    LOG_IF(INFO, logs_) << "Creating Layer " << param.name();

    bool needs_backward = ConnectBottoms(param);
    ConnectTops(param, layer);
    core::CallLayer(layer, {net_.options()},
                    [&] { layer.SetUp(net_.bottom_vecs_.back(), net_.top_vecs_.back()); });
    LOG_IF(INFO, logs_) << "Setting up " << param.name();
    RecordTops(layer);

    if (param.param_size() > std::ssize(layer.blobs())) {
      throw Error("it has ", layer.blobs().size(), " blobs but ", param.param_size(),
                  " param entries");
    }
    for (int i = 0; i < std::ssize(layer.blobs()); ++i) {
      const bool learns = i >= param.param_size() || param.param(i).lr_mult() != 0;
      layer.set_param_propagate_down(i, learns);
      needs_backward = needs_backward || learns;
      AddParam(layer, i);
    }
    net_.layer_need_backward_.push_back(needs_backward);
    if (needs_backward)
      learned_.insert(net_.top_id_vecs_.back().begin(), net_.top_id_vecs_.back().end());
  }

  /// For a bottom of the latest layer that is not there.
  string HintForBottom(const string& name) const {
    const auto makes = [&](const LayerParameter& layer) {
      return std::ranges::count(layer.top(), name) > 0 &&
             std::ranges::count(layer.bottom(), name) == 0;
    };
    if (const auto later = std::ranges::find_if(param_.layer(), makes);
        later != param_.layer().end()) {
      return Text("; layer \"", later->name(), "\" does, so move that above it");
    }
    if (const auto other = std::ranges::find_if(source_.layer(), makes);
        other != source_.layer().end()) {
      return Text("; layer \"", other->name(),
                  "\" would, but its include or exclude rules keep it out of this ",
                  Phase_Name(net_.phase_), " net");
    }
    return core::Suggestion(name, net_.blob_names_);
  }

  /// Returns whether any bottom depends on something that learns.
  bool ConnectBottoms(const LayerParameter& param) {
    auto& blobs = net_.bottom_vecs_.emplace_back();
    auto& ids = net_.bottom_id_vecs_.emplace_back();
    auto& propagate = net_.bottom_need_backward_.emplace_back();
    bool any_learned = false;
    for (int i = 0; i < param.bottom_size(); ++i) {
      const auto found = unread_.find(param.bottom(i));
      if (found == unread_.end()) {
        throw Error("no earlier layer makes its bottom \"", param.bottom(i), "\"",
                    HintForBottom(param.bottom(i)));
      }
      LOG_IF(INFO, logs_) << param.name() << " <- " << param.bottom(i);
      ids.push_back(found->second);
      unread_.erase(found);
      blobs.push_back(net_.blobs_[ids.back()].get());
      const bool learned = learned_.contains(ids.back());
      propagate.push_back(param.propagate_down_size() > 0 ? param.propagate_down(i) : learned);
      any_learned = any_learned || learned;
    }
    return any_learned;
  }

  int NewBlob(const string& name) {
    net_.blobs_.push_back(boost::make_shared<Blob<Dtype>>());
    net_.blob_names_.push_back(name);
    net_.blob_loss_weights_.push_back(0);
    return static_cast<int>(net_.blobs_.size()) - 1;
  }

  void ConnectTops(const LayerParameter& param, const Layer<Dtype>& layer) {
    auto& ids = net_.top_id_vecs_.emplace_back();
    for (int i = 0; i < param.top_size(); ++i) {
      const string& name = param.top(i);
      const bool in_place = i < param.bottom_size() && param.bottom(i) == name;
      if (const auto [maker, added] = makers_.try_emplace(name, param.name());
          !added && !in_place) {
        throw Error("its top \"", name, "\" is already made by layer \"", maker->second,
                    "\"; give it another name (a layer can work in place only on a bottom that "
                    "no other layer reads)");
      }
      LOG_IF(INFO, logs_) << param.name() << " -> " << name << (in_place ? " (in-place)" : "");
      ids.push_back(unread_[name] = in_place ? net_.bottom_id_vecs_.back()[i] : NewBlob(name));
    }
    const int required =
        layer.AutoTopBlobs() ? std::max(layer.MinTopBlobs(), layer.ExactNumTopBlobs()) : 0;
    while (std::ssize(ids) < required) {
      LOG_IF(INFO, logs_) << param.name() << " -> (automatic)";
      ids.push_back(NewBlob("(automatic)"));
    }

    auto& blobs = net_.top_vecs_.emplace_back();
    for (const int id : ids) blobs.push_back(net_.blobs_[id].get());
    if (param.type() != "Input") return;
    net_.net_input_blobs_.insert(net_.net_input_blobs_.end(), blobs.begin(), blobs.end());
    net_.net_input_blob_indices_.insert(net_.net_input_blob_indices_.end(), ids.begin(), ids.end());
  }

  void RecordTops(const Layer<Dtype>& layer) {
    const Blobs<Dtype>& tops = net_.top_vecs_.back();
    for (int i = 0; i < std::ssize(tops); ++i) {
      net_.blob_loss_weights_[net_.top_id_vecs_.back()[i]] = layer.loss(i);
      LOG_IF(INFO, logs_) << "Top shape: " << tops[i]->shape_string();
      if (layer.loss(i) != 0) LOG_IF(INFO, logs_) << "    with loss weight " << layer.loss(i);
      data_bytes_ += tops[i]->count() * sizeof(Dtype);
    }
    LOG_IF(INFO, logs_) << "Memory required for data: " << data_bytes_;
  }

  void AddParam(Layer<Dtype>& layer, int index) {
    const LayerParameter& param = layer.layer_param();
    const ParamSpec spec = index < param.param_size() ? param.param(index) : ParamSpec();
    const auto id = static_cast<int>(net_.params_.size());
    const Blob<Dtype>& blob = *net_.params_.emplace_back(layer.blobs()[index]);
    net_.param_display_names_.push_back(spec.name().empty() ? std::to_string(index) : spec.name());
    const int owner = spec.name().empty()
                          ? id
                          : net_.param_names_index_.try_emplace(spec.name(), id).first->second;
    if (owner == id) {
      net_.param_owners_.push_back(-1);
      net_.learnable_param_ids_.push_back(static_cast<int>(net_.learnable_params_.size()));
      net_.learnable_params_.push_back(net_.params_.back().get());
      net_.params_lr_.push_back(spec.lr_mult());
      net_.params_weight_decay_.push_back(spec.decay_mult());
      net_.has_params_lr_.push_back(spec.has_lr_mult());
      net_.has_params_decay_.push_back(spec.has_decay_mult());
      return;
    }

    const Blob<Dtype>& original = *net_.params_[owner];
    if (spec.share_mode() == ParamSpec::PERMISSIVE ? blob.count() != original.count()
                                                   : blob.shape() != original.shape()) {
      throw Error("its parameter \"", spec.name(), "\" is ", core::Shape(blob.shape()),
                  " but the one that it shares is ", core::Shape(original.shape()));
    }
    LOG_IF(INFO, logs_) << "Sharing parameters '" << spec.name() << "'";
    const int learnable = net_.learnable_param_ids_[owner];
    net_.param_owners_.push_back(owner);
    net_.learnable_param_ids_.push_back(learnable);
    const auto agree = [&](const char* field, float value, vector<float>& values,
                           vector<bool>& given) {
      if (given[learnable] && values[learnable] != value) {
        throw Error("its shared parameter \"", spec.name(), "\" has ", field, " ", value,
                    " here but ", values[learnable], " elsewhere");
      }
      given[learnable] = true;
      values[learnable] = value;
    };
    if (spec.has_lr_mult()) agree("lr_mult", spec.lr_mult(), net_.params_lr_, net_.has_params_lr_);
    if (spec.has_decay_mult()) {
      agree("decay_mult", spec.decay_mult(), net_.params_weight_decay_, net_.has_params_decay_);
    }
  }

  /// A layer runs backward only if a gradient can reach it from a loss.
  void PruneBackward() {
    set<int> under_loss;
    set<int> blocked;  // No reader sends them a gradient.
    for (int i = net_.last_layer(); i >= 0; --i) {
      bool reached = false;
      bool all_blocked = true;
      for (int top = 0; top < std::ssize(net_.top_id_vecs_[i]); ++top) {
        const int id = net_.top_id_vecs_[i][top];
        reached = reached || net_.layers_[i]->loss(top) != 0 || under_loss.contains(id);
        all_blocked = all_blocked && blocked.contains(id);
      }
      vector<bool>& propagate = net_.bottom_need_backward_[i];
      if (!reached || (all_blocked && net_.layer_need_backward_[i])) {
        net_.layer_need_backward_[i] = false;
        propagate.assign(propagate.size(), false);
      }
      LOG_IF(INFO, logs_) << net_.layer_names_[i]
                          << (net_.layer_need_backward_[i] ? " needs" : " does not need")
                          << " backward computation.";
      for (size_t bottom = 0; bottom < propagate.size(); ++bottom) {
        if (reached) under_loss.insert(net_.bottom_id_vecs_[i][bottom]);
        if (!propagate[bottom]) blocked.insert(net_.bottom_id_vecs_[i][bottom]);
      }
    }
  }

  void ForceBackward() {
    for (int i = 0; i <= net_.last_layer(); ++i) {
      Layer<Dtype>& layer = *net_.layers_[i];
      net_.layer_need_backward_[i] = true;
      for (int bottom = 0; bottom < std::ssize(net_.bottom_vecs_[i]); ++bottom) {
        if (layer.AllowForceBackward(bottom)) net_.bottom_need_backward_[i][bottom] = true;
      }
      for (int p = 0; p < std::ssize(layer.blobs()); ++p) layer.set_param_propagate_down(p, true);
    }
  }

  void MakeExecutor() {
    vector<std::unique_ptr<core::LayerSlot>> slots;
    std::set<const BlobBase*> varying;  // Blobs whose shapes change with each batch.
    for (int i = 0; i <= net_.last_layer(); ++i) {
      Layer<Dtype>& layer = *net_.layers_[i];
      auto slot =
          std::make_unique<core::TypedSlot<Dtype>>(layer, net_.bottom_vecs_[i], net_.top_vecs_[i]);
      const core::Lowerable* ops = slot->lowerable();
      if (ops != nullptr && core::IsBuiltin(typeid(layer)) && ops->lowers()) slot->ops = ops;
      if (!slot->bottoms.empty() && varying.contains(slot->bottoms[0])) slot->ops = nullptr;
      for (int top = 0; top < std::ssize(slot->tops); ++top) {
        if (layer.TopShapeVaries(top)) varying.insert(slot->tops[top]);
      }
      slot->site = sites_[i];
      slot->needs_backward = net_.layer_need_backward_[i];
      slot->propagate_down = net_.bottom_need_backward_[i];
      auto* recurrent = dynamic_cast<RecurrentLayer<Dtype>*>(&layer);
      if (recurrent != nullptr && slot->ops != nullptr) {
        for (Blob<Dtype>* state : recurrent->kept_states()) {
          slot->bottoms.push_back(state);
          slot->tops.push_back(state);
          slot->propagate_down.push_back(false);
        }
      }
      slots.push_back(std::move(slot));
    }
    net_.executor_ = std::make_unique<core::Executor>(
        std::move(slots), net_.options(),
        /*expect_backward=*/net_.phase_ == TRAIN || param_.force_backward());
    for (const Blob<Dtype>* output : net_.net_output_blobs_) net_.executor_->Keep(output, false);
    for (size_t id = 0; id < net_.blobs_.size(); ++id) {
      if (net_.blob_loss_weights_[id] != 0) net_.executor_->Keep(net_.blobs_[id].get(), false);
    }
  }

  Net& net_;
  const NetParameter& source_;
  bool logs_;
  NetParameter param_;    // Filtered, with splits.
  vector<string> sites_;  // By layer.
  set<int> copying_splits_;
  map<string, int> unread_;     // The blobs that a further layer can take.
  map<string, string> makers_;  // The layer that first makes each blob.
  set<int> learned_;            // The blobs that depend on something that learns.
  size_t data_bytes_ = 0;
};

template <typename Dtype>
void Net<Dtype>::Init(const NetParameter& param, const SourceLines& lines) {
  if (NetNeedsUpgrade(param)) {
    NetParameter upgraded = param;
    UpgradeNetAsNeeded(lines.file, &upgraded);
    if (!NetNeedsUpgrade(upgraded)) return Init(upgraded, {lines.file});
  }
  executor_.reset();
  const auto clear = [](auto&... lists) { (lists.clear(), ...); };
  clear(layers_, layer_names_, layer_names_index_, bottom_vecs_, top_vecs_, bottom_id_vecs_,
        top_id_vecs_, layer_need_backward_, bottom_need_backward_, blobs_, blob_names_,
        blob_names_index_, blob_loss_weights_, net_input_blobs_, net_output_blobs_,
        net_input_blob_indices_, net_output_blob_indices_, params_, param_owners_,
        learnable_param_ids_, param_display_names_, param_names_index_, learnable_params_,
        params_lr_, params_weight_decay_, has_params_lr_, has_params_decay_);
  has_run_ = false;
  asks_for_fp16_ = std::is_same_v<Dtype, float> && core::AsksForFp16(param);
  Builder(*this, param, lines).Build();
  core::PairDataLayers(*this);
  ShowBatches(*this);
  core::MatchClasses(param, *this);
}

template <typename Dtype>
void Net<Dtype>::FilterNet(const NetParameter& param, NetParameter* filtered) {
  vector<int> kept;
  *filtered = FilterLayers(param, &kept, {}, {});
}

template <typename Dtype>
bool Net<Dtype>::StateMeetsRule(const NetState& state, const NetStateRule& rule,
                                const string& layer) {
  return MeetsRule(state, rule, layer, {});
}

#define CAFFE_NET_BUILDER(T)                                           \
  template void Net<T>::Init(const NetParameter&, const SourceLines&); \
  template void Net<T>::FilterNet(const NetParameter&, NetParameter*); \
  template bool Net<T>::StateMeetsRule(const NetState&, const NetStateRule&, const string&)
CAFFE_NET_BUILDER(float);
CAFFE_NET_BUILDER(double);

}  // namespace caffe

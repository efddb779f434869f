#include "caffe/train/solver/solver_nets.hpp"

#include <boost/make_shared.hpp>

#include "caffe/base/text.hpp"
#include "caffe/format/file/text_file.hpp"
#include "caffe/format/proto/weights_file.hpp"
#include "caffe/net/executor.hpp"
#include "caffe/net/feeds/class_names.hpp"
#include "caffe/net/feeds/data_seeds.hpp"
#include "caffe/train/report/solver_log.hpp"
#include "caffe/train/solver/multipliers.hpp"
#include "caffe/train/solver/preflight.hpp"
#include "caffe/util/upgrade_proto.hpp"

namespace caffe::core {
namespace {

struct NetSource {
  /// With its phase, level and stages.
  NetParameter net;
  SourceLines lines;
};

}  // namespace

/// `net` is the definition itself, or null to read it from `file`. The net's own state overrides
/// the phase, and the solver's `state` overrides both; stages add up.
static NetSource LoadNetSource(const NetParameter* net, const std::string& file, Phase phase,
                               const NetState& state) {
  NetSource source;
  if (net != nullptr) {
    source.net = *net;
  } else {
    ReadNetParamsFromTextFileOrDie(file, &source.net, &source.lines);
  }
  NetState& merged = *source.net.mutable_state();
  if (!merged.has_phase()) merged.set_phase(phase);
  merged.MergeFrom(state);
  return source;
}

static NetSource TrainNetOf(const SolverParameter& solver) {
  const bool own = solver.has_train_net() || solver.has_train_net_param();
  const std::string field = own ? "train_net" : "net";
  const std::string& file = own ? solver.train_net() : solver.net();
  const NetParameter& net = own ? solver.train_net_param() : solver.net_param();
  const bool in_file = solver.has_train_net() || solver.has_net();
  SolverLog("Creating training net ", in_file ? Text("from ", field, " file: ", file)
                                              : Text("specified in ", field, "_param."));
  NetSource source = LoadNetSource(in_file ? nullptr : &net, file, TRAIN, solver.train_state());
  for (LayerParameter& layer : *source.net.mutable_layer()) {
    if (solver.batch_norm_across_ranks() && layer.type() == "BatchNorm" &&
        !layer.batch_norm_param().has_across_ranks()) {
      layer.mutable_batch_norm_param()->set_across_ranks(true);
    }
  }
  return source;
}

static NetSource TestNetOf(const SolverParameter& solver, int index) {
  const auto load = [&](const NetParameter* net, const std::string& file, const char* field) {
    SolverLog("Creating test net (#", index, ") specified by ", field, file);
    return LoadNetSource(net, file, TEST,
                         solver.test_state_size() > 0 ? solver.test_state(index) : NetState());
  };
  const int among_files = index - solver.test_net_param_size();
  if (among_files < 0) return load(&solver.test_net_param(index), "", "test_net_param");
  if (among_files < solver.test_net_size()) {
    return load(nullptr, solver.test_net(among_files), "test_net file: ");
  }
  if (solver.has_net_param()) return load(&solver.net_param(), "", "net_param");
  return load(nullptr, solver.net(), "net file: ");
}

template <typename Dtype>
static shared_ptr<Net<Dtype>> BuildSolverNet(const SolverParameter& solver, const NetSource& source,
                                             bool for_training) {
  auto net = boost::make_shared<Net<Dtype>>(source.net, source.lines);
  SeedDataLayers(*net, solver.random_seed());
  RunPreflight(net->executor());
  if (solver.has_precision()) net->set_precision(ParsePrecision(solver.precision()));
  const auto on_mismatch = solver.reinit_mismatched() ? OnMismatch::kSkip : OnMismatch::kThrow;
  for (const string& list : solver.weights()) {
    for (string& file : SplitAt(list, ',')) {
      file = string(Trim(file));
      SolverLog("Finetuning from ", file);
      try {
        net->CopyTrainedLayersFrom(file, on_mismatch);
      } catch (const NoMatchingWeights&) {
        // A file may be meant for layers that only training has, such as a teacher's.
        if (for_training) throw;
      }
    }
  }
  return net;
}

template <typename Dtype>
shared_ptr<Net<Dtype>> BuildTrainNet(const SolverParameter& solver) {
  auto net = BuildSolverNet<Dtype>(solver, TrainNetOf(solver), /*for_training=*/true);
  ApplyMultipliers(solver, *net);
  net->executor().set_trains();
  if (solver.recompute_activations()) net->executor().CheckpointActivations();
  return net;
}

template <typename Dtype>
shared_ptr<Net<Dtype>> BuildTestNet(const SolverParameter& solver, int index,
                                    const Net<Dtype>& trained) {
  auto net = BuildSolverNet<Dtype>(solver, TestNetOf(solver, index), /*for_training=*/false);
  net->set_debug_info(solver.debug_info());
  net->ShareTrainedLayersWith(&trained);
  net->executor().FreezeStatistics();  // Also in the passes that a program runs by itself.
  MatchClasses(trained, *net);
  return net;
}

template shared_ptr<Net<float>> BuildTrainNet(const SolverParameter&);
template shared_ptr<Net<double>> BuildTrainNet(const SolverParameter&);
template shared_ptr<Net<float>> BuildTestNet(const SolverParameter&, int, const Net<float>&);
template shared_ptr<Net<double>> BuildTestNet(const SolverParameter&, int, const Net<double>&);

}  // namespace caffe::core

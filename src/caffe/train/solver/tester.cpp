#include "caffe/train/solver/tester.hpp"

#include "caffe/base/random.hpp"
#include "caffe/base/suggest.hpp"
#include "caffe/net/executor.hpp"
#include "caffe/train/ranks/test_share.hpp"
#include "caffe/train/report/solver_log.hpp"
#include "caffe/train/snapshot/snapshot_folder.hpp"
#include "caffe/train/solver/epochs.hpp"
#include "caffe/train/solver/setting_error.hpp"

namespace caffe::core {

template <typename Dtype>
Tester<Dtype>::Tester(const Solver<Dtype>& solver) : solver_(solver) {
  bool detects = false;
  for (int id = 0; id < std::ssize(solver.test_nets()); ++id) {
    for (const NetOutput& output : ScoredOutputs(id)) detects |= output.detections.has_value();
    RewindWholeSet(id);
  }
  if (solver.param().eval_type() == "detection" && !solver.test_nets().empty() && !detects) {
    RefuseSetting("eval_type",
                  R"( is "detection", but no test net ends in a DetectionEvaluate layer)");
  }
  if (solver.param().has_snapshot_best()) FindBestOutput();
}

template <typename Dtype>
const std::vector<NetOutput>& Tester<Dtype>::ScoredOutputs(int net_id) {
  const shared_ptr<Net<Dtype>>& net = solver_.test_nets().at(net_id);
  if (!outputs_.contains(net)) {
    outputs_[net] = PrepareScores(net->executor(), OutputsOf(*net), solver_.param());
  }
  return outputs_[net];
}

template <typename Dtype>
void Tester<Dtype>::FindBestOutput() {
  const SolverParameter& param = solver_.param();
  const std::string& name = param.snapshot_best();
  std::vector<std::string> known;
  for (int id = 0; id < std::ssize(solver_.test_nets()); ++id) {
    for (const NetOutput& output : ScoredOutputs(id)) {
      known.push_back(output.name);
      if (output.name != name) continue;
      if (output.blob->count() != 1 && !output.detections && !output.class_counts) {
        RefuseSetting("snapshot_best", " is \"", name, "\", but that output has ",
                      output.blob->count(), " values; it needs one");
      }
      best_net_ = id;
      least_is_best_ = param.has_snapshot_best_goal() ? param.snapshot_best_goal() == "min"
                                                      : output.loss_weight > 0;
      return;
    }
  }
  RefuseSetting("snapshot_best", " is \"", name, "\", but no test net has that output",
                Suggestion(name, known));
}

template <typename Dtype>
std::optional<Epoch> Tester<Dtype>::RewindWholeSet(int net_id) {
  if (!solver_.param().test_whole_set()) return std::nullopt;
  const shared_ptr<Net<Dtype>>& net = solver_.test_nets().at(net_id);
  if (!whole_sets_.contains(net)) whole_sets_[net] = PrepareWholeSet(*net);
  for (SeekableData* data : DataLayersOf(*net)) data->Seek({.seed = data->position().seed});
  return whole_sets_[net];
}

template <typename Dtype>
bool Tester<Dtype>::Run(int net_id, const Options& options) {
  const SolverParameter& param = solver_.param();
  SolverLog(LogLine::kTestStart, "Iteration ", solver_.iter(), ", Testing net (#", net_id, ")");
  Net<Dtype>& net = *solver_.test_nets().at(net_id);
  MeanScores scores(ModeDevice(), ScoredOutputs(net_id),
                    param.test_compute_loss() ? LossesOf(net) : std::vector<BlobBase*>());
  const std::optional<Epoch> whole = RewindWholeSet(net_id);
  const int batches = whole ? static_cast<int>(CeilDiv(whole->records, whole->batch_size))
                            : param.test_iter(net_id);
  TestShare share(options.replica, net, *solver_.net(), batches, whole ? whole->batch_size : 0);
  for (int round = 0; round < share.rounds(); ++round) {
    for (Watcher* watcher : options.watchers) watcher->OnTestBatch(round, share.rounds());
    if (options.interrupt(round)) {
      share.Finish();
      SolverLog("Test interrupted.");
      return false;
    }
    if (const int batch = share.first() + round; batch < share.end()) {
      net.Run({.lean = options.lean, .key = DeriveKey(options.key, batch)});
      const double left =
          whole ? static_cast<double>(whole->records) / whole->batch_size - batch : 1;
      scores.Add(std::min(left, 1.0));
    }
  }
  share.Finish();
  net.executor().CheckLabels(/*wait=*/true);
  if (options.replica != nullptr) scores.Merge(options.replica->ranks());
  if (Caffe::root_solver()) {
    if (param.test_compute_loss()) SolverLog("Test loss: ", scores.Loss());
    scores.LogClasses(param.show_per_class_result());
    for (int index = 0; const std::string& line : scores.Lines()) {
      SolverLog(LogLine::kTestOutput, "    Test net output #", index++, ": ", line);
    }
    for (Watcher* watcher : options.watchers) {
      watcher->OnTested(solver_.iter(), net_id, scores.Values());
    }
  }
  if (net_id != best_net_) return false;
  const bool best = RecordIfBest(scores);
  Judge(best);
  return best;
}

template <typename Dtype>
void Tester<Dtype>::Judge(bool best) {
  const SolverParameter& param = solver_.param();
  // A resumed run repeats the tests of its first iteration.
  if (!best && solver_.iter() <= best_.judged_iter()) return;
  best_.set_judged_iter(solver_.iter());
  best_.set_tests_since_best(best ? 0 : best_.tests_since_best() + 1);
  if (best || param.lr_policy() != "plateau" ||
      best_.tests_since_best() % param.plateau_patience() != 0) {
    return;
  }
  best_.set_plateaus(best_.plateaus() + 1);
  SolverLog("Plateau Status: Iteration ", solver_.iter(), ", step = ", best_.plateaus());
}

template <typename Dtype>
bool Tester<Dtype>::out_of_patience() const {
  const int patience = solver_.param().early_stop_patience();
  return patience > 0 && best_.tests_since_best() >= patience;
}

template <typename Dtype>
bool Tester<Dtype>::RecordIfBest(const MeanScores& scores) {
  const std::string& name = solver_.param().snapshot_best();
  const double score = scores.Mean(name);
  const bool better = least_is_best_ ? score < best_.best_score() : score > best_.best_score();
  if (!std::isfinite(score) || (best_.best_output() == name && !better)) return false;
  best_.set_best_output(name);
  best_.set_best_score(score);
  best_.set_best_iter(solver_.iter());
  SolverLog("The best ", name, " so far is ", score, ", that of ",
            SnapshotPathStart(solver_.param().snapshot_prefix()), solver_.iter());
  return true;
}

template <typename Dtype>
void Tester<Dtype>::RestoreFrom(const RunState& run) {
  if (run.has_judged_iter() || best_.has_judged_iter()) {
    best_.set_judged_iter(run.judged_iter());
    best_.set_tests_since_best(std::clamp(run.tests_since_best(), 0, INT_MAX - 1));
    best_.set_plateaus(std::clamp(run.plateaus(), 0, INT_MAX - 1));
  }
  if (!run.has_best_iter() || best_.has_best_iter()) return;
  best_.set_best_output(run.best_output());
  best_.set_best_score(run.best_score());
  best_.set_best_iter(run.best_iter());
}

INSTANTIATE_CLASS(Tester);

}  // namespace caffe::core

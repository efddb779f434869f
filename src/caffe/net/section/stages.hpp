#pragma once

#include <list>
#include <map>

#include "caffe/net/section/section.hpp"

namespace caffe::core {

/// Layers [first, last], which run as one.
struct Stage {
  int first, last;
  /// Null for a single layer that runs itself.
  std::unique_ptr<Section> section;
  /// Its last forward pass. The pieces of a stage that has been cut share that stage's record.
  std::shared_ptr<ForwardRecord> record;
};

/// A net's layers, divided into stages.
class Stages {
 public:
  /// Starts with the fewest stages that the context's target allows.
  explicit Stages(ExecutionContext& context) : context_(context) { Merge(); }

  /// Undoes all cuts, and forgets the forward passes.
  void Merge();
  /// Whether there has been a cut since the last Merge.
  bool cut() const { return cut_; }
  /// Makes `layer` the first of a stage.
  void CutBefore(int layer);
  /// Makes each of layers [first, last] a stage.
  void CutEverywhere(int first, int last);
  /// Drops all compiled programs, and keeps the cuts and the records.
  void ForgetPrograms();

  /// The stage that holds `layer`.
  Stage& Of(int layer) { return std::prev(stages_.upper_bound(layer))->second; }
  /// Calls `visit` for each stage that has a section.
  template <typename Visit>
  void ForEachSection(Visit visit) const {
    for (const auto& [first, stage] : stages_) {
      if (stage.section) visit(*stage.section);
    }
  }

  /// Gives `stage` an empty record of its own, for a forward pass that is about to run.
  static void ResetRecord(Stage& stage);
  /// Replays the forward pass of `stage`, so that it can run backward, and so can the other stages
  /// that share its record.
  void Replay(Stage& stage);

 private:
  std::unique_ptr<Section> MakeSection(int first, int last);
  void Retire(std::unique_ptr<Section> section);

  ExecutionContext& context_;
  std::map<int, Stage> stages_;  // By first layer.
  bool cut_ = false;
  /// A lean net that alternates whole and partial passes is merged and cut again and again. These
  /// sections, the latest first, keep their programs for the next time.
  std::list<std::unique_ptr<Section>> retired_;
};

}  // namespace caffe::core

#include "caffe/net/section/stages.hpp"

#include <algorithm>

namespace caffe::core {

std::unique_ptr<Section> Stages::MakeSection(int first, int last) {
  const auto known = std::ranges::find_if(
      retired_, [&](const auto& each) { return each->first() == first && each->last() == last; });
  if (known == retired_.end()) return std::make_unique<Section>(context_, first, last);
  std::unique_ptr<Section> section = std::move(*known);
  retired_.erase(known);
  return section;
}

void Stages::Retire(std::unique_ptr<Section> section) {
  constexpr size_t kMostRetired = 8;
  section->ReleaseArena();
  retired_.push_front(std::move(section));
  if (retired_.size() > kMostRetired) retired_.pop_back();
}

void Stages::Merge() {
  std::map<int, Stage> old = std::exchange(stages_, {});
  const auto lowers = [&](int layer) {
    return layer <= context_.last_layer() && context_.layers[layer]->ops != nullptr;
  };
  for (int first = 0, last = 0; first <= context_.last_layer(); first = ++last) {
    while (context_.target.tuned && lowers(first) && lowers(last + 1)) ++last;
    Stage& stage =
        stages_[first] = {first, last, nullptr, std::make_shared<ForwardRecord>(first, last)};
    if (!lowers(first)) continue;
    const auto same = old.find(first);
    const bool uncut = same != old.end() && same->second.last == last;
    stage.section = uncut ? std::move(same->second.section) : MakeSection(first, last);
  }
  for (auto& [first, stage] : old) {
    if (stage.section) Retire(std::move(stage.section));
  }
  cut_ = false;
}

void Stages::CutBefore(int layer) {
  if (layer > context_.last_layer() || stages_.contains(layer)) return;
  Stage whole = std::move(Of(layer));
  for (const auto& [first, last] : {std::pair(whole.first, layer - 1), {layer, whole.last}}) {
    stages_[first] = {
        first, last, MakeSection(first, last),
        whole.record->pass.time != 0 ? whole.record : std::make_shared<ForwardRecord>(first, last)};
  }
  if (whole.record->pass.keeps == Keeps::kPinned && whole.section->arena_bytes() > 0)
    Retire(std::move(whole.section));
  cut_ = true;
}

void Stages::CutEverywhere(int first, int last) {
  for (int layer = first; layer <= last + 1; ++layer) CutBefore(layer);
}

void Stages::ForgetPrograms() {
  retired_.clear();
  for (auto& [first, stage] : stages_) {
    if (stage.section) stage.section = MakeSection(first, stage.last);
  }
}

void Stages::ResetRecord(Stage& stage) {
  const ForwardRecord& record = *stage.record;
  if (stage.record.use_count() == 1 && !record.original && record.first == stage.first &&
      record.last == stage.last) {
    return stage.record->Release();
  }
  stage.record = std::make_shared<ForwardRecord>(stage.first, stage.last);
}

void Stages::Replay(Stage& stage) {
  const std::shared_ptr<const ForwardRecord> ran = stage.record;
  // A partial backward pass keeps every blob, as a partial forward pass does.
  const bool lean =
      ran->pass.keeps == Keeps::kPinned && ran->first == stage.first && ran->last == stage.last;
  const Keeps keeps = lean ? Keeps::kPinned : Keeps::kAll;
  stage.section->CompileBackward(keeps);
  if (!ran->pass.replayable) {
    throw Error(
        "the last forward pass was a lean one of a solver or a tool, which keeps nothing for a "
        "later backward pass; run the net forward first");
  }

  int last = ran->last;
  while (Of(last).record != ran) last = Of(last).first - 1;
  ReplayValues values = ran->Inputs(context_);
  for (int layer = ran->first; layer <= last; layer = Of(layer).last + 1) {
    Stage& piece = Of(layer);
    const auto record = std::make_shared<ForwardRecord>(piece.first, piece.last);
    record->pass = {ran->pass.time, ran->pass.key, keeps};
    record->original = ran->original ? ran->original : ran;
    if (piece.record == ran) {
      piece.section->Replay(*record, /*save=*/true, values);
      piece.record = record;
    } else {
      // It has run again since, and must keep the state of that later pass.
      Section(context_, piece.first, piece.last).Replay(*record, /*save=*/false, values);
    }
  }
  // A backward pass reads blobs, so those that a lean pass has dropped get their values.
  for (const auto& [storage, value] : values) {
    if (!storage->discarded() || !value->copied()) continue;
    storage->CopyFrom(value->contents(), context_.target.device);
    storage->AfterPass(context_.target.device);
  }
}

}  // namespace caffe::core

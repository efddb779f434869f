// One head of one window of an Attention, as a thread works on it. Its keys and values are copied
// once, and its queries follow in strips. Only one strip's scores exist at a time, with a row for
// each key and a lane for each query, so the softmax needs no sums across lanes.
#pragma once

#include "caffe/backend/attention_problem.hpp"
#include "caffe/backend/cpu/attention/panels.hpp"
#include "caffe/backend/cpu/convolution/conv_parts.hpp"

namespace caffe::core::cpu {

/// What all threads share. Tokens lie in blocks of one vector of channels.
struct AttentionPlan {
  /// The most queries in a strip.
  static constexpr int kStrip = 48;

  AttentionPlan(const Attention& op, const Signature& signature);

  /// The heads of all windows of all images.
  int64_t heads() const { return int64_t{problem.batch} * problem.windows() * problem.heads; }

  AttentionProblem problem;
  float scale;
  /// Of each head. In a window that is cut short, some may be empty.
  int strips;
  int threads;
  /// The room for one Panels of keys or values, of a strip's tokens, and of a strip's scores.
  int64_t key_floats, strip_floats, score_floats;
};

/// Declines, or gives the tokens the layout of AttentionPlan, in either direction.
bool ChooseAttentionFormats(Signature& signature);

class AttentionHead {
 public:
  using Part = AttentionProblem::Part;

  static int64_t ScratchFloats(const AttentionPlan& plan) {
    return 2 * plan.key_floats + plan.strip_floats + plan.score_floats;
  }
  AttentionHead(const AttentionPlan& plan, const Launch& launch, float* scratch);

  /// Turns to one of AttentionPlan::heads().
  void Select(int64_t index);
  /// Computes `weights` for one of its strips. False if that is empty.
  bool Weigh(int strip);

  /// These move the head's channels of the strip's queries, or of all keys, by whether `part` is a
  /// query's. The Panels have a row for each token, unless `transposed`.
  Panels Load(const Part& part, float* to, float factor = 1) const;
  Panels LoadTransposed(const Part& part, float* to, float factor = 1) const;
  void Store(const Panels& from, const Part& part, float* tensor, float factor = 1) const;

  /// Calls `visit(score, index)` for each of a strip's scores, with its term's index in kBias, or
  /// in kPositions.
  template <typename Visit>
  void ForEachBias(const Panels& scores, const Visit& visit) const {
    const int64_t step = problem_.bias_sizes[3] > 1 ? 1 : 0;
    for (int q = 0; q < scores.columns; ++q) {
      const int64_t first = problem_.BiasIndex(image_, head_, query_tokens_[q], 0);
      float* column = &scores.at(0, q);
      for (int64_t k = 0; k < scores.rows; ++k) visit(column[k * scores.lanes], first + k * step);
    }
  }
  template <typename Visit>
  void ForEachPosition(const Panels& scores, const Visit& visit) const {
    for (int q = 0; q < scores.columns; ++q) {
      const int code = problem_.PositionCode(query_tokens_[q]) + problem_.no_offset();
      const int first = code * problem_.heads + head_;
      float* column = &scores.at(0, q);
      for (int64_t k = 0; k < scores.rows; ++k)
        visit(column[k * scores.lanes], first - key_codes_[k]);
    }
  }

  Panels keys{}, values{};
  /// The softmax of the scores.
  Panels weights{};
  PanelMultiplier multiply;

 private:
  const std::vector<int>& TokensOf(const Part& part) const;
  template <typename Move>
  void ForEachRun(const Part& part, const Move& move) const;

  const AttentionPlan& plan_;
  const AttentionProblem& problem_;
  const Launch& launch_;
  float* scratch_;
  int64_t index_ = -1;
  int image_ = 0, head_ = 0;
  TokenWindow queries_{};
  std::vector<int> query_tokens_, key_tokens_, key_codes_;
};

}  // namespace caffe::core::cpu

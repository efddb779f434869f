#include "caffe/backend/cpu/attention/head.hpp"

#include "caffe/backend/cpu/loops/layouts.hpp"
#include "caffe/backend/cpu/loops/vector_math.hpp"
#include "caffe/backend/cpu/loops/vectors.hpp"

namespace caffe::core::cpu {

/// The softmax along the rows of one vector of scores.
template <int kLanes>
static void SoftmaxOfColumns(float* scores, int64_t rows) {
  Floats<kLanes> largest = Floats<kLanes>{} - INFINITY, value;
  for (int64_t k = 0; k < rows; ++k) {
    LoadLanes(value, scores + k * kLanes);
    largest = value > largest ? value : largest;
  }
  largest = largest == -INFINITY ? Floats<kLanes>{} : largest;
  float shift[kLanes], sums[kLanes] = {};
  StoreLanes(largest, shift);
  for (float* row = scores; row != scores + rows * kLanes; row += kLanes) {
#pragma omp simd
    for (int i = 0; i < kLanes; ++i)
      sums[i] += row[i] = VectorMath::ExpOfNegative(row[i] - shift[i]);
  }
  Floats<kLanes> sum;
  LoadLanes(sum, sums);
  const Floats<kLanes> share = sum == 0 ? sum : 1 / sum;
  for (int64_t k = 0; k < rows; ++k) {
    LoadLanes(value, scores + k * kLanes);
    value *= share;
    StoreLanes(value, scores + k * kLanes);
  }
}

AttentionPlan::AttentionPlan(const Attention& op, const Signature& signature)
    : problem(op, signature.in),
      scale(static_cast<float>(op.scale)),
      strips(static_cast<int>(CeilDiv(problem.WindowSize(problem.queries), kStrip))) {
  const int64_t keys = problem.WindowSize(problem.keys);
  const int64_t depth = RoundUp(std::max(problem.keys.depth, problem.values.depth), 16);
  threads = ThreadsForProducts(2.0 * problem.batch * problem.heads * problem.queries.tokens *
                               static_cast<double>(keys * depth));
  key_floats = keys * depth;
  strip_floats = kStrip * depth;
  score_floats = keys * kStrip;
}

bool ChooseAttentionFormats(Signature& signature) {
  if (VectorLanes() == 0 || signature.in[0].shape.count() == 0) return false;
  SetBlock(signature, 1);
  for (auto* operands : {&signature.in, &signature.out}) {
    SetBlock(*operands,
             {Attention::kQueries, Attention::kKeys, Attention::kValues, Attention::kDy,
              Attention::kGradY},
             VectorLanes());
  }
  return true;
}

AttentionHead::AttentionHead(const AttentionPlan& plan, const Launch& launch, float* scratch)
    : multiply(std::max({plan.problem.WindowSize(plan.problem.keys), plan.problem.keys.depth,
                         plan.problem.values.depth, AttentionPlan::kStrip})),
      plan_(plan),
      problem_(plan.problem),
      launch_(launch),
      scratch_(scratch) {}

void AttentionHead::Select(int64_t index) {
  if (std::exchange(index_, index) == index) return;
  head_ = static_cast<int>(index % problem_.heads);
  image_ = static_cast<int>(index / problem_.heads / problem_.windows());
  const auto window = static_cast<int>(index / problem_.heads % problem_.windows());
  queries_ = problem_.Window(window, problem_.queries);
  const TokenWindow members = problem_.Window(window, problem_.keys);
  key_tokens_.clear();
  key_codes_.clear();
  for (int member = 0; member < members.count(); ++member) {
    key_tokens_.push_back(members.Token(member));
    key_codes_.push_back(problem_.PositionCode(key_tokens_.back()) * problem_.heads);
  }
  keys = Load(problem_.keys, scratch_);
  values = Load(problem_.values, scratch_ + plan_.key_floats);
}

bool AttentionHead::Weigh(int strip) {
  const int lanes = VectorLanes();
  const Range vectors =
      Range{0, static_cast<int>(CeilDiv(queries_.count(), lanes))}.Part(strip, plan_.strips);
  query_tokens_.clear();
  for (int q = vectors.begin * lanes; q < std::min(vectors.end * lanes, queries_.count()); ++q)
    query_tokens_.push_back(queries_.Token(q));
  if (query_tokens_.empty()) return false;

  float* room = scratch_ + 2 * plan_.key_floats;
  const Panels queries = LoadTransposed(problem_.queries, room, plan_.scale);
  weights = {room + plan_.strip_floats, keys.rows, queries.columns};
  multiply(keys, /*transposed=*/false, queries, weights);
  if (const auto* bias = launch_.in<float>(Attention::kBias))
    ForEachBias(weights, [bias](float& score, int64_t index) { score += bias[index]; });
  if (const auto* table = launch_.in<float>(Attention::kPositions))
    ForEachPosition(weights, [table](float& score, int64_t index) { score += table[index]; });
  WithLanes([&](auto width) {
    for (int v = 0; v < weights.vectors(); ++v)
      SoftmaxOfColumns<width>(weights.Vector(v), weights.rows);
  });
  return true;
}

const std::vector<int>& AttentionHead::TokensOf(const Part& part) const {
  return &part == &problem_.keys || &part == &problem_.values ? key_tokens_ : query_tokens_;
}

/// Calls `move(lanes, row, column, offset in the tensor, length)` for runs of one token's channels,
/// each within one vector on both sides. The length of a whole vector is a constant.
template <typename Move>
void AttentionHead::ForEachRun(const Part& part, const Move& move) const {
  const std::vector<int>& tokens = TokensOf(part);
  WithLanes([&](auto lanes) {
    const Indexer at{0, part.all_channels, part.tokens, lanes, CeilDiv(part.all_channels, lanes)};
    for (int column = 0, length = 0; column < part.depth; column += length) {
      const int channel = part.first_channel + head_ * part.depth + column;
      length = std::min(part.depth - column, lanes - std::max(channel % lanes, column % lanes));
      const int64_t start = at(image_, channel, 0);
      const auto for_each_token = [&](auto count) {
        for (int row = 0; row < std::ssize(tokens); ++row)
          move(lanes, row, column, start + int64_t{tokens[row]} * lanes, count);
      };
      length == lanes ? for_each_token(lanes) : for_each_token(length);
    }
  });
}

static void ScaleRun(const float* __restrict from, float factor, int length, float* __restrict to) {
#pragma omp simd
  for (int i = 0; i < length; ++i) to[i] = factor * from[i];
}

Panels AttentionHead::Load(const Part& part, float* to, float factor) const {
  const Panels result{to, static_cast<int>(TokensOf(part).size()), part.depth};
  const auto* tensor = launch_.in<float>(part.operand);
  ForEachRun(part, [=](int lanes, int row, int column, int64_t at, int length) {
    ScaleRun(tensor + at, factor, length,
             &Panels{to, result.rows, result.columns, lanes}.at(row, column));
  });
  return result;
}

Panels AttentionHead::LoadTransposed(const Part& part, float* to, float factor) const {
  const Panels result{to, part.depth, static_cast<int>(TokensOf(part).size())};
  const auto* tensor = launch_.in<float>(part.operand);
  ForEachRun(part, [=](int lanes, int token, int channel, int64_t at, int length) {
    float* first = &Panels{to, result.rows, result.columns, lanes}.at(channel, token);
    for (int64_t i = 0; i < length; ++i) first[i * lanes] = factor * tensor[at + i];
  });
  return result;
}

void AttentionHead::Store(const Panels& from, const Part& part, float* tensor, float factor) const {
  ForEachRun(part, [=](int lanes, int row, int column, int64_t at, int length) {
    ScaleRun(&Panels{from.data, from.rows, from.columns, lanes}.at(row, column), factor, length,
             tensor + at);
  });
}

}  // namespace caffe::core::cpu

// Attention through its matrices of scores, which lie in the workspace for some images at a time.
#include <cmath>

#include "caffe/backend/attention_problem.hpp"
#include "caffe/backend/reference/loops.hpp"
#include "caffe/device/memory.hpp"

namespace caffe::core::reference {

/// Some images of a problem. Each head of each has a matrix, with a column for each query and a
/// row for each member of that query's window of keys.
struct ScoreMatrices {
  using Part = AttentionProblem::Part;
  static constexpr int64_t kMostScores = 1 << 24;

  explicit ScoreMatrices(const AttentionProblem& problem)
      : p(problem), members(problem.WindowSize(problem.keys)) {
    images = static_cast<int>(std::clamp<int64_t>(
        kMostScores / std::max<int64_t>(int64_t{p.heads} * members * p.queries.tokens, 1), 1,
        std::max(p.batch, 1)));
  }

  CAFFE_HOST_DEVICE int count() const { return images * p.heads; }
  int64_t scores() const { return int64_t{count()} * members * p.queries.tokens; }
  CAFFE_HOST_DEVICE int64_t At(int64_t matrix, int member, int query) const {
    return (matrix * members + member) * p.queries.tokens + query;
  }
  /// Where a channel of that matrix's head starts in a plain tensor.
  CAFFE_HOST_DEVICE int64_t Channel(const Part& part, int64_t matrix, int64_t c) const {
    const int64_t image = first_image + matrix / p.heads, head = matrix % p.heads;
    return (image * part.all_channels + part.first_channel + head * part.depth + c) * part.tokens;
  }
  CAFFE_HOST_DEVICE TokenWindow KeysOf(int query) const {
    return p.Window(p.WindowOf(query), p.keys);
  }

  AttentionProblem p;
  int members, images, first_image = 0;
};

/// Each score is `scale` times the product of its query's `a` and its key's `b`.
template <typename T>
void DotTokens(const Launch& launch, ScoreMatrices s, AttentionProblem::Part of_a,
               AttentionProblem::Part of_b, T scale, T* scores) {
  const T *a = launch.in<T>(of_a.operand), *b = launch.in<T>(of_b.operand);
  ForEach(launch, s.scores(), [=] CAFFE_HOST_DEVICE(int64_t i) {
    const int query = i % of_a.tokens, member = i / of_a.tokens % s.members;
    const int64_t matrix = i / of_a.tokens / s.members;
    const TokenWindow keys = s.KeysOf(query);
    if (member >= keys.count()) return;
    const T* own = a + s.Channel(of_a, matrix, 0) + query;
    const T* other = b + s.Channel(of_b, matrix, 0) + keys.Token(member);
    T sum = 0;
    for (int64_t c = 0; c < of_a.depth; ++c) sum += own[c * of_a.tokens] * other[c * of_b.tokens];
    scores[i] = scale * sum;
  });
}

/// Each query's `to` is `scale` times the sum of its keys' `from`, weighted by the scores.
template <typename T>
void MixKeys(const Launch& launch, ScoreMatrices s, const T* scores, AttentionProblem::Part from,
             T scale, AttentionProblem::Part to, T* result) {
  const T* source = launch.in<T>(from.operand);
  ForEach(launch, int64_t{s.count()} * to.depth * to.tokens, [=] CAFFE_HOST_DEVICE(int64_t i) {
    const int query = i % to.tokens, c = i / to.tokens % to.depth;
    const int64_t matrix = i / to.tokens / to.depth;
    const TokenWindow keys = s.KeysOf(query);
    const T* row = source + s.Channel(from, matrix, c) + keys.top * keys.pitch + keys.left;
    T sum = 0;
    for (int y = 0; y < keys.height; ++y, row += keys.pitch) {
      for (int x = 0; x < keys.width; ++x)
        sum += scores[s.At(matrix, y * keys.width + x, query)] * row[x];
    }
    result[s.Channel(to, matrix, c) + query] = scale * sum;
  });
}

/// The same for each key, over the queries that see it. Threads that are neighbours share a key.
template <typename T>
void MixQueries(const Launch& launch, ScoreMatrices s, const T* scores, AttentionProblem::Part from,
                T scale, AttentionProblem::Part to) {
  const T* source = launch.in<T>(from.operand);
  T* result = launch.out<T>(to.operand);
  if (result == nullptr) return;
  ForEach(launch, int64_t{s.count()} * to.depth * to.tokens, [=] CAFFE_HOST_DEVICE(int64_t i) {
    const int c = i % to.depth, key = i / to.depth % to.tokens;
    const int64_t matrix = i / to.tokens / to.depth;
    const int window = s.p.WindowOf(key);
    const TokenWindow queries = s.p.Window(window, from);
    const T* weights = scores + s.At(matrix, s.p.Window(window, to).Member(key), 0);
    const T* channel = source + s.Channel(from, matrix, c);
    T sum = 0;
    for (int y = queries.top; y < queries.top + queries.height; ++y) {
      for (int x = queries.left; x < queries.left + queries.width; ++x)
        sum += weights[y * queries.pitch + x] * channel[y * queries.pitch + x];
    }
    result[s.Channel(to, matrix, c) + key] = scale * sum;
  });
}

template <typename T>
void AttentionWeights(const Launch& launch, ScoreMatrices s, T scale, T* scores) {
  const T *bias = launch.in<T>(Attention::kBias), *table = launch.in<T>(Attention::kPositions);
  const int queries = s.p.queries.tokens;
  DotTokens(launch, s, s.p.queries, s.p.keys, scale, scores);
  ForEach(launch, int64_t{s.count()} * queries, [=] CAFFE_HOST_DEVICE(int64_t i) {
    const int query = i % queries, matrix = i / queries, head = matrix % s.p.heads;
    const TokenWindow keys = s.KeysOf(query);
    T largest = -INFINITY, sum = 0;
    for (int member = 0; member < keys.count(); ++member) {
      T& score = scores[s.At(matrix, member, query)];
      if (bias != nullptr)
        score += bias[s.p.BiasIndex(s.first_image + matrix / s.p.heads, head, query, member)];
      if (table != nullptr) {
        const int offset = s.p.PositionCode(query) - s.p.PositionCode(keys.Token(member));
        score += table[(offset + s.p.no_offset()) * s.p.heads + head];
      }
      largest = score > largest ? score : largest;
    }
    if (largest == -INFINITY) largest = 0;
    for (int member = 0; member < keys.count(); ++member) {
      T& score = scores[s.At(matrix, member, query)];
      score = std::exp(score - largest);
      sum += score;
    }
    for (int member = 0; member < keys.count() && sum != 0; ++member)
      scores[s.At(matrix, member, query)] /= sum;
  });
}

template <typename T>
void AddToBiasGradient(const Launch& launch, ScoreMatrices s, const T* dscores, T* dbias) {
  const int* sizes = s.p.bias_sizes;
  const int64_t count = int64_t{sizes[0] > 1 ? s.images : 1} * sizes[1] * sizes[2] * sizes[3];
  T* own = dbias + s.p.BiasIndex(s.first_image, 0, 0, 0);
  SumEach(
      launch, count, s.scores() / count,
      [=] CAFFE_HOST_DEVICE(int64_t element, int64_t term) {
        const int all[] = {s.images, s.p.heads, s.p.queries.tokens, s.members};
        int at[4];
        for (int axis = 3; axis >= 0; --axis) {
          int64_t& index = s.p.bias_sizes[axis] > 1 ? element : term;
          at[axis] = static_cast<int>(index % all[axis]);
          index /= all[axis];
        }
        return dscores[s.At(at[0] * s.p.heads + at[1], at[3], at[2])];
      },
      [=] CAFFE_HOST_DEVICE(int64_t element, double sum) { own[element] += static_cast<T>(sum); });
}

template <typename T>
void AddToPositionGradient(const Launch& launch, ScoreMatrices s, const T* dscores, T* dtable) {
  const int side = 2 * s.p.window - 1, queries = s.p.queries.tokens;
  SumEach(
      launch, int64_t{side} * side * s.p.heads, int64_t{s.images} * queries,
      [=] CAFFE_HOST_DEVICE(int64_t element, int64_t term) {
        const int head = element % s.p.heads, offset = element / s.p.heads, query = term % queries;
        const TokenWindow keys = s.KeysOf(query);
        const int y = query / keys.pitch - keys.top - (offset / side - side / 2);
        const int x = query % keys.pitch - keys.left - (offset % side - side / 2);
        if (y < 0 || y >= keys.height || x < 0 || x >= keys.width) return T(0);
        return dscores[s.At(term / queries * s.p.heads + head, y * keys.width + x, query)];
      },
      [=] CAFFE_HOST_DEVICE(int64_t element, double sum) {
        dtable[element] += static_cast<T>(sum);
      });
}

template <typename T>
void RunAttention(const Attention& op, const Signature& operands, const Launch& launch) {
  ScoreMatrices s({op, operands.in});
  T* weights = static_cast<T*>(launch.workspace);
  for (; s.first_image < s.p.batch; s.first_image += s.images) {
    s.images = std::min(s.images, s.p.batch - s.first_image);
    AttentionWeights(launch, s, static_cast<T>(op.scale), weights);
    MixKeys(launch, s, weights, s.p.values, T(1), s.p.result, launch.out<T>());
  }
}

/// Turns the gradients of a softmax's results into those of its scores.
template <typename T>
void DifferentiateWeights(const Launch& launch, ScoreMatrices s, const T* weights, T* gradients) {
  const int queries = s.p.queries.tokens;
  ForEach(launch, int64_t{s.count()} * queries, [=] CAFFE_HOST_DEVICE(int64_t i) {
    const int query = i % queries, members = s.KeysOf(query).count();
    const int64_t first = s.At(i / queries, 0, query), end = first + int64_t{members} * queries;
    T mean = 0;
    for (int64_t at = first; at < end; at += queries) mean += weights[at] * gradients[at];
    for (int64_t at = first; at < end; at += queries)
      gradients[at] = weights[at] * (gradients[at] - mean);
  });
}

template <typename T>
void RunAttentionGrad(const Grad<Attention>& grad, const Signature& operands,
                      const Launch& launch) {
  ScoreMatrices s({grad.forward, operands.in});
  const auto scale = static_cast<T>(grad.forward.scale);
  T* weights = static_cast<T*>(launch.workspace);
  T* dscores = weights + s.scores();
  for (const int summed : {Attention::kBias, Attention::kPositions}) {
    if (operands.has_out(summed))
      ZeroBytes(launch.device, launch.out(summed), operands.out[summed].bytes(), launch.stream);
  }
  for (; s.first_image < s.p.batch; s.first_image += s.images) {
    s.images = std::min(s.images, s.p.batch - s.first_image);
    AttentionWeights(launch, s, scale, weights);
    MixQueries(launch, s, weights, s.p.result, T(1), s.p.values);
    DotTokens(launch, s, s.p.result, s.p.values, T(1), dscores);
    DifferentiateWeights(launch, s, weights, dscores);
    MixQueries(launch, s, dscores, s.p.queries, scale, s.p.keys);
    if (T* dqueries = launch.out<T>(Attention::kQueries))
      MixKeys(launch, s, dscores, s.p.keys, scale, s.p.queries, dqueries);
    if (T* dbias = launch.out<T>(Attention::kBias)) AddToBiasGradient(launch, s, dscores, dbias);
    if (T* dtable = launch.out<T>(Attention::kPositions))
      AddToPositionGradient(launch, s, dscores, dtable);
  }
}

static int64_t ScoreScratch(const Attention& op, const Signature& operands) {
  return ScoreMatrices({op, operands.in}).scores();
}
static int64_t ScoreScratch(const Grad<Attention>& grad, const Signature& operands) {
  return 2 * ScoreScratch(grad.forward, operands);
}

[[maybe_unused]] static const bool kAttentionKernels[] = {
    Register<Attention>(RunAttention<float>, RunAttention<double>, ScoreScratch),
    Register<Grad<Attention>>(RunAttentionGrad<float>, RunAttentionGrad<double>, ScoreScratch),
};

}  // namespace caffe::core::reference

// Attention without stored scores, as in FlashAttention. Each warp keeps 16 tokens, and meets all
// those of the other side in its window. The backward direction takes two passes, so that no sum
// needs an atomic. NVRTC compiles these for each type and depth.
#pragma once

#include "caffe/backend/cuda/attention/tiles.cuh"

namespace caffe::core::cuda::attention {

/// What is added to the scores.
enum class Terms { kNone, kBias, kWindow };

template <typename T, bool kSplit, int kDepth, Terms kTerms, Pass kPass, int kWarps>
class Block {
 public:
  __device__ explicit Block(const Arguments& arguments) : a_(arguments), team_(blockIdx.x) {
    head_ = a_.heads.DivMod(team_);
    first_own_ = a_.own_chunks.DivMod(team_) * kOwn;
  }

  __device__ void Run() {
    if constexpr (kTerms == Terms::kWindow) LoadTable();
    for (int i = threadIdx.x; SumsScores() && i < kOwn * a_.sums_pitch; i += kBlockThreads)
      Shared<float>(a_.sums_at)[i] = 0;
#pragma unroll 1
    for (int item = team_; item < a_.items; item += a_.teams) {
      RunWindow(item);
      __syncthreads();
    }
    if (SumsScores()) WritePositionGradient();
  }

 private:
  using Tokens = Tile<T, kSplit, kDepth, kWarps>;
  static constexpr int kOwn = 16 * kWarps, kBlockThreads = 32 * kWarps;
  static constexpr bool kOwnsQueries = kPass != Pass::kKeyGrad;
  static constexpr float kLog2E = 1.44269504F;

  /// A chunk of the other side's tokens.
  struct Chunk {
    T first[kTokens * Tokens::kPitch], second[kTokens * Tokens::kPitch];
    int codes[kTokens];
    float log_sums[kTokens], means[kTokens];
  };

  /// `token` counts over all images, and is negative if there is none. A query's code less a key's
  /// is their row in the table, or far outside it if the query cannot see the key.
  struct Member {
    int token, code;
  };

  struct Warp {
    OwnTokens<Tokens> first{OwnTile(0)}, second{OwnTile(1)};
    Square first_sums[kDepth / 16] = {}, second_sums[kDepth / 16] = {};
    /// Of the thread's two rows. In the forward pass, `shifts` are the largest scores so far.
    float shifts[2], totals[2] = {}, means[2];
    int codes[2];
  };

  template <typename U>
  __device__ static U* Shared(int offset) {
    extern __shared__ __align__(1024) unsigned char attention_memory[];
    return reinterpret_cast<U*>(attention_memory + offset);
  }
  __device__ static Tokens OwnTile(int index) {
    return {Shared<T>(0) + index * kOwn * Tokens::kPitch};
  }
  __device__ Chunk& ChunkAt(int first) const {
    return *Shared<Chunk>(a_.chunks_at + first / kTokens % 2 * a_.chunk_bytes);
  }
  __device__ static float Infinity() { return __int_as_float(0x7F800000); }
  __device__ static float Exp2(float power) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(power));
    return power;
  }
  /// The thread's `h`-th row among the own tokens, and its first column in a Square.
  __device__ static int Row(int h) { return threadIdx.x / 32 * 16 + 8 * h + threadIdx.x % 32 / 4; }
  __device__ static int Column() { return threadIdx.x % 4 * 2; }
  __device__ int span() const { return 2 * a_.window.value() - 1; }
  __device__ bool SumsScores() const {
    return kTerms == Terms::kWindow && kPass == Pass::kQueryGrad && a_.partials != nullptr;
  }

  __device__ Member MemberOf(bool own, int member) const {
    const Side& side = own ? a_.own : a_.other;
    if constexpr (kTerms != Terms::kWindow)
      return {member < side.members ? image_ * side.tokens + member : -1};
    constexpr int kApart = 1 << 16;
    const bool is_query = own == kOwnsQueries;
    const int column = a_.window.DivMod(member), row = member;
    int y = top_ + row, x = left_ + column, code = row * span() + column;
    if (const int period = a_.down.windows.value() * a_.window.value(); y >= period)
      y -= period, code += kApart;
    if (const int period = a_.across.windows.value() * a_.window.value(); x >= period)
      x -= period, code += 2 * kApart;
    if (row >= a_.window.value() || y >= a_.down.size || x >= a_.across.size)
      return {-1, (is_query ? 5 : 10) * kApart};
    return {image_ * side.tokens + y * a_.across.size + x,
            is_query ? code + span() * span() / 2 : code};
  }
  /// The place of a query's values in `log_sums` and `means`.
  __device__ int PlaceOfQuery(int token) const {
    const int tokens = (kOwnsQueries ? a_.own : a_.other).tokens;
    return token < 0 ? -1 : token + (image_ * (a_.heads.value() - 1) + head_) * tokens;
  }

  __device__ void LoadTable() const {
    for (int i = threadIdx.x; i < span() * span(); i += kBlockThreads) {
      Shared<float>(a_.table_at)[i] =
          a_.positions != nullptr ? kLog2E * a_.positions[i * a_.heads.value() + head_] : 0;
    }
  }

  __device__ void StartChunk(int first) const {
    Chunk& chunk = ChunkAt(first);
    const auto token_of = [&](int row) { return MemberOf(false, first + row).token; };
    Tokens{chunk.first}.template StartLoading<kTokens>(a_.other.first, head_, token_of);
    Tokens{chunk.second}.template StartLoading<kTokens>(a_.other.second, head_, token_of);
    if (threadIdx.x < kTokens) {
      const Member member = MemberOf(false, first + threadIdx.x);
      if constexpr (kTerms == Terms::kWindow) chunk.codes[threadIdx.x] = member.code;
      if constexpr (!kOwnsQueries) {
        StartCopy<1>(chunk.log_sums + threadIdx.x, a_.log_sums, PlaceOfQuery(member.token));
        StartCopy<1>(chunk.means + threadIdx.x, a_.means, PlaceOfQuery(member.token));
      }
    }
    CommitCopies();
  }

  __device__ void RunWindow(int item) {
    if constexpr (kTerms == Terms::kWindow) {
      left_ = a_.across.windows.DivMod(item) * a_.window.value() + a_.across.shift;
      top_ = a_.down.windows.DivMod(item) * a_.window.value() + a_.down.shift;
    }
    image_ = item;
    const auto token_of = [&](int row) { return MemberOf(true, first_own_ + row).token; };
    OwnTile(0).template StartLoading<kOwn>(a_.own.first, head_, token_of);
    if (kPass != Pass::kForward)
      OwnTile(1).template StartLoading<kOwn>(a_.own.second, head_, token_of);
    if (kPass == Pass::kQueryGrad)
      OwnTile(2).template StartLoading<kOwn>(a_.own.third, head_, token_of);
    StartChunk(0);

    Warp warp;
    int places[2];
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      const Member member = MemberOf(true, first_own_ + Row(h));
      warp.codes[h] = member.code;
      places[h] = PlaceOfQuery(member.token);
      warp.shifts[h] = -Infinity();
      if (kPass == Pass::kQueryGrad) warp.shifts[h] = places[h] < 0 ? 0 : a_.log_sums[places[h]];
    }
    Tokens::AwaitLoads();
    warp.first.Keep();
    if constexpr (kPass != Pass::kForward) warp.second.Keep();
    if constexpr (kPass == Pass::kQueryGrad) TakeMeans(warp, places);

    const bool idle =
        first_own_ + __shfl_sync(~0U, threadIdx.x / 32 & (Tokens::kInGroups ? ~3 : ~0), 0) * 16 >=
        a_.own.members;
#pragma unroll 1
    for (int first = 0; first < a_.other.members; first += kTokens) {
      const int left = a_.other.members - first;
      if (left > kTokens) StartChunk(first + kTokens);
      if (!idle) MeetChunk(warp, first, left);
      if (left > kTokens) Tokens::AwaitLoads();
    }

    float factors[2] = {a_.scale, a_.scale};
#pragma unroll
    for (int h = 0; kPass == Pass::kForward && h < 2; ++h) {
      const float total = AcrossRow(warp.totals[h], [](float a, float b) { return a + b; });
      factors[h] = total == 0 ? 0 : 1 / total;
      if (a_.log_sums != nullptr && places[h] >= 0 && Column() == 0)
        a_.log_sums[places[h]] = total == 0 ? Infinity() : warp.shifts[h] + log2f(total);
    }
    OwnTile(0).Store(warp.first_sums, factors, a_.results[0], head_, token_of);
    if constexpr (kPass == Pass::kKeyGrad)
      OwnTile(1).Store(warp.second_sums, {1, 1}, a_.results[1], head_, token_of);
  }

  template <typename Combine>
  __device__ static float AcrossRow(float value, Combine combine) {
    value = combine(value, __shfl_xor_sync(~0U, value, 1));
    return combine(value, __shfl_xor_sync(~0U, value, 2));
  }

  /// A query's mean is the dot product of y and its gradient.
  __device__ void TakeMeans(Warp& warp, const int (&places)[2]) const {
    constexpr int kInWord = 4 / sizeof(T);
    float dots[2] = {};
#pragma unroll
    for (int step = 0; step < Tokens::kSteps; ++step) {
      uint32_t words[2][4];
      OwnTile(1).LoadOwn(words[0], step);
      OwnTile(2).LoadOwn(words[1], step);
      Pack<T, kInWord> values[2][4];
      memcpy(values, words, sizeof(words));
#pragma unroll
      for (int at = 0; at < 4 * kInWord; ++at)
        dots[at % 2] += values[0][at % 4][at / 4] * values[1][at % 4][at / 4];
    }
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      warp.means[h] = AcrossRow(dots[h], [](float a, float b) { return a + b; });
      if (places[h] >= 0 && Column() == 0) a_.means[places[h]] = warp.means[h];
    }
  }

  /// `left` tokens remain from `first` on.
  __device__ void MeetChunk(Warp& warp, int first, int left) const {
    constexpr int kAtOnce = kPass == Pass::kForward && kIsHalf<T> ? 4 : 2;
    constexpr int kFewest = Tokens::kInGroups ? 2 : 1;
    constexpr bool kWindowed = kTerms == Terms::kWindow;  // Then the codes hide what lies beyond.
    int top = 0;
#pragma unroll 1
    for (; top < kTokens && left - top > (kWindowed ? 16 * (kAtOnce - 1) : 16 * kAtOnce - 1);
         top += 16 * kAtOnce)
      Meet<kAtOnce, /*kRagged=*/false>(warp, first, top);
#pragma unroll 1
    for (; top < min(left, kTokens); top += 16 * kFewest)
      Meet<kFewest, !kWindowed>(warp, first, top);
  }

  /// Calls `visit(value, h, column)` for the thread's values. Columns count from the first's.
  template <int kGroups, typename Visit>
  __device__ static void ForEach(Square (&squares)[kGroups], Visit visit) {
#pragma unroll
    for (int at = 0; at < 8 * kGroups; ++at)
      visit(squares[at / 8][at / 4 % 2][at % 4], at / 2 % 2, at / 4 * 8 + at % 2);
  }

  /// Meets kGroups of 16 tokens, from row `top` of the chunk that starts at member `first`.
  /// If kRagged, some may not exist.
  template <int kGroups, bool kRagged>
  __device__ void Meet(Warp& warp, int first, int top) const {
    Chunk& chunk = ChunkAt(first);
    Square scores[kGroups] = {};
    Tokens{chunk.first}.TakeDots(scores, warp.first, top);
    Square gradients[kGroups] = {};
    if constexpr (kPass != Pass::kForward)
      Tokens{chunk.second}.TakeDots(gradients, warp.second, top);
    Tokens::Await();
    Tokens::Hold(scores);
    if constexpr (kPass != Pass::kForward) Tokens::Hold(gradients);
    AddTerms(scores, warp, first, top);
    ForEach(scores, [&](float& score, int /*h*/, int column) {
      if (kRagged && first + top + Column() + column >= a_.other.members) score = -Infinity();
    });

    if constexpr (kPass == Pass::kForward) {
      Weigh(scores, warp);
    } else {
      const float *log_sums = chunk.log_sums + top + Column(),
                  *means = chunk.means + top + Column();
      ForEach(scores, [&](float& score, int h, int column) {
        score =
            Exp2(score * unit() -
                 (kOwnsQueries ? warp.shifts[h] : Load<2>(log_sums + column / 2 * 2)[column % 2]));
        float& gradient = gradients[column / 16][column / 8 % 2][2 * h + column % 2];
        gradient =
            score * (gradient -
                     (kOwnsQueries ? warp.means[h] : Load<2>(means + column / 2 * 2)[column % 2]));
      });
    }
    if (SumsScores()) {
      float* sums = Shared<float>(a_.sums_at) + first + top + Column();
      ForEach(gradients, [&](float& gradient, int h, int column) {
        sums[Row(h) * a_.sums_pitch + column] += gradient;
      });
    }
    if (kPass != Pass::kForward) Tokens{chunk.first}.AddWeighted(warp.first_sums, gradients, top);
    if (kPass != Pass::kQueryGrad) {
      Tokens{chunk.second}.AddWeighted(kPass == Pass::kForward ? warp.first_sums : warp.second_sums,
                                       scores, top);
    }
    Tokens::Await();
    Tokens::Hold(warp.first_sums);
    if constexpr (kPass == Pass::kKeyGrad) Tokens::Hold(warp.second_sums);
  }

  /// What AddTerms leaves for the exponentials to multiply by. It is positive.
  __device__ float unit() const { return kTerms == Terms::kNone ? a_.scale * kLog2E : 1; }

  /// Turns dot products into scores, in units of log 2 / unit().
  template <int kGroups>
  __device__ void AddTerms(Square (&scores)[kGroups], const Warp& warp, int first, int top) const {
    const float scale = a_.scale * kLog2E;
    if constexpr (kTerms == Terms::kWindow) {
      const int* codes = ChunkAt(first).codes + top + Column();
      const unsigned last = span() * span();
      ForEach(scores, [&](float& score, int h, int column) {
        const int other = Load<2>(codes + column / 2 * 2).at[column % 2];
        const unsigned row = kOwnsQueries ? warp.codes[h] - other : other - warp.codes[h];
        score = row < last ? fmaf(score, scale, Shared<float>(a_.table_at)[row]) : -Infinity();
      });
    }
    if constexpr (kTerms == Terms::kBias) {
      const float* bias = a_.bias + image_ * a_.bias_image_step + head_ * a_.bias_head_step;
      ForEach(scores, [&](float& score, int h, int column) {
        const int at =
            min(first_own_ + Row(h), a_.own.members - 1) * a_.own.bias_step +
            min(first + top + Column() + column, a_.other.members - 1) * a_.other.bias_step;
        score = fmaf(score, scale, kLog2E * bias[at]);
      });
    }
  }

  /// The online softmax: turns scores into weights, and rescales what has been summed so far.
  template <int kGroups>
  __device__ void Weigh(Square (&scores)[kGroups], Warp& warp) const {
    float largest[2] = {-Infinity(), -Infinity()}, shifts[2], factors[2];
    ForEach(scores, [&](float& score, int h, int) { largest[h] = fmaxf(largest[h], score); });
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      largest[h] = AcrossRow(largest[h], [](float a, float b) { return fmaxf(a, b); });
      largest[h] = fmaxf(largest[h] * unit(), warp.shifts[h]);
      shifts[h] = largest[h] == -Infinity() ? 0 : largest[h];
      factors[h] = Exp2(warp.shifts[h] - shifts[h]);
      warp.shifts[h] = largest[h];
      warp.totals[h] *= factors[h];
    }
    ForEach(warp.first_sums, [&](float& sum, int h, int) { sum *= factors[h]; });
    ForEach(scores, [&](float& score, int h, int) {
      score = Exp2(score * unit() - shifts[h]);
      warp.totals[h] += score;
    });
  }

  /// Each row of the table gets the sums of the pairs of tokens that are so far apart.
  __device__ void WritePositionGradient() const {
    const int side = a_.window.value(), heads = a_.heads.value();
    float* gradient = a_.partials + blockIdx.x / heads * span() * span() * heads + head_;
    for (int entry = threadIdx.x; entry < span() * span(); entry += kBlockThreads) {
      const int down = entry / span() - side + 1, across = entry % span() - side + 1;
      float sum = 0;
      for (int own = 0; own < min(kOwn, a_.own.members - first_own_); ++own) {
        int row = first_own_ + own;
        const int column = a_.window.DivMod(row) - across;
        row -= down;
        if (row >= 0 && row < side && column >= 0 && column < side)
          sum += Shared<float>(a_.sums_at)[own * a_.sums_pitch + row * side + column];
      }
      gradient[entry * heads] = sum;
    }
  }

  const Arguments& a_;
  int team_, head_, first_own_;
  /// Of the window at hand.
  int image_ = 0, top_ = 0, left_ = 0;
};

template <typename T, bool kSplit, int kDepth, Terms kTerms, Pass kPass, int kWarps,
          int kBlocksAtOnce>
__global__ void __launch_bounds__(32 * kWarps, kBlocksAtOnce)
    AttentionKernel(DependentLaunch dependency, const __grid_constant__ Arguments arguments) {
  dependency.Wait();
  Block<T, kSplit, kDepth, kTerms, kPass, kWarps>(arguments).Run();
}

}  // namespace caffe::core::cuda::attention

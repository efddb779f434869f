// What a thread of the persistent kernel does for two neighbouring units of one stream, in either
// direction. A pass has
//
//   kSent                   How many pairs of floats the thread sends in each step.
//   Weights(row, term)      Eight terms of a row of the block's weights.
//   Begin(units, send)      Sends the first message.
//   Read(units, step)       Only loads, which overlap the wait for the message.
//   Use(units, step, operands, product, send)
//
// `step` counts in the pass's own direction, and `product(g)` is the product's row for gate g.
#pragma once

#include "caffe/backend/cuda/packs.cuh"
#include "caffe/backend/cuda/recurrence/tiling.hpp"
#include "caffe/ops/recurrent_cells.hpp"

namespace caffe::core::cuda {

/// Both are more exact than a 16-bit float.
struct FastGates {
  __device__ static float Sigmoid(float x) { return __fdividef(1, 1 + __expf(-x)); }
  __device__ static float Tanh(float x) {
    asm("tanh.approx.f32 %0, %0;" : "+f"(x));
    return x;
  }
};

struct UnitPair {
  int stream, unit;
  /// False for padding, which sends zeros.
  bool exists;
};

template <typename T, typename Cell, int kWidth>
class RecurrencePass {
 public:
  using Element = T;
  __device__ explicit RecurrencePass(const RecurrenceArguments& arguments) : a_(arguments) {}

 protected:
  static constexpr int kGates = Cell::kGates;
  enum Operand { kWeights = 1, kFlags };

  template <typename E = T>
  __device__ const E* In(int index) const {
    return static_cast<const E*>(a_.in[index]);
  }
  template <typename E = T>
  __device__ E* Out(int index) const {
    return static_cast<E*>(a_.out[index]);
  }
  /// Where the units are in a sequence, or at time 0 in a state.
  __device__ int At(const UnitPair& units, int time = 0) const {
    return (time * a_.streams + units.stream) * kWidth + units.unit;
  }
  __device__ int GateAt(const UnitPair& units, int time, int gate) const {
    return ((time * a_.streams + units.stream) * kGates + gate) * kWidth + units.unit;
  }
  /// 0 after the last step.
  __device__ float Flag(const UnitPair& units, int time) const {
    return LoadIf<1>(units.exists && time < a_.steps,
                     In<float>(kFlags) + time * a_.streams + units.stream)[0];
  }

  /// The values of `unit` and the next one, or zeros. With an odd width, a pair may not be aligned,
  /// and the last one is half padding.
  template <typename E>
  __device__ static Pack<E, 2> LoadPair(bool wanted, int unit, const E* from) {
    if constexpr (kWidth % 2 == 0) return LoadIf<2>(wanted, from);
    return Narrow<E, 2>(
        {LoadIf<1>(wanted, from)[0], LoadIf<1>(wanted && unit + 1 < kWidth, from + 1)[0]});
  }
  /// Does nothing for an output that is absent.
  template <typename E>
  __device__ static void StorePair(const UnitPair& units, E* output, int at,
                                   const float (&values)[2]) {
    if (output == nullptr) return;
    if constexpr (kWidth % 2 == 0) return Store(output + at, values);
    output[at] = static_cast<E>(values[0]);
    if (units.unit + 1 < kWidth) output[at + 1] = static_cast<E>(values[1]);
  }

  const RecurrenceArguments& a_;
};

/// Sends carry(h). The terms are the units, and the last c holds c from step to step.
template <typename T, typename Cell, int kWidth>
class ForwardRecurrence : public RecurrencePass<T, Cell, kWidth> {
  using Base = RecurrencePass<T, Cell, kWidth>;
  using Base::a_, Base::At, Base::Flag, Base::GateAt, Base::kGates, Base::LoadPair, Base::StorePair;
  enum Input { kDrive, kFirstH = 3, kFirstC };
  enum Output { kH, kLastH, kLastC, kSums, kCarriedH, kCarriedC };

 public:
  using Base::Base;
  static constexpr int kSent = 1;
  struct Operands {
    Pack<T, 2> drive[kGates];
    Pack<float, 2> c;
    float flag, next_flag;
  };

  __device__ Pack<T, 8> Weights(int gate, int unit, int term) const {
    const T* from = this->In(Base::kWeights) + (gate * kWidth + unit) * kWidth + term;
    if constexpr (kWidth % 8 == 0) return LoadIf<8>(unit < kWidth && term < kWidth, from);
    Pack<T, 8> pack;
#pragma unroll
    for (int i = 0; i < 4; ++i)
      pack.pairs[i] =
          LoadPair(unit < kWidth && term + 2 * i < kWidth, term + 2 * i, from + 2 * i).pairs[0];
    return pack;
  }

  template <typename Send>
  __device__ void Begin(const UnitPair& units, Send send) const {
    const auto h =
        LoadPair(units.exists, units.unit, this->template In<float>(kFirstH) + At(units));
    Carry(units, 0, Flag(units, 0), h.at, send);
  }

  __device__ Operands Read(const UnitPair& units, int time) const {
    Operands operands{.flag = Flag(units, time), .next_flag = Flag(units, time + 1)};
#pragma unroll
    for (int gate = 0; gate < kGates; ++gate) {
      const T* drive = this->In(kDrive);
      operands.drive[gate] = LoadPair(units.exists, units.unit, drive + GateAt(units, time, gate));
      if (units.exists && time + 1 < a_.steps) Prefetch(drive + GateAt(units, time + 1, gate));
    }
    const float* c =
        time == 0 ? this->template In<float>(kFirstC) : this->template Out<float>(kLastC);
    operands.c = LoadPair(Cell::kHasC && units.exists, units.unit, c + At(units));
    return operands;
  }

  template <typename Product, typename Send>
  __device__ void Use(const UnitPair& units, int time, const Operands& operands, Product product,
                      Send send) const {
    float sums[2][kGates], kept[2], h[2], c[2];
#pragma unroll
    for (int gate = 0; gate < kGates; ++gate) {
      const float2 feedback = product(gate);
      sums[0][gate] = operands.drive[gate][0] + feedback.x;
      sums[1][gate] = operands.drive[gate][1] + feedback.y;
    }
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      kept[i] = Carried(operands.flag, operands.c[i]);
      const Cell cell(sums[i], kept[i]);
      h[i] = cell.h;
      c[i] = cell.c;
    }
    if (time + 1 < a_.steps) Carry(units, time + 1, operands.next_flag, h, send);
    if (!units.exists) return;
    StorePair(units, this->template Out<float>(kLastC), At(units), c);
    if (time + 1 == a_.steps) StorePair(units, this->template Out<float>(kLastH), At(units), h);
    StorePair(units, this->Out(kH), At(units, time), h);
    StorePair(units, this->Out(kCarriedC), At(units, time), kept);
#pragma unroll
    for (int gate = 0; gate < kGates; ++gate)
      StorePair(units, this->Out(kSums), GateAt(units, time, gate), {sums[0][gate], sums[1][gate]});
  }

 private:
  template <typename Send>
  __device__ void Carry(const UnitPair& units, int time, float flag, const float (&h)[2],
                        Send send) const {
    const float carried[2] = {Carried(flag, h[0]), Carried(flag, h[1])};
    send(Narrow<T>(carried).pairs);
    if (units.exists) StorePair(units, this->Out(kCarriedH), At(units, time), carried);
  }
};

/// Sends the gradients of the sums. The terms go by pair of units, then by gate.
template <typename T, typename Cell, int kWidth>
class BackwardRecurrence : public RecurrencePass<T, Cell, kWidth> {
  using Base = RecurrencePass<T, Cell, kWidth>;
  using Base::a_, Base::At, Base::Flag, Base::GateAt, Base::kGates, Base::LoadPair, Base::StorePair;
  enum Input { kDh, kSavedSums = 3, kSavedC };

 public:
  using Base::Base;
  static constexpr int kSent = kGates;
  struct Operands {
    Pack<T, 2> sums[kGates], kept, dh;
    Pack<float, 2> dc;
    float next_flag;
  };

  __device__ Pack<T, 8> Weights(int /*gate*/, int unit, int term) const {
    const auto* weights = this->template In<uint16_t>(Base::kWeights);
    Pack<T, 8> pack{};
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int source = term / kGates + i / (2 * kGates) * 2 + i % 2, gate = i / 2 % kGates;
      const bool exists = unit < kWidth && source < kWidth;
      const uint32_t bits = exists ? weights[(gate * kWidth + source) * kWidth + unit] : 0;
      pack.pairs[i / 2] |= bits << i % 2 * 16;
    }
    return pack;
  }

  template <typename Send>
  __device__ void Begin(const UnitPair&, Send send) const {
    const uint32_t zeros[kSent] = {};
    send(zeros);
  }

  __device__ Operands Read(const UnitPair& units, int step) const {
    const int time = a_.steps - 1 - step;
    const auto load = [&](int input, int at, int per_step) {
      const T* from = this->In(input) + at;
      if (units.exists && time > 0) Prefetch(from - per_step * a_.streams);
      return LoadPair(units.exists, units.unit, from);
    };
    Operands operands{.dh = load(kDh, At(units, time), kWidth), .next_flag = Flag(units, time + 1)};
#pragma unroll
    for (int gate = 0; gate < kGates; ++gate)
      operands.sums[gate] = load(kSavedSums, GateAt(units, time, gate), kGates * kWidth);
    if constexpr (Cell::kHasC) {
      operands.kept = load(kSavedC, At(units, time), kWidth);
      operands.dc = LoadPair(units.exists && step > 0, units.unit, a_.dc + At(units));
    }
    return operands;
  }

  template <typename Product, typename Send>
  __device__ void Use(const UnitPair& units, int step, const Operands& operands, Product product,
                      Send send) const {
    const int time = a_.steps - 1 - step;
    const float2 from_next = product(0);
    float dsums[2][kGates], dc[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      float sums[kGates];
#pragma unroll
      for (int gate = 0; gate < kGates; ++gate) sums[gate] = operands.sums[gate][i];
      const float flag = operands.next_flag;
      dc[i] = Cell(sums, operands.kept[i])
                  .Backward(operands.dh[i] + Carried(flag, i == 0 ? from_next.x : from_next.y),
                            Carried(flag, operands.dc[i]), dsums[i]);
    }
    uint32_t pairs[kGates];
#pragma unroll
    for (int gate = 0; gate < kGates; ++gate)
      pairs[gate] = Narrow<T, 2>({dsums[0][gate], dsums[1][gate]}).pairs[0];
    if (time > 0) send(pairs);
    if (!units.exists) return;
    if (Cell::kHasC) StorePair(units, a_.dc, At(units), dc);
#pragma unroll
    for (int gate = 0; gate < kGates; ++gate)
      StorePair(units, this->Out(0), GateAt(units, time, gate), {dsums[0][gate], dsums[1][gate]});
  }
};

}  // namespace caffe::core::cuda

// A Recurrence as a matrix product and a loop over the cells for each step. The product is the
// target's own InnerProduct. Sequences and weights are of the type `Stored`; flags, states and the
// arithmetic are `Real`.
#pragma once

#include "caffe/backend/reference/loops.hpp"
#include "caffe/ops/elementwise.hpp"
#include "caffe/ops/product/convolution.hpp"
#include "caffe/ops/recurrent.hpp"
#include "caffe/ops/recurrent_cells.hpp"

namespace caffe::core::reference {

struct ExactGates {
  template <typename Real>
  CAFFE_HOST_DEVICE static Real Sigmoid(Real x) {
    return Logistic(x);
  }
  template <typename Real>
  CAFFE_HOST_DEVICE static Real Tanh(Real x) {
    return std::tanh(x);
  }
};

/// One step's product with the weights. Its operands lie in the workspace, where they are aligned
/// at every step, and so does the backward pass's gradient of c.
class StepProduct {
 public:
  StepProduct(const Recurrence& op, bool backward, const Target& target,
              const Signature& operands) {
    const TensorDesc& weights = operands.in[Recurrence::kWeights];
    const TensorDesc units{{op.streams, op.width}, weights.dtype};
    const TensorDesc gates{{op.streams, op.gates() * op.width}, weights.dtype};
    const Op product = backward ? Op(InnerProductDataGrad{}) : Op(InnerProduct{});
    Signature signature{{backward ? gates : units, weights}, {backward ? units : gates}};
    kernel_ = ChooseProvider(product, target, signature).make(product, target, signature);
    area_bytes_ = RoundUp(gates.shape.count() * SizeOf(target.real), 256);
  }

  size_t workspace_bytes() const { return kAreas * area_bytes_ + kernel_.workspace_bytes; }
  void* factor(const Launch& launch) const { return Area(launch, 0); }
  void* result(const Launch& launch) const { return Area(launch, 1); }
  void* dc(const Launch& launch) const { return Area(launch, 2); }

  void Run(const Launch& launch) const {
    void* const inputs[] = {factor(launch), launch.inputs[Recurrence::kWeights]};
    void* const outputs[] = {result(launch)};
    kernel_.run({launch.device, launch.stream, inputs, outputs, Area(launch, kAreas), nullptr});
  }

 private:
  static constexpr int kAreas = 3;
  void* Area(const Launch& launch, int index) const {
    return static_cast<std::byte*>(launch.workspace) + index * area_bytes_;
  }

  Kernel kernel_;
  size_t area_bytes_;
};

template <typename Stored, typename Real, typename Cell>
void RunForwardSteps(const Recurrence& op, const StepProduct& product, const Launch& launch) {
  const int64_t units = op.streams * op.width;
  const auto* drive = launch.in<Stored>(Recurrence::kDrive);
  const auto* flags = launch.in<Real>(Recurrence::kFlags);
  const auto* feedback = static_cast<const Stored*>(product.result(launch));
  auto* factor = static_cast<Stored*>(product.factor(launch));
  auto* h = launch.out<Stored>(Recurrence::kH);
  auto* last_h = launch.out<Real>(Recurrence::kLastH);
  auto* last_c = launch.out<Real>(Recurrence::kLastC);
  auto* all_sums = launch.out<Stored>(Recurrence::kSums);
  auto* carried_h = launch.out<Stored>(Recurrence::kCarriedH);
  auto* carried_c = launch.out<Stored>(Recurrence::kCarriedC);

  const auto* first_h = launch.in<Real>(Recurrence::kFirstH);
  ForEach(launch, units, [=] CAFFE_HOST_DEVICE(int64_t i) {
    factor[i] = Stored(Carried(flags[i / op.width], first_h[i]));
  });
  for (int64_t step = 0; step < op.steps; ++step) {
    product.Run(launch);
    const Real* old_c = step == 0 ? launch.in<Real>(Recurrence::kFirstC) : last_c;
    ForEach(launch, units, [=] CAFFE_HOST_DEVICE(int64_t i) {
      const int64_t stream = i / op.width, row = step * op.streams + stream, at = step * units + i;
      Real sums[Cell::kGates];
      for (int gate = 0; gate < Cell::kGates; ++gate) {
        const int64_t in_step = i + (stream * (Cell::kGates - 1) + gate) * op.width;
        const int64_t in_all = step * units * Cell::kGates + in_step;
        sums[gate] = Real(drive[in_all]) + Real(feedback[in_step]);
        if (all_sums != nullptr) all_sums[in_all] = Stored(sums[gate]);
      }
      const Real kept = Cell::kHasC ? Carried(flags[row], old_c[i]) : Real(0);
      const Cell cell(sums, kept);
      h[at] = Stored(cell.h);
      if (Cell::kHasC) last_c[i] = cell.c;
      if (carried_c != nullptr) carried_c[at] = Stored(kept);
      if (carried_h != nullptr) carried_h[at] = factor[i];
      if (step + 1 < op.steps) {
        factor[i] = Stored(Carried(flags[row + op.streams], cell.h));
      } else {
        last_h[i] = cell.h;
      }
    });
  }
}

template <typename Stored, typename Real, typename Cell>
void RunBackwardSteps(const Recurrence& op, const StepProduct& product, const Launch& launch) {
  const int64_t units = op.streams * op.width;
  const auto* dh = launch.in<Stored>(Recurrence::kDh);
  const auto* flags = launch.in<Real>(Recurrence::kFlags);
  const auto* all_sums = launch.in<Stored>(Recurrence::kSavedSums);
  const auto* carried_c = launch.in<Stored>(Recurrence::kSavedC);
  const auto* dcarried_h = static_cast<const Stored*>(product.result(launch));
  auto* dcarried_c = static_cast<Real*>(product.dc(launch));
  auto* factor = static_cast<Stored*>(product.factor(launch));
  auto* ddrive = launch.out<Stored>(Recurrence::kDDrive);

  for (int64_t step = op.steps - 1; step >= 0; --step) {
    ForEach(launch, units, [=] CAFFE_HOST_DEVICE(int64_t i) {
      const int64_t stream = i / op.width, at = step * units + i;
      const int64_t in_step = i + stream * (Cell::kGates - 1) * op.width;
      const int64_t in_all = step * units * Cell::kGates + in_step;
      Real sums[Cell::kGates], dsums[Cell::kGates];
      for (int gate = 0; gate < Cell::kGates; ++gate)
        sums[gate] = Real(all_sums[in_all + gate * op.width]);
      const Cell cell(sums, Cell::kHasC ? Real(carried_c[at]) : Real(0));
      const Real flag = step + 1 < op.steps ? flags[(step + 1) * op.streams + stream] : Real(0);
      dcarried_c[i] = cell.Backward(Real(dh[at]) + Carried(flag, Real(dcarried_h[i])),
                                    Carried(flag, dcarried_c[i]), dsums);
      for (int gate = 0; gate < Cell::kGates; ++gate)
        ddrive[in_all + gate * op.width] = factor[in_step + gate * op.width] = Stored(dsums[gate]);
    });
    if (step > 0) product.Run(launch);
  }
}

template <typename Stored, typename Real>
Kernel MakeRecurrenceSteps(const Recurrence& op, bool backward, const Target& target,
                           const Signature& operands) {
  using Lstm = LstmCell<Real, ExactGates>;
  using Tanh = TanhCell<Real, ExactGates>;
  const bool lstm = op.cell == Recurrence::Cell::kLstm;
  const auto run =
      backward
          ? (lstm ? RunBackwardSteps<Stored, Real, Lstm> : RunBackwardSteps<Stored, Real, Tanh>)
          : (lstm ? RunForwardSteps<Stored, Real, Lstm> : RunForwardSteps<Stored, Real, Tanh>);
  const StepProduct product(op, backward, target, operands);
  return {[=](const Launch& launch) { run(op, product, launch); }, product.workspace_bytes()};
}

}  // namespace caffe::core::reference

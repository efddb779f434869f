#include "caffe/ops/movement/gather.hpp"

#include "caffe/backend/reference/long_loops.hpp"
#include "caffe/device/memory.hpp"
#include "caffe/ops/loss/softmax.hpp"

namespace caffe::core::reference {

template <typename T>
void RunGather(const Gather& op, const Signature& operands, const Launch& launch) {
  const T* table = launch.in<T>(Gather::kTable);
  const T* indices = launch.in<T>(Gather::kIndices);
  T* y = launch.out<T>();
  LabelFault* fault = launch.fault;
  ForEachRun(launch, operands.in[Gather::kIndices].shape.count(), op.width,
             [=] CAFFE_HOST_DEVICE(int64_t n, int64_t from, int64_t to) {
               const int row = LabelRule{}.Class(indices[n], op.rows, fault);
               for (int64_t j = from; j < to; ++j) {
                 y[n * op.width + j] = row < 0 ? T(0) : table[row * op.width + j];
               }
             });
}

/// The workspace holds a linked list for each row of the table, of the indices that name it.
static int64_t IndexLists(const Grad<Gather>& grad, const Signature& operands) {
  return CeilDiv(grad.forward.rows + operands.in[1].shape.count(), 2);
}

template <typename T>
void RunGatherGrad(const Grad<Gather>& grad, const Signature& operands, const Launch& launch) {
  const Gather op = grad.forward;
  const auto count = static_cast<int>(operands.in[1].shape.count());
  const T* dy = launch.in<T>(0);
  const T* indices = launch.in<T>(1);
  T* dtable = launch.out<T>();
  LabelFault* fault = launch.fault;
  auto* heads = static_cast<int*>(launch.workspace);
  int* next = heads + op.rows;
  // Each worker walks all the indices and links those of its own rows, so the lists are in order.
  const int workers = launch.device == Device::kGpu ? 1024 : 1;
  ForEach(launch, workers, [=] CAFFE_HOST_DEVICE(int64_t worker) {
    for (int64_t row = worker; row < op.rows; row += workers) heads[row] = -1;
    for (int n = count - 1; n >= 0; --n) {
      const int row = LabelRule{}.Class(indices[n], op.rows, fault);
      if (row < 0 || row % workers != worker) continue;
      next[n] = heads[row];
      heads[row] = n;
    }
  });
  ForEachRun(launch, op.rows, op.width,
             [=] CAFFE_HOST_DEVICE(int64_t row, int64_t from, int64_t to) {
               T* result = dtable + row * op.width;
               for (int64_t j = from; j < to; ++j) result[j] = 0;
               if (heads[row] < 0) return;
               constexpr int kColumns = 16;
               for (int64_t first = from; first < to; first += kColumns) {
                 const int64_t columns = to - first;
                 double sums[kColumns] = {};
                 for (int n = heads[row]; n >= 0; n = next[n]) {
                   for (int j = 0; j < kColumns && j < columns; ++j)
                     sums[j] += dy[n * op.width + first + j];
                 }
                 for (int j = 0; j < kColumns && j < columns; ++j)
                   result[first + j] = static_cast<T>(sums[j]);
               }
             });
}

template <typename T>
void RunTile(const Tile& op, const Signature&, const Launch& launch) {
  const T* x = launch.in<T>(0);
  T* y = launch.out<T>();
  ForEachRun(launch, op.outer * op.tiles, op.inner,
             [=] CAFFE_HOST_DEVICE(int64_t copy, int64_t from, int64_t to) {
               const T* original = x + copy / op.tiles * op.inner;
               for (int64_t j = from; j < to; ++j) y[copy * op.inner + j] = original[j];
             });
}

template <typename T>
void RunTileGrad(const Grad<Tile>& grad, const Signature&, const Launch& launch) {
  const Tile op = grad.forward;
  const T* dy = launch.in<T>(0);
  T* dx = launch.out<T>();
  ForEach(launch, op.outer * op.inner, [=] CAFFE_HOST_DEVICE(int64_t i) {
    const T* first = dy + i / op.inner * op.tiles * op.inner + i % op.inner;
    double sum = 0;
    for (int64_t tile = 0; tile < op.tiles; ++tile) sum += first[tile * op.inner];
    dx[i] = static_cast<T>(sum);
  });
}

static Kernel MakeConstant(const Constant& op, const Target& target, const Signature& operands) {
  const std::vector<float> narrow(op.values->begin(), op.values->end());
  const void* values = narrow.data();
  if (target.real == DType::kF64) values = op.values->data();
  const size_t bytes = operands.out[0].bytes();
  const Buffer kept(target.device, bytes);
  if (target.device == Device::kGpu) {
    Upload(kept.data(), values, bytes);
  } else {
    CopyBytes(Device::kCpu, kept.data(), values, bytes);
  }
  return {[kept, bytes](const Launch& launch) {
            CopyBytes(launch.device, launch.out(), kept.data(), bytes, launch.stream);
          },
          0, "reference"};
}

static bool ChooseConstant(const Constant&, const Target& target, Signature& operands) {
  MakePlain(target, operands);
  return true;
}

[[maybe_unused]] static const bool kGatherKernels[] = {
    Register<Gather>(RunGather<float>, RunGather<double>),
    Register<Grad<Gather>>(RunGatherGrad<float>, RunGatherGrad<double>, IndexLists),
    Register<Tile>(RunTile<float>, RunTile<double>),
    Register<Grad<Tile>>(RunTileGrad<float>, RunTileGrad<double>),
    Provide<Constant>(Backend::kReference, ChooseConstant, MakeConstant),
};

}  // namespace caffe::core::reference

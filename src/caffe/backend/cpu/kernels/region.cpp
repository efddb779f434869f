// Region: threads share out tiles, each of which is some rows of one block of one image.
#include "caffe/ops/expression/region.hpp"

#include <algorithm>

#include "caffe/backend/cpu/kernels/region_interpreter.hpp"
#include "caffe/backend/cpu/loops/layouts.hpp"
#include "caffe/backend/cpu/loops/parallel.hpp"

namespace caffe::core::cpu {
namespace {

/// The domain as its tensors lie in memory. A flat one is taken as a single plane.
Indexer IndexerOf(const Region& op, const Signature& signature) {
  const Extent& domain = op.domain;
  int64_t block = domain.pixels == 1 ? domain.channels : LeadingBlock(signature.in);
  if (block == 1) block = LeadingBlock(signature.out);
  if (op.flat() && domain.channels % block == 0) return {1, 1, domain.count(), 1, 1};
  return {domain.batch, domain.channels, domain.pixels, block, CeilDiv(domain.channels, block)};
}

/// The tiles do not depend on the number of threads, so the sums do not either.
class RegionKernel {
 public:
  RegionKernel(const Region& op, const Signature& signature)
      : code_(op, signature, IndexerOf(op, signature)),
        tile_pixels_(code_.row_pixels * kTileRows),
        pieces_(CeilDiv(code_.at.pixels, tile_pixels_)),
        tables_(code_.at.batch * pieces_) {}

  size_t workspace_bytes() const { return tables_ * code_.table_size() * sizeof(double); }

  void Run(const Launch& launch) const {
    const Indexer& at = code_.at;
    auto* tables = static_cast<double*>(launch.workspace);
    std::fill_n(tables, tables_ * code_.table_size(), 0);
    const auto work = code_.domain.count() * std::max<int64_t>(std::ssize(code_.steps) / 2, 1);
    ParallelFor(tables_ * at.blocks, work, [&](int64_t begin, int64_t end) {
      RegionInterpreter interpreter(code_, launch.inputs, launch.outputs);
      for (int64_t tile = begin; tile < end; ++tile) {
        const int64_t piece = tile % pieces_, n = tile / pieces_ / at.blocks;
        interpreter.Run(n, tile / pieces_ % at.blocks, piece * tile_pixels_,
                        std::min((piece + 1) * tile_pixels_, at.pixels),
                        tables + (n * pieces_ + piece) * code_.table_size());
      }
    });
    code_.Total(tables, tables_, pieces_, launch.outputs);
  }

 private:
  static constexpr int64_t kTileRows = 32;

  RegionCode code_;
  int64_t tile_pixels_, pieces_, tables_;
};

bool ChooseRegion(const Region& op, const Target& /*target*/, Signature& signature) {
  if (op.domain.count() == 0) return false;
  const auto image = [](const Extent& extent) { return extent.pixels > 1; };
  std::vector<TensorDesc> images;
  for (const Operand& input : op.inputs) {
    if (image(input.extent)) images.push_back(signature.in[input.id]);
  }
  const int block =
      LeadingBlock(images.empty() && image(op.outputs[0].extent) ? signature.out : images);
  for (const Operand& input : op.inputs)
    SetBlock(signature.in, {input.id}, image(input.extent) ? block : 1);
  for (int k = 0; k < std::ssize(op.outputs); ++k)
    SetBlock(signature.out, {k}, image(op.outputs[k].extent) ? block : 1);
  return true;
}

const bool kRegionProvided = Provide<Region>(
    Backend::kCpu, ChooseRegion, [](const Region& op, const Target&, const Signature& signature) {
      const auto kernel = std::make_shared<const RegionKernel>(op, signature);
      return Kernel{[kernel](const Launch& launch) { kernel->Run(launch); },
                    kernel->workspace_bytes(), IsaName()};
    });

}  // namespace
}  // namespace caffe::core::cpu

#include "caffe/train/solver/multipliers.hpp"

#include <cmath>

namespace caffe::core {

/// For each layer, how many blocks come before its own. A new block starts at a layer with a matrix
/// of weights, if since the last such layer the net has narrowed to one blob. A normalisation
/// before that layer is in the new block if it lies on the same branch.
template <typename Dtype>
static std::vector<int> BlockOfEachLayer(const Net<Dtype>& net) {
  const auto layers = static_cast<int>(net.layers().size());
  // Only blobs that depend on weights count, so labels and masks may pass a cut.
  std::vector<int> first_write(net.blobs().size(), layers);
  std::vector<int> passing(layers + 1), last_read(net.blobs().size(), -1);
  for (int layer = 0; layer < layers; ++layer) {
    bool learned = !net.layers()[layer]->blobs().empty();
    for (const int blob : net.bottom_ids(layer)) {
      learned = learned || first_write[blob] < layer;
      last_read[blob] = layer;
    }
    for (const int blob : net.top_ids(layer)) {
      if (learned) first_write[blob] = std::min(first_write[blob], layer);
    }
  }
  for (size_t blob = 0; blob < last_read.size(); ++blob) {
    for (int cut = first_write[blob] + 1; cut <= last_read[blob]; ++cut) ++passing[cut];
  }

  std::vector<int> blocks(layers);
  for (int layer = 0, block = -1, latest_cut = 0, latest_matrix = -1; layer < layers; ++layer) {
    if (passing[layer] <= 1) latest_cut = layer;
    const auto is_matrix = [](const auto& blob) { return blob->num_axes() > 1; };
    if (std::ranges::any_of(net.layers()[layer]->blobs(), is_matrix)) {
      if (latest_cut > latest_matrix)
        std::fill(blocks.begin() + latest_cut, blocks.begin() + layer, ++block);
      latest_matrix = layer;
    }
    blocks[layer] = std::max(block, 0);
  }
  return blocks;
}

template <typename Dtype>
void ApplyMultipliers(const SolverParameter& solver, Net<Dtype>& net) {
  const std::vector<int> blocks = BlockOfEachLayer(net);
  for (size_t layer = 0, param = 0, learnable = 0; layer < blocks.size(); ++layer) {
    const double rate = std::pow(solver.layer_decay(), blocks.back() - blocks[layer]);
    for (const auto& blob : net.layers()[layer]->blobs()) {
      if (net.param_owners()[param++] >= 0) continue;
      const bool decays = solver.decay_norms_and_biases() || blob->num_axes() > 1;
      net.ScaleMultipliers(static_cast<int>(learnable++), static_cast<float>(rate), decays ? 1 : 0);
    }
  }
}

template void ApplyMultipliers(const SolverParameter&, Net<float>&);
template void ApplyMultipliers(const SolverParameter&, Net<double>&);

}  // namespace caffe::core

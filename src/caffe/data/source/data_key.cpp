#include "caffe/data/source/data_key.hpp"

#include <utility>

#include "caffe/base/random.hpp"
#include "caffe/common.hpp"

namespace caffe::core {

static thread_local int64_t data_seed = -1;

DataSeedScope::DataSeedScope(int64_t seed) : outer_(std::exchange(data_seed, seed)) {}
DataSeedScope::~DataSeedScope() { data_seed = outer_; }

uint64_t DataKey(const LayerParameter& layer) {
  // Drawn in any case, so that the fillers after it get the same numbers for any number of ranks.
  const uint64_t own = Caffe::random_key();
  if (data_seed < 0 && Caffe::solver_count() == 1) return own;
  uint64_t key = DeriveKey(data_seed, layer.phase());
  for (const char letter : layer.name()) key = DeriveKey(key, letter);
  // Layers need no names, but their tops differ.
  for (const std::string& top : layer.top()) {
    for (const char letter : top) key = DeriveKey(key, letter);
  }
  return key;
}

}  // namespace caffe::core

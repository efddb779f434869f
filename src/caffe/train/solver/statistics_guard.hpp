#pragma once

#include <functional>

#include "caffe/net.hpp"
#include "caffe/net/executor.hpp"
#include "caffe/train/solver/layer_traits.hpp"

namespace caffe::core {

/// Keeps the passes that are no training, such as a test's, from changing the training net. A
/// BatchNorm with `use_global_stats: false` writes to its parameters in every forward pass, and a
/// user's layer may do so too.
template <typename Dtype>
class StatisticsGuard {
 public:
  /// Finds the parameters that the net's forward passes may write. Its shapes must be current.
  void Inspect(const shared_ptr<Net<Dtype>>& net) {
    const auto [entry, is_new] = written_.try_emplace(net);
    if (!is_new) return;
    for (const auto& layer : net->executor().layers()) {
      std::ranges::copy(TraitsOf(*layer).statistics, std::back_inserter(entry->second));
      for (int i = 0; i < layer->param_count() && layer->ops == nullptr; ++i) {
        entry->second.push_back(&layer->param_blob(i));
      }
    }
  }

  /// Calls `passes`, which runs `net`, and undoes what it writes to the parameters of `trained`.
  void Run(const shared_ptr<Net<Dtype>>& net, const Net<Dtype>& trained,
           const std::function<void()>& passes) {
    Inspect(net);
    std::set<const Storage*> written;
    for (const BlobBase* blob : written_[net]) written.insert(&blob->data_storage());
    for (Blob<Dtype>* blob : trained.learnable_params()) {
      if (!written.contains(&blob->data_storage())) continue;
      copies_[blob].CopyFrom(*blob, /*copy_diff=*/false, /*reshape=*/true);
    }
    std::exception_ptr failure;
    try {
      passes();
    } catch (...) {
      failure = std::current_exception();
    }
    Undo();
    copies_.clear();
    if (failure) std::rethrow_exception(failure);
  }

  /// Undoes the writes so far, for a snapshot that is taken during Run.
  void Undo() {
    for (const auto& [blob, copy] : copies_) blob->CopyFrom(copy);
  }

 private:
  std::map<shared_ptr<Net<Dtype>>, std::vector<BlobBase*>> written_;
  std::map<Blob<Dtype>*, Blob<Dtype>> copies_;
};

}  // namespace caffe::core

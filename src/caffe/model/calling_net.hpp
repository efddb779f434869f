#pragma once

#include "caffe/layer.hpp"
#include "caffe/model/run_options.hpp"

namespace caffe::core {

struct ExecutionContext;

/// What a net tells a layer that it calls. Caffe's signatures of SetUp, Forward and Backward have
/// no room for it, so the layer's calling_net() points to it during the call.
struct CallingNet {
  const RunOptions& options;
  /// Null during set-up.
  const ExecutionContext* context = nullptr;
  /// The layer's index in the net.
  int layer = 0;
};

/// Calls `call`, which uses `layer` on behalf of `net`.
template <typename Dtype, typename Call>
void CallLayer(Layer<Dtype>& layer, const CallingNet& net, Call call) {
  const auto leave = [](Layer<Dtype>* called) { called->set_calling_net(nullptr); };
  const std::unique_ptr<Layer<Dtype>, decltype(leave)> called(&layer, leave);
  layer.set_calling_net(&net);
  call();
}

}  // namespace caffe::core

#include "caffe/net/section/execution_context.hpp"

#include <algorithm>

#include "caffe/comm/communicator.hpp"

namespace caffe::core {

bool ExecutionContext::NeedsBackward(int first, int last) const {
  return std::any_of(layers.begin() + first, layers.begin() + last + 1,
                     [](const auto& slot) { return slot->needs_backward; });
}

double ExecutionContext::TopElements(int first, int last) const {
  double elements = 1;
  for (int layer = first; layer <= last; ++layer) {
    for (const BlobBase* top : layers[layer]->tops) elements += top->count();
  }
  return elements;
}

void ExecutionContext::Watch(const std::function<void()>& launch) const {
  if (ranks != nullptr) return ranks->Watch(launch);
  launch();
}

}  // namespace caffe::core

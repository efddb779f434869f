#include "caffe/ops/movement/movement.hpp"

#include <numeric>

namespace caffe::core {

void Concat::Differentiate(Tape& tape) const {
  std::vector<int> parts(sizes.size());
  std::iota(parts.begin(), parts.end(), 0);
  tape.Emit(Slice{axis, sizes}, {tape.dy()}, parts);
}

void Slice::Differentiate(Tape& tape) const {
  std::vector<ValueId> parts(sizes.size());
  for (size_t i = 0; i < parts.size(); ++i) parts[i] = tape.dy(static_cast<int>(i));
  tape.Emit(Concat{axis, sizes}, std::move(parts), {0});
}

}  // namespace caffe::core

#pragma once

#include <exception>
#include <vector>

namespace caffe {

/// Calls `body(i)` for each i below `count`, on all of OpenMP's threads. If any calls throw, the
/// exception of the lowest i is thrown once all have ended.
template <typename Body>
void ForEachInParallel(size_t count, const Body& body) {
  std::vector<std::exception_ptr> failures(count);
#pragma omp parallel for schedule(dynamic)
  for (size_t i = 0; i < count; ++i) {
    try {
      body(i);
    } catch (...) {
      failures[i] = std::current_exception();
    }
  }
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

}  // namespace caffe

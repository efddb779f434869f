#pragma once

#include <functional>
#include <mutex>
#include <utility>
#include <vector>

namespace caffe::core {

/// Lends objects that only one thread may use at a time, and makes more as they are needed. They
/// live as long as the pool. `Owner` is a smart pointer.
template <typename Owner>
class ObjectPool {
 public:
  explicit ObjectPool(std::function<Owner()> make) : make_(std::move(make)) {}

  /// Returns `use(object)`.
  template <typename Use>
  auto With(const Use& use) {
    struct Loan {
      ObjectPool& pool;
      Owner object;
      ~Loan() {
        const std::lock_guard lock(pool.mutex_);
        pool.idle_.push_back(std::move(object));
      }
    } loan{*this, Take()};
    return use(loan.object.get());
  }

 private:
  Owner Take() {
    const std::lock_guard lock(mutex_);
    if (idle_.empty()) return make_();
    Owner object = std::move(idle_.back());
    idle_.pop_back();
    return object;
  }

  std::function<Owner()> make_;
  std::mutex mutex_;
  std::vector<Owner> idle_;
};

}  // namespace caffe::core

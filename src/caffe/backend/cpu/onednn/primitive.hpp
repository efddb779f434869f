// Creating and running oneDNN's primitives.
#pragma once

#include <functional>
#include <initializer_list>
#include <string>
#include <vector>

#include "caffe/backend/cpu/onednn/versions.hpp"
#include "caffe/error.hpp"

namespace caffe::core::cpu {

const dnnl::engine& Engine();

/// What every primitive starts from. The scratchpad is the caller's: oneDNN's own belongs to the
/// thread that created the primitive.
dnnl::primitive_attr BaseAttributes();

/// Calls `call`, and turns oneDNN's exceptions into ours.
template <typename Call>
auto Checked(const Call& call) {
  try {
    return call();
  } catch (const dnnl::error& error) {
    if (error.status == dnnl_out_of_memory) throw Error("oneDNN ran out of memory: ", error.what());
    throw Error("oneDNN failed with status ", static_cast<int>(error.status), ": ", error.what());
  }
}

/// A compiled primitive. Any thread may run it, and several at once.
class Primitive {
 public:
  /// Describes the same computation, on the same layouts, for the calling thread's team size.
  using Replan = std::function<dnnl::primitive_desc_base()>;

  /// `operands` are DNNL_ARG_ numbers. `desc` must have been made under a TeamSize that still
  /// lives. oneDNN divides the work among that many threads, and leaves out the share of any that
  /// is missing; so `replan` is called for each run that cannot have them all.
  Primitive(const dnnl::primitive_desc_base& desc, const std::vector<int>& operands, Replan replan);

  int threads() const { return threads_; }
  size_t scratchpad_bytes() const { return scratchpad_bytes_; }
  const std::string& name() const { return name_; }

  /// `memory` is in the order of `operands`. Those at the end that the primitive lacks are left
  /// out.
  void Run(std::initializer_list<const void*> memory, void* scratchpad) const;

 private:
  struct Operand {
    int role;
    MemoryDesc desc;
  };

  dnnl::primitive primitive_;
  std::vector<Operand> operands_;
  MemoryDesc scratchpad_;
  size_t scratchpad_bytes_;
  int threads_;
  std::string name_;
  Replan replan_;
};

}  // namespace caffe::core::cpu

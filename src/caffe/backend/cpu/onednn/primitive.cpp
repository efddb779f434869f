#include "caffe/backend/cpu/onednn/primitive.hpp"

#include <omp.h>

#include <algorithm>
#include <unordered_map>

#include "caffe/backend/cpu/loops/threads.hpp"
#include "caffe/device/memory.hpp"

namespace caffe::core::cpu {

const dnnl::engine& Engine() {
  // Never destroyed: a static net may outlive it otherwise.
  static const auto* const engine = new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return *engine;
}

dnnl::primitive_attr BaseAttributes() {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return attributes;
}

Primitive::Primitive(const dnnl::primitive_desc_base& desc, const std::vector<int>& operands,
                     Replan replan)
    : primitive_(desc.get()),
      scratchpad_(desc.scratchpad_desc()),
      scratchpad_bytes_(scratchpad_.get_size()),
      threads_(omp_get_max_threads()),
      name_(desc.impl_info_str()),
      replan_(std::move(replan)) {
  for (const int role : operands) {
    operands_.push_back({role, desc.query_md(dnnl::query::exec_arg_md, role)});
  }
}

void Primitive::Run(std::initializer_list<const void*> memory, void* scratchpad) const {
  const TeamSize team(threads_);
  Checked([&] {
    if (omp_get_max_threads() < threads_) {
      std::vector<int> roles(operands_.size());
      std::ranges::transform(operands_, roles.begin(), &Operand::role);
      const Primitive smaller(replan_(), roles, replan_);
      return smaller.Run(memory, Buffer(Device::kCpu, smaller.scratchpad_bytes()).data());
    }
    std::unordered_map<int, dnnl::memory> arguments;
    auto operand = operands_.begin();
    for (const void* data : memory) {
      arguments.try_emplace(operand->role, operand->desc, Engine(), const_cast<void*>(data));
      ++operand;
    }
    if (scratchpad_bytes_ > 0) {
      arguments.try_emplace(DNNL_ARG_SCRATCHPAD, scratchpad_, Engine(), scratchpad);
    }
    dnnl::stream stream(Engine());
    primitive_.execute(stream, arguments);
    stream.wait();
  });
}

}  // namespace caffe::core::cpu

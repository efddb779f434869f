// All that differs between oneDNN 3 and oneDNN 2. The rest of the back end is written for 3.
#pragma once

#include <oneapi/dnnl/dnnl.hpp>
#include <string_view>

namespace caffe::core::onednn {

using Dims = dnnl::memory::dims;
using MemoryDesc = dnnl::memory::desc;

/// What is asked of an implementation, besides its operands.
struct Demands {
  dnnl::primitive_attr attributes;
  /// Unless this is empty, those whose names start with it are passed over.
  std::string_view shunned;
};

template <typename Desc>
Desc FirstWanted(Desc desc, const Demands& demands) {
  while (desc && !demands.shunned.empty() &&
         std::string_view(desc.impl_info_str()).starts_with(demands.shunned)) {
    if (!desc.next_impl()) return {};
  }
  return desc;
}

#if DNNL_VERSION_MAJOR >= 3

inline Dims DimsOf(const MemoryDesc& desc) { return desc.get_dims(); }
inline auto TypeOf(const MemoryDesc& desc) { return desc.get_data_type(); }

/// The best implementation of a forward primitive, or an empty descriptor if there is none.
template <typename P, typename... Arguments>
typename P::primitive_desc ForwardDesc(const dnnl::engine& engine, const Demands& demands,
                                       const Arguments&... arguments) {
  return FirstWanted<typename P::primitive_desc>(
      {engine, arguments..., demands.attributes, /*allow_empty=*/true}, demands);
}

/// The same for a backward primitive.
template <typename P, typename Hint, typename... Arguments>
typename P::primitive_desc BackwardDesc(const dnnl::engine& engine, const Demands& demands,
                                        const Hint& forward, const Arguments&... arguments) {
  return FirstWanted<typename P::primitive_desc>(
      {engine, arguments..., forward, demands.attributes, /*allow_empty=*/true}, demands);
}

#else

inline Dims DimsOf(const MemoryDesc& desc) { return desc.dims(); }
inline auto TypeOf(const MemoryDesc& desc) { return desc.data_type(); }

template <typename P, typename... Arguments>
typename P::primitive_desc ForwardDesc(const dnnl::engine& engine, const Demands& demands,
                                       const Arguments&... arguments) {
  // `next_impl` reads this through a pointer, so it must not be called after the return.
  const typename P::desc operation(arguments...);
  return FirstWanted<typename P::primitive_desc>(
      {operation, demands.attributes, engine, /*allow_empty=*/true}, demands);
}

template <typename P, typename Hint, typename... Arguments>
typename P::primitive_desc BackwardDesc(const dnnl::engine& engine, const Demands& demands,
                                        const Hint& forward, const Arguments&... arguments) {
  const typename P::desc operation(arguments...);
  return FirstWanted<typename P::primitive_desc>(
      {operation, demands.attributes, engine, forward, /*allow_empty=*/true}, demands);
}

#endif

}  // namespace caffe::core::onednn

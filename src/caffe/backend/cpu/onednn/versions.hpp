// All that differs between oneDNN 3 and oneDNN 2. The rest of the back end is written for 3.
#pragma once

#include <oneapi/dnnl/dnnl.hpp>
#include <string_view>

namespace caffe::core::cpu {

using Dims = dnnl::memory::dims;
using MemoryDesc = dnnl::memory::desc;

/// What is asked of an implementation, besides its operands.
struct PrimitiveOptions {
  dnnl::primitive_attr attributes;
  /// If this is not empty, implementations whose names start with it are skipped.
  std::string_view excluded_prefix;
};

template <typename Desc>
Desc FirstAllowed(Desc desc, const PrimitiveOptions& options) {
  while (desc && !options.excluded_prefix.empty() &&
         std::string_view(desc.impl_info_str()).starts_with(options.excluded_prefix)) {
    if (!desc.next_impl()) return {};
  }
  return desc;
}

#if DNNL_VERSION_MAJOR >= 3

inline Dims DimsOf(const MemoryDesc& desc) { return desc.get_dims(); }
inline auto TypeOf(const MemoryDesc& desc) { return desc.get_data_type(); }

/// The best implementation of a forward primitive, or an empty descriptor if there is none.
template <typename P, typename... Arguments>
typename P::primitive_desc ForwardDesc(const dnnl::engine& engine, const PrimitiveOptions& options,
                                       const Arguments&... arguments) {
  return FirstAllowed<typename P::primitive_desc>(
      {engine, arguments..., options.attributes, /*allow_empty=*/true}, options);
}

/// The best implementation of a backward primitive, or an empty descriptor if there is none.
template <typename P, typename Hint, typename... Arguments>
typename P::primitive_desc BackwardDesc(const dnnl::engine& engine, const PrimitiveOptions& options,
                                        const Hint& forward, const Arguments&... arguments) {
  return FirstAllowed<typename P::primitive_desc>(
      {engine, arguments..., forward, options.attributes, /*allow_empty=*/true}, options);
}

#else

inline Dims DimsOf(const MemoryDesc& desc) { return desc.dims(); }
inline auto TypeOf(const MemoryDesc& desc) { return desc.data_type(); }

template <typename P, typename... Arguments>
typename P::primitive_desc ForwardDesc(const dnnl::engine& engine, const PrimitiveOptions& options,
                                       const Arguments&... arguments) {
  // `next_impl` reads this through a pointer, so it must not be called after the return.
  const typename P::desc operation(arguments...);
  return FirstAllowed<typename P::primitive_desc>(
      {operation, options.attributes, engine, /*allow_empty=*/true}, options);
}

template <typename P, typename Hint, typename... Arguments>
typename P::primitive_desc BackwardDesc(const dnnl::engine& engine, const PrimitiveOptions& options,
                                        const Hint& forward, const Arguments&... arguments) {
  const typename P::desc operation(arguments...);
  return FirstAllowed<typename P::primitive_desc>(
      {operation, options.attributes, engine, forward, /*allow_empty=*/true}, options);
}

#endif

}  // namespace caffe::core::cpu

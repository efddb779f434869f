// All that differs between oneDNN 3 and oneDNN 2. The rest of the back end is written for 3.
#pragma once

#include <oneapi/dnnl/dnnl.hpp>

namespace caffe::core::onednn {

using Dims = dnnl::memory::dims;
using MemoryDesc = dnnl::memory::desc;

#if DNNL_VERSION_MAJOR >= 3

inline Dims DimsOf(const MemoryDesc& desc) { return desc.get_dims(); }
inline auto TypeOf(const MemoryDesc& desc) { return desc.get_data_type(); }

inline void AppendEltwise(dnnl::post_ops& ops, dnnl::algorithm algorithm, float alpha) {
  ops.append_eltwise(algorithm, alpha, /*beta=*/0);
}

/// The best implementation of a forward primitive, or an empty descriptor if there is none.
template <typename P, typename... Arguments>
typename P::primitive_desc ForwardDesc(const dnnl::engine& engine, const dnnl::primitive_attr& attr,
                                       const Arguments&... arguments) {
  return {engine, arguments..., attr, /*allow_empty=*/true};
}

/// The same for a backward primitive.
template <typename P, typename Hint, typename... Arguments>
typename P::primitive_desc BackwardDesc(const dnnl::engine& engine,
                                        const dnnl::primitive_attr& attr, const Hint& forward,
                                        const Arguments&... arguments) {
  return {engine, arguments..., forward, attr, /*allow_empty=*/true};
}

#else

inline Dims DimsOf(const MemoryDesc& desc) { return desc.dims(); }
inline auto TypeOf(const MemoryDesc& desc) { return desc.data_type(); }

inline void AppendEltwise(dnnl::post_ops& ops, dnnl::algorithm algorithm, float alpha) {
  ops.append_eltwise(/*scale=*/1, algorithm, alpha, /*beta=*/0);
}

template <typename P, typename... Arguments>
typename P::primitive_desc ForwardDesc(const dnnl::engine& engine, const dnnl::primitive_attr& attr,
                                       const Arguments&... arguments) {
  return {typename P::desc(arguments...), attr, engine, /*allow_empty=*/true};
}

template <typename P, typename Hint, typename... Arguments>
typename P::primitive_desc BackwardDesc(const dnnl::engine& engine,
                                        const dnnl::primitive_attr& attr, const Hint& forward,
                                        const Arguments&... arguments) {
  return {typename P::desc(arguments...), attr, engine, forward, /*allow_empty=*/true};
}

#endif

}  // namespace caffe::core::onednn

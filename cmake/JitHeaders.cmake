# The headers that kernels compiled at run time may include. The library holds their text.

set(jit_headers
    ../../ops/recurrent_cells.hpp
    ../requantization.hpp
    async_copy.cuh
    attention/arguments.hpp
    attention/passes.cuh
    attention/tiles.cuh
    columns.cuh
    convolution/depthwise.cuh
    convolution/epilogue.cuh
    convolution/few_channels.cuh
    hopper/halo.cuh
    hopper/halo_grad.cuh
    hopper/halo_shape.cuh
    hopper/instructions.cuh
    hopper/int8/product.cuh
    hopper/pipeline.cuh
    hopper/ring.cuh
    hopper/staged_epilogue.cuh
    hopper/tiled.cuh
    hopper/window_axis.hpp
    int8/depthwise.cuh
    int8/direct.cuh
    int8/portable.cuh
    int8/requantize.cuh
    int8/tile.cuh
    jit/prelude.cuh
    mma.cuh
    normalization/layer_norm.cuh
    packs.cuh
    pitched.cuh
    recurrence/messages.cuh
    recurrence/passes.cuh
    recurrence/persistent.cuh
    recurrence/tiling.hpp
    region/device.cuh)

# Writes the source that defines JitHeaders().
function(caffe_write_jit_headers output)
  set(entries "")
  foreach(header IN LISTS jit_headers)
    cmake_path(SET header NORMALIZE "caffe/backend/cuda/${header}")
    set(path "${PROJECT_SOURCE_DIR}/src/${header}")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${path}")
    file(READ "${path}" text)
    string(APPEND entries "{\"${header}\", R\"header(${text})header\"},\n")
  endforeach()
  file(CONFIGURE OUTPUT "${output}" @ONLY CONTENT [[
#include "caffe/backend/cuda/jit/compiler.hpp"
namespace caffe::core::cuda {
static constexpr JitHeader kJitHeaders[] = {@entries@};
std::span<const JitHeader> JitHeaders() { return kJitHeaders; }
}
]])
endfunction()

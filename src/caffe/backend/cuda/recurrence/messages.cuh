// How the blocks of a group hand each other a step's results, through the L2 cache. There is no
// barrier and no fence: each word of 64 bits says by itself whether it is new, in its lowest bit,
// which the first of its four 16-bit floats gives up.
//
// Message n lies in slot n % 2. A block sends message n + 2 only after it has all of message n + 1,
// which every block has computed from message n. So no word is overwritten before it has been read.
#pragma once

#include "caffe/backend/cuda/packs.cuh"

namespace caffe::core::cuda {

class Message {
 public:
  /// `slots` is the memory of both slots, each of `bytes`.
  __device__ Message(void* slots, int bytes, int number)
      : data_(static_cast<char*>(slots) + (number & 1) * bytes), tag_(~number >> 1 & 1) {}

  /// Sends 4 * kWords floats, from word `at` on.
  template <int kWords>
  __device__ void Send(int at, const uint32_t (&pairs)[2 * kWords]) const {
#pragma unroll
    for (int i = 0; i < kWords; i += 2) {
      char* to = data_ + 8 * (at + i);
      if constexpr (kWords == 1) {
        asm volatile("st.relaxed.gpu.global.b64 [%0], %1;" ::"l"(to), "l"(Tagged(pairs))
                     : "memory");
      } else {
        asm volatile("st.relaxed.gpu.global.v2.b64 [%0], {%1, %2};" ::"l"(to),
                     "l"(Tagged(pairs + 2 * i)), "l"(Tagged(pairs + 2 * i + 2))
                     : "memory");
      }
    }
  }

  /// Waits for kCount packs of eight floats; `place(i)` numbers the i-th. A whole warp calls it.
  template <int kCount, typename Place>
  __device__ void Receive(uint4 (&packs)[kCount], Place place) const {
    uint32_t stale;
    do {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        asm volatile(
            "{\n.reg .b64 low, high;\nld.relaxed.gpu.global.v2.b64 {low, high}, [%4];\n"
            "mov.b64 {%0, %1}, low;\nmov.b64 {%2, %3}, high;\n}"
            : "=r"(packs[i].x), "=r"(packs[i].y), "=r"(packs[i].z), "=r"(packs[i].w)
            : "l"(data_ + 16 * place(i))
            : "memory");
      }
      stale = 0;
#pragma unroll
      for (int i = 0; i < kCount; ++i) stale |= (packs[i].x ^= tag_) | (packs[i].z ^= tag_);
    } while (__any_sync(~0U, stale & 1));
  }

 private:
  /// Rounds the first float to an even last bit, up or down by the bit before, and so without bias.
  __device__ uint64_t Tagged(const uint32_t* pairs) const {
    constexpr uint32_t kLastNan = 0x7FFF;
    const uint32_t up = (pairs[0] & kLastNan) == kLastNan ? 0 : pairs[0] >> 1 & 1;
    return uint64_t{pairs[1]} << 32 | ((pairs[0] + up) & ~1U) | tag_;
  }

  char* data_;
  uint32_t tag_;
};

}  // namespace caffe::core::cuda

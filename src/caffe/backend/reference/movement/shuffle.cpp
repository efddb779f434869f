#include "caffe/ops/movement/shuffle.hpp"

#include "caffe/backend/reference/loops.hpp"

namespace caffe::core::reference {

template <typename T>
void RunShuffleChannels(const ShuffleChannels& op, const Signature& operands,
                        const Launch& launch) {
  for (int k = 0; k < std::ssize(op.output_sizes); ++k) {
    T* y = launch.out<T>(k);
    for (int64_t c = 0; y != nullptr && c < op.output_sizes[k]; ++c) {
      const Indexer to = operands.out[k].indexer();
      const ShuffleChannels::Source source = op.SourceOf(k, c);
      const T* x = launch.in<T>(source.input);
      const int64_t channels = op.input_sizes[source.input];
      ForEach(launch, to.batch * to.pixels, [=] CAFFE_HOST_DEVICE(int64_t i) {
        const int64_t n = i / to.pixels, pixel = i % to.pixels;
        y[to(n, c, pixel)] =
            x != nullptr ? x[(n * channels + source.channel) * to.pixels + pixel] : 0;
      });
    }
  }
}

[[maybe_unused]] static const bool kShuffleKernel =
    Register<ShuffleChannels>(RunShuffleChannels<float>, RunShuffleChannels<double>);

}  // namespace caffe::core::reference

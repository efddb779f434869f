#include "caffe/train/ranks/test_share.hpp"

#include <cstring>

#include "caffe/layer_state.hpp"
#include "caffe/layers/annotated_data_layer.hpp"
#include "caffe/layers/data/loaders.hpp"
#include "caffe/layers/data_layer.hpp"
#include "caffe/layers/image_data_layer.hpp"
#include "caffe/net/lowering.hpp"

namespace caffe::core {
namespace {

/// Whether the layer's batches can be told from their numbers.
template <typename Dtype>
bool ReadsByPosition(const Layer<Dtype>& layer) {
  const LayerParameter& param = layer.layer_param();
  if (param.data_param().skip_corrupt() || param.image_data_param().skip_corrupt()) return false;
  if (dynamic_cast<const SeekableData*>(&layer) == nullptr) return false;
  // A subclass may do more with each batch.
  return typeid(layer) == typeid(DataLayer<Dtype>) ||
         typeid(layer) == typeid(AnnotatedDataLayer<Dtype>) ||
         typeid(layer) == typeid(ImageDataLayer<Dtype>) || IsMaskDataType(param.type()) ||
         layer.layer_param().type() == "HDF5Data";  // A build may lack the class.
}

/// Whether it is known to carry nothing from batch to batch.
template <typename Dtype>
bool IsStateless(const Layer<Dtype>& layer) {
  return IsBuiltin(typeid(layer)) && dynamic_cast<const StatefulLayer*>(&layer) == nullptr;
}

/// Those that no update keeps alike: BatchNorm's statistics, and what only the test net has.
template <typename Dtype>
std::vector<BlobBase*> UntrainedParameters(const Net<Dtype>& net, const Net<Dtype>& trained) {
  std::set<const Storage*> updated;
  for (size_t id = 0; id < trained.learnable_params().size(); ++id) {
    if (trained.params_lr()[id] != 0)
      updated.insert(&trained.learnable_params()[id]->data_storage());
  }
  std::vector<BlobBase*> blobs;
  for (Blob<Dtype>* blob : net.learnable_params()) {
    if (!updated.contains(&blob->data_storage())) blobs.push_back(blob);
  }
  return blobs;
}

}  // namespace

template <typename Dtype>
TestShare::TestShare(Replica* replica, const Net<Dtype>& net, const Net<Dtype>& trained,
                     int batches, int batch_size)
    : batches_(batches), end_(batches), rounds_(batches) {
  if (replica == nullptr || replica->ranks().size() == 1) return;
  Communicator& ranks = replica->ranks();
  if (net.num_inputs() > 0 || !std::ranges::all_of(net.layers(), [](const auto& layer) {
        return ReadsByPosition(*layer) || IsStateless(*layer);
      })) {
    if (ranks.rank() != 0) end_ = 0;
    return;
  }

  std::vector<DataPosition> starts;
  for (size_t i = 0; i < net.layers().size(); ++i) {
    if (!ReadsByPosition(*net.layers()[i])) continue;
    auto& layer = dynamic_cast<SeekableData&>(*net.layers()[i]);
    readers_.push_back({&layer, batch_size > 0 ? batch_size : net.top_vecs()[i][0]->shape(0)});
    starts.push_back(layer.position());
  }
  // A script may have run rank 0's net by itself.
  const std::string agreed = ranks.BroadcastText(
      {reinterpret_cast<const char*>(starts.data()), starts.size() * sizeof(DataPosition)});
  for (size_t i = 0; i < readers_.size(); ++i) {
    std::memcpy(&readers_[i].start, &agreed[i * sizeof(DataPosition)], sizeof(DataPosition));
  }
  replica->Broadcast(UntrainedParameters(net, trained));

  // Rounded up, so that rank 0 has a batch if any has.
  const auto edge = [&](int64_t rank) {
    return static_cast<int>(CeilDiv(rank * batches, ranks.size()));
  };
  first_ = edge(ranks.rank());
  end_ = edge(ranks.rank() + 1);
  rounds_ = edge(1);
  SeekBatch(first_);
}

template TestShare::TestShare(Replica*, const Net<float>&, const Net<float>&, int, int);
template TestShare::TestShare(Replica*, const Net<double>&, const Net<double>&, int, int);

void TestShare::SeekBatch(int batch) {
  for (const Reader& reader : readers_) {
    DataPosition position = reader.start;
    position.records += int64_t{batch} * reader.batch_size;
    reader.layer->Seek(position);
  }
}

void TestShare::Finish() { SeekBatch(batches_); }

}  // namespace caffe::core

#include "caffe/train/ranks/replica.hpp"

#include "caffe/base/random.hpp"
#include "caffe/net/executor.hpp"

namespace caffe::core {
namespace {

/// The first line in which two descriptions differ, and the layer that it belongs to.
std::string DescribeDifference(const std::string& own, const std::string& root, int rank) {
  std::istringstream own_lines(own);
  std::istringstream root_lines(root);
  std::string part;
  for (std::string mine, theirs; own_lines || root_lines;) {
    if (!std::getline(own_lines, mine)) mine = "nothing more";
    if (!std::getline(root_lines, theirs)) theirs = "nothing more";
    if (mine == theirs && mine.starts_with("# ")) part = mine.substr(2);
    if (mine == theirs) continue;
    const auto trim = [](const std::string& line) {
      return line.substr(std::min(line.size(), line.find_first_not_of("# ")));
    };
    return Text("the ranks must have the same solver and nets, but in ", part, " rank ", rank,
                " has `", trim(mine), "` where rank 0 has `", trim(theirs), '`');
  }
  return "";
}

void RequireSameDescription(Communicator& ranks, const std::string& own) {
  const std::string root = ranks.BroadcastText(own);
  for (const std::string& fault : ranks.GatherTexts(DescribeDifference(own, root, ranks.rank()))) {
    if (!fault.empty()) throw RankError(fault);
  }
}

template <typename Dtype>
std::vector<GradientBuckets::Parameter> ParametersToAverage(const Net<Dtype>& net) {
  std::unordered_map<const Storage*, int> first_layers;
  for (int layer = 0; layer < std::ssize(net.layers()); ++layer) {
    Layer<Dtype>& each = *net.layers()[layer];
    for (int i = 0; i < std::ssize(each.blobs()); ++i) {
      // Users' layers often write a gradient without asking whether it is wanted.
      const bool wanted = each.param_propagate_down(i) || each.layer_param().param_size() <= i ||
                          each.layer_param().param(i).lr_mult() != 0;
      if (wanted) first_layers.try_emplace(&each.blobs()[i]->diff_storage(), layer);
    }
  }
  std::vector<GradientBuckets::Parameter> parameters;
  parameters.reserve(net.learnable_params().size());
  for (Blob<Dtype>* blob : net.learnable_params()) {
    const auto found = first_layers.find(&blob->diff_storage());
    parameters.push_back({blob, found != first_layers.end() ? found->second : -1});
  }
  return parameters;
}

DType WireType(const std::string& name, DType real, Precision precision) {
  if (name == "fp32") return real;
  if (real != DType::kF32) {
    throw RankError("reduce_precision is \"", name, "\", but a solver of doubles sends doubles");
  }
  if (name == "fp16" && precision != Precision::kFp16) {
    throw RankError("reduce_precision \"fp16\" would lose small gradients without the loss scale ",
                    "of precision \"fp16\"; use \"bf16\"");
  }
  return name == "fp16" ? DType::kF16 : DType::kBF16;
}

}  // namespace

template <typename Dtype>
Replica::Replica(std::unique_ptr<Communicator> ranks, Net<Dtype>& net,
                 const SolverParameter& solver, const std::string& description)
    : ranks_(std::move(ranks)), executor_(net.executor()), layer_wise_(solver.layer_wise_reduce()) {
  RequireSameDescription(*ranks_, description);
  constexpr double kMebibyte = 1 << 20;
  const DType wire = WireType(solver.reduce_precision(), kDTypeOf<Dtype>, net.precision());
  buckets_ =
      std::make_unique<GradientBuckets>(*ranks_, ParametersToAverage(net), kDTypeOf<Dtype>, wire,
                                        static_cast<size_t>(solver.reduce_bucket_mb() * kMebibyte));
  layers_exchange_ = std::ranges::any_of(net.layers(), [](const auto& layer) {
    return layer->layer_param().batch_norm_param().across_ranks();
  });
  LOG_IF(INFO, ranks_->rank() == 0)
      << "Ranks: " << ranks_->size() << ", over "
      << (ranks_->device() == Device::kGpu ? "NCCL" : "MPI")
      << ". Gradients: " << static_cast<double>(buckets_->bytes()) / kMebibyte << " MiB of " << wire
      << " in " << buckets_->count() << " buckets.";
}

template Replica::Replica(std::unique_ptr<Communicator>, Net<float>&, const SolverParameter&,
                          const std::string&);
template Replica::Replica(std::unique_ptr<Communicator>, Net<double>&, const SolverParameter&,
                          const std::string&);

Replica::~Replica() { executor_.ForgetPrograms(); }

void Replica::BeginSteps(bool lean, bool watched) {
  overlaps_ = layer_wise_;
  if (!layers_exchange_ || !overlaps_) return;
  // Buckets fall between the layers' own exchanges alike only if all ranks run the same program.
  double counts[] = {lean ? 1.0 : 0.0, watched ? 1.0 : 0.0};
  ranks_->SumOnHost(counts);
  overlaps_ = (counts[0] == 0 || counts[0] == ranks_->size()) && counts[1] == 0;
}

void Replica::AverageGradients() {
  buckets_->Restart();
  Work* const sequence[] = {buckets_.get()};
  ranks_->Watch([&] {
    Launcher().Run(ranks_->device(), sequence, /*trace=*/nullptr, /*may_capture=*/false,
                   ranks_.get());
  });
  buckets_->Unpack();
}

void Replica::Broadcast(std::span<BlobBase* const> blobs) {
  // Small blobs go together, as each exchange has a cost of its own.
  constexpr size_t kMostTogether = size_t{64} << 20;
  const Device device = ranks_->device();
  const bool root = ranks_->rank() == 0;
  const auto bytes_of = [](const BlobBase* blob) {
    return blob->count() * SizeOf(blob->data_storage().dtype());
  };
  Buffer staged;
  while (!blobs.empty()) {
    size_t count = 0;
    size_t bytes = 0;
    while (count < blobs.size() && bytes < kMostTogether) bytes += bytes_of(blobs[count++]);
    staged.Reserve(device, bytes);
    const auto for_each = [&](auto copy) {
      for (std::byte* at = staged.data<std::byte>(); const BlobBase* blob : blobs.first(count)) {
        copy(blob->data_storage(), at, bytes_of(blob));
        at += bytes_of(blob);
      }
    };
    if (root) {
      for_each(
          [&](Storage& data, void* at, size_t n) { CopyBytes(device, at, data.Read(device), n); });
    }
    ranks_->Watch([&] {
      ranks_->Follow(kMainStream);
      ranks_->StartBroadcast(staged.data(), bytes);
      ranks_->Finish(kMainStream);
    });
    if (!root) {
      for_each([&](Storage& data, void* at, size_t n) {
        CopyBytes(device, data.Modify(device), at, n);
      });
    }
    if (device == Device::kGpu) Synchronize();
    blobs = blobs.subspan(count);
  }
}

std::vector<int> Replica::RanksThatDiffer(std::span<BlobBase* const> blobs) {
  size_t digest = 0;
  for (const BlobBase* blob : blobs) {
    Storage& data = blob->data_storage();
    const std::string_view bytes(static_cast<const char*>(data.Read(Device::kCpu)),
                                 blob->count() * SizeOf(data.dtype()));
    digest = DeriveKey(digest, std::hash<std::string_view>()(bytes));
  }
  const std::vector<std::string> digests = ranks_->GatherTexts(Text(digest));
  std::vector<int> differing;
  for (int rank = 1; rank < ranks_->size(); ++rank) {
    if (digests[rank] != digests[0]) differing.push_back(rank);
  }
  return differing;
}

ControlRequests Replica::Agree(const ControlRequests& own) {
  double votes[] = {own.stop ? 1.0 : 0.0, own.snapshot ? 1.0 : 0.0};
  ranks_->SumOnHost(votes);
  return {votes[0] > 0, votes[1] > 0};
}

}  // namespace caffe::core

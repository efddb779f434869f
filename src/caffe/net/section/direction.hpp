// The parts of a Section that one launch is made of.
#pragma once

#include "caffe/net/gradient_buckets.hpp"
#include "caffe/net/section/section.hpp"

namespace caffe::core {

struct Section::Compiled {
  std::vector<int64_t> key;
  SectionRequest request;
  /// What `key` was made for, which may be less than it keeps.
  Keeps asked;
  Communicator* ranks;
  SectionPorts ports;
  Program program;
  /// Null unless it leaves blobs to be computed on demand.
  std::shared_ptr<Recomputation> recomputation;
  /// The ports that are taps, and that it does not write.
  std::set<PortId> unwritten;
  /// By port: where a parameter's gradient is written when it has to be added to an earlier one.
  std::map<PortId, Buffer> spares;
  /// For each of the program's foldings.
  std::vector<FoldedWeights*> folded;
};

/// One direction of one program, bound to the blobs as they are now.
class Section::Direction : public Work {
 public:
  /// If it `replays`, the values of `record` stand in for all data.
  Direction(Section& section, Compiled& compiled, const ForwardRecord& record, bool backward,
            bool replays);

  void Bind(Fingerprint& fingerprint) override;

  void Enqueue(Stream stream, Trace* trace) override;

  void Finish() override;

  /// Computes what it reads and an earlier pass has deferred. During Bind, that would be too late.
  void RealizeInputs() const;

 private:
  struct Addition {
    const TensorDesc* desc;
    const void* from;
    void* to;
    const Storage* diff;
  };

  void Add(const Addition& addition, Stream stream) const;

  /// Sends each claimed bucket to the other ranks as soon as its last writer is done.
  void EnqueueAndSend(GradientBuckets& buckets, Stream stream, Trace* trace);

  Device device() const { return context_.target.device; }
  const Port& port(const Program::Binding& binding) const {
    return compiled_.ports.ports[binding.port];
  }

  template <typename Visit>
  void ForEachStorage(Visit visit) const {
    for (size_t i = 0; const Program::Binding& binding : compiled_.program.bindings(backward_)) {
      if (Storage* storage = storages_[i++]) visit(*storage, binding.write);
    }
  }

  Storage& StorageOf(const Port& port) const;

  void RefreshFoldedWeights();

  void* Resolve(const Program::Binding& binding, Storage* storage, Fingerprint& fingerprint);

  Section& section_;
  ExecutionContext& context_;
  Compiled& compiled_;
  const ForwardRecord& record_;
  bool backward_, replays_;
  /// For each binding; null for the key.
  std::vector<Storage*> storages_;
  std::vector<Addition> additions_;
  GradientBuckets::Range claimed_;
};

}  // namespace caffe::core

#include "caffe/compiler/runtime/folded_weights.hpp"

namespace caffe::core {

static Storage StorageFor(const Value& value) { return {value.desc.bytes(), value.desc.dtype}; }

FoldedWeights::FoldedWeights(const Folding& folding)
    : outputs_{StorageFor(folding.outputs[0]), StorageFor(folding.outputs[1])} {}

void FoldedWeights::Refresh(const Folding& folding, const Target& target,
                            std::span<Storage* const> sources) {
  const Device device = target.device;
  std::vector<uint64_t> versions;
  versions.reserve(sources.size());
  for (Storage* source : sources) {
    if (source != nullptr) source->BeforePass(device);
    versions.push_back(source != nullptr ? source->version() : 0);
  }
  if (versions == versions_) return;

  Signature signature;
  std::vector<void*> inputs;
  std::vector<void*> outputs;
  for (size_t i = 0; i < sources.size(); ++i) {
    signature.in.push_back(folding.inputs[i].desc);
    inputs.push_back(sources[i] != nullptr ? const_cast<void*>(sources[i]->Read(device)) : nullptr);
  }
  for (size_t i = 0; i < outputs_.size(); ++i) {
    signature.out.push_back(folding.outputs[i].desc);
    outputs.push_back(outputs_[i].Write(device, signature.out.back()));
  }
  const Op& op = folding.op;
  const Kernel kernel = ChooseProvider(op, target, signature).make(op, target, signature);
  workspace_.Reserve(device, kernel.workspace_bytes);
  kernel.run({device, kMainStream, inputs, outputs, workspace_.data(), nullptr});
  versions_ = std::move(versions);
}

}  // namespace caffe::core

#include "caffe/base/registration.hpp"

#include <utility>

#include "caffe/base/scope_guards.hpp"
#include "caffe/base/suggest.hpp"
#include "caffe/error.hpp"

namespace caffe::core {

std::string HintForUnregistered(const std::string& name, const std::vector<std::string>& known) {
  if (name.empty()) return "";
  const std::string guess = Suggestion(name, known);
  return guess + (guess.empty() ? "; if" : " If") + " it comes from a plugin, load that first";
}

/// That of the innermost RegisterAllOrNone, or null.
static struct RegistrationBatch {
  std::vector<Undo> undos;
  std::string error;
}* open_batch = nullptr;

void Register(const std::function<Undo()>& add) {
  try {
    Undo undo = add();
    if (open_batch != nullptr) open_batch->undos.push_back(std::move(undo));
  } catch (const Error& error) {
    if (open_batch == nullptr) throw;
    if (open_batch->error.empty()) open_batch->error = error.what();
  }
}

std::string RegisterAllOrNone(const std::function<void()>& load) {
  RegistrationBatch batch;
  const ScopeExit close([outer = std::exchange(open_batch, &batch)] { open_batch = outer; });
  load();
  for (; !batch.error.empty() && !batch.undos.empty(); batch.undos.pop_back()) batch.undos.back()();
  return batch.error;
}

}  // namespace caffe::core

#include "caffe/base/registration.hpp"

#include <utility>

#include "caffe/base/suggest.hpp"
#include "caffe/error.hpp"

namespace caffe::core {

std::string HintForUnregistered(const std::string& name, const std::vector<std::string>& known) {
  if (name.empty()) return "";
  const std::string guess = Suggestion(name, known);
  return guess + (guess.empty() ? "; if" : " If") + " it comes from a plugin, load that first";
}

static thread_local RegistrationBatch* open_batch = nullptr;

void Register(const std::function<Undo()>& add) {
  try {
    Undo undo = add();
    if (open_batch != nullptr) open_batch->undos_.push_back(std::move(undo));
  } catch (const Error& error) {
    if (open_batch == nullptr) throw;
    if (open_batch->error_.empty()) open_batch->error_ = error.what();
  }
}

RegistrationBatch::RegistrationBatch() : outer_(std::exchange(open_batch, this)) {}
RegistrationBatch::~RegistrationBatch() { open_batch = outer_; }

std::string RegistrationBatch::Finish() {
  for (; !error_.empty() && !undos_.empty(); undos_.pop_back()) undos_.back()();
  return error_;
}

}  // namespace caffe::core

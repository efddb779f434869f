// Types and fields register themselves from static initialisers. Those of a plugin run inside
// dlopen, which no exception may cross, so their errors wait until it has returned.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace caffe::core {

/// Ends the message about a name that nothing has registered.
std::string HintForUnregistered(const std::string& name, const std::vector<std::string>& known);

using Undo = std::function<void()>;

/// Calls `add`, which either throws Error and changes nothing, or returns how to take it back.
void Register(const std::function<Undo()>& add);

/// While it lives, Register does not throw on this thread.
class RegistrationBatch {
 public:
  RegistrationBatch();
  RegistrationBatch(const RegistrationBatch&) = delete;
  RegistrationBatch& operator=(const RegistrationBatch&) = delete;
  ~RegistrationBatch();

  /// The first error, if there was one. All of the batch has then been taken back.
  std::string Finish();

 private:
  friend void Register(const std::function<Undo()>& add);

  RegistrationBatch* outer_;
  std::vector<Undo> undos_;
  std::string error_;
};

}  // namespace caffe::core

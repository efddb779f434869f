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

/// Calls `load`, during which Register does not throw. Returns the first error, if there was one;
/// all that `load` registered has then been taken back. No other thread may register meanwhile.
std::string RegisterAllOrNone(const std::function<void()>& load);

}  // namespace caffe::core

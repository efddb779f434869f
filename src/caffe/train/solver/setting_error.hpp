// Errors that point at a line of a solver's prototxt.
#pragma once

#include "caffe/solver.hpp"

namespace caffe::core {

/// A line of a file. The line is counted from 1, and is 0 if it is unknown.
struct FileLine {
  std::string file;
  int line = 0;

  /// "FILE:LINE: ", or as much of that as is known.
  std::string Prefix() const {
    return file.empty() ? "" : Text(file, line > 0 ? Text(':', line) : "", ": ");
  }
};

// A SolverParameter does not know its lines, so these two read its file again.

/// The line of the first of `fields` that the file sets.
FileLine LocateSetting(const std::string& file, const std::vector<std::string>& fields);
/// The line of the one layer that `matches`, among the nets written inside the solver.
FileLine LocateInlineLayer(const std::string& file,
                           const std::function<bool(const LayerParameter&)>& matches);

/// A SolverError that knows which fields are at fault, and where they stand.
class SettingError : public SolverError {
 public:
  SettingError(std::vector<std::string> fields, std::string reason, FileLine place = {})
      : SolverError(place.Prefix(), reason),
        fields(std::move(fields)),
        reason(std::move(reason)),
        place(std::move(place)) {}

  std::vector<std::string> fields;
  std::string reason;
  FileLine place;
};

/// Throws the SettingError whose message is the field's name followed by `rest`.
template <typename... Parts>
[[noreturn]] void RefuseSetting(const char* field, const Parts&... rest) {
  throw SettingError({field}, Text(field, rest...));
}

/// Calls `work`, and adds the file and line to a SettingError that it throws.
template <typename Work>
auto InSolverFile(const std::string& file, Work work) {
  try {
    return work();
  } catch (const SettingError& error) {
    if (!error.place.file.empty()) throw;
    throw SettingError(error.fields, error.reason, LocateSetting(file, error.fields));
  }
}

}  // namespace caffe::core

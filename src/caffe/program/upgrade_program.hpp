#pragma once

#include "caffe/format/file/overwrite.hpp"
#include "caffe/program/plugin_flag.hpp"
#include "caffe/program/program.hpp"
#include "caffe/util/io.hpp"

namespace caffe {

// Parsing alone proves little: a text of comments is any message, and so is much binary data.
inline bool HoldsItsKind(const SolverParameter& solver) { return solver.ByteSizeLong() > 0; }
inline bool HoldsItsKind(const NetParameter& net) {
  return net.layer_size() + net.layers_size() + net.input_size() > 0;
}

/// The main() of the three upgrade tools: reads IN, upgrades it and writes OUT, which may replace
/// only a file of that `kind`. If a setting had to be dropped, OUT is still written, but the status
/// is 1.
template <typename Proto>
int RunUpgradeProgram(int argc, char** argv, const char* usage, const char* kind,
                      void (*read)(const string&, Message*), bool (*upgrade)(const string&, Proto*),
                      void (*write)(const Message&, const string&)) {
  return RunProgram(argc, argv, usage, [&](const vector<string>& files) {
    RequireArguments(files, 2, 2);
    Proto proto;
    core::RequireReplaceable(files[1], kind, [&] {
      read(files[1], &proto);
      return HoldsItsKind(proto);
    });
    read(files[0], &proto);
    if (proto.ByteSizeLong() == 0) throw FileError(files[0], " is empty: it sets no field");
    const bool complete = upgrade(files[0], &proto);
    write(proto, files[1]);
    if (!complete) throw Error(files[1], " was written without the settings named above");
    LOG(INFO) << "Wrote " << files[1] << " in the current form";
    return 0;
  });
}

}  // namespace caffe

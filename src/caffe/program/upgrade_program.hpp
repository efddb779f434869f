#pragma once

#include "caffe/program/plugin_flag.hpp"
#include "caffe/program/program.hpp"
#include "caffe/util/io.hpp"

namespace caffe {

/// The main() of the three upgrade tools: reads IN, upgrades it and writes OUT. If a setting had to
/// be dropped, OUT is still written, but the status is 1.
template <typename Proto>
int RunUpgradeProgram(int argc, char** argv, const char* usage,
                      void (*read)(const string&, Message*), bool (*upgrade)(const string&, Proto*),
                      void (*write)(const Message&, const string&)) {
  return RunProgram(argc, argv, usage, [&](const vector<string>& files) {
    RequireArguments(files, 2, 2);
    Proto proto;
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

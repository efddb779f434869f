#include "caffe/plugin.hpp"

#include <dlfcn.h>
#include <google/protobuf/descriptor.pb.h>

#include <cstdio>
#include <filesystem>
#include <map>
#include <mutex>

#include "caffe/base/registration.hpp"
#include "caffe/plugin/shared_library.hpp"
#include "caffe/plugin_stamp.hpp"

namespace caffe {
namespace {

/// A stamp's lines are "name=value".
std::map<std::string, std::string> FactsOfStamp(const std::string& stamp) {
  std::map<std::string, std::string> facts;
  std::istringstream lines(stamp);
  for (std::string name, value; std::getline(lines, name, '=') && std::getline(lines, value);) {
    facts[name] = value;
  }
  return facts;
}

/// Why a plugin with this stamp cannot run on this library; nothing if it can.
std::string StampMismatch(const std::string& stamp) {
  const auto theirs = FactsOfStamp(stamp);
  auto ours = FactsOfStamp(CAFFE_BUILD_STAMP);
  std::string settings, header;
  for (const auto& [name, value] : theirs) {
    if (ours[name] == value) continue;
    if (name == "version") return Text("for Doppio ", value, ", but this is ", ours[name]);
    if (name.starts_with("caffe/")) {
      header = name;
    } else {
      settings += Text(settings.empty() ? "" : ", and ", name, " is ", value, " there but ",
                       ours[name].empty() ? "unknown" : ours[name], " here");
    }
  }
  if (!settings.empty()) return "for another configuration of Doppio: " + settings;
  return header.empty() ? "" : Text("for another version of Doppio: ", header, " differs");
}

std::string AskToRebuild(const std::string& path, const std::string& mismatch) {
  return Text("the plugin ", path, " was built ", mismatch, "; build it again against this one");
}

void* HandleIfLoaded(const std::string& library) {
  return dlopen(library.c_str(), RTLD_LAZY | RTLD_NOLOAD);
}

/// The plugin would bring a second copy of these, which has registries of its own.
void RequireSameLibraries(const core::SharedLibraryFile& file, const std::string& path) {
  for (const std::string& library : file.Needed()) {
    const bool shared_state = library.starts_with("libcaffe.so") ||
                              library.starts_with("libprotobuf") || library.starts_with("libglog");
    if (!shared_state || HandleIfLoaded(library) != nullptr) continue;
    throw FileError("the plugin ", path, " needs ", library, ", but this process uses another ",
                    "copy of that: a static one, a wheel's, or another version");
  }
}

/// Protobuf ends the process if a library brings a name that it has already.
void RequireNewTypes(const core::SharedLibraryFile& file, const std::string& path) {
  google::protobuf::FileDescriptorSet schemas;
  if (!schemas.ParseFromString(std::string(file.Section(".caffe_schema")))) {
    throw FileError(path, " is damaged");
  }
  const auto& known = *google::protobuf::DescriptorPool::generated_pool();
  for (const auto& schema : schemas.file()) {
    if (known.FindFileByName(schema.name()) != nullptr) {
      throw Error("the plugin ", path, " has the schema ", schema.name(),
                  ", which another copy of it has brought already");
    }
    const auto require_new = [&](const std::string& name) {
      const std::string full = schema.package().empty() ? name : schema.package() + '.' + name;
      if (const auto* owner = known.FindFileContainingSymbol(full)) {
        throw Error("the plugin ", path, " defines ", full, ", and so does ", owner->name(),
                    "; give its schema a package of its own");
      }
    };
    for (const auto& type : schema.message_type()) require_new(type.name());
    for (const auto& type : schema.enum_type()) require_new(type.name());
  }
}

struct PluginTable {
  /// Recursive, since a plugin may load those that it builds on.
  std::recursive_mutex mutex;
  std::vector<std::string> paths;
  /// By handle, why a plugin was refused after it had run. It cannot run a second time.
  std::map<void*, std::string> refusals;
};

PluginTable& Plugins() {
  static PluginTable plugins;
  return plugins;
}

}  // namespace

void LoadPlugin(const std::string& path) {
  PluginTable& plugins = Plugins();
  const std::lock_guard lock(plugins.mutex);
  if (path.empty()) throw FileError("the path of a plugin is empty");
  const core::SharedLibraryFile file(path);
  const std::string absolute = std::filesystem::absolute(path);
  if (void* handle = HandleIfLoaded(absolute); plugins.refusals.contains(handle)) {
    throw Error(plugins.refusals[handle]);
  }

  const std::string stamp(file.Section(".caffe_plugin"));
  if (!stamp.starts_with("version=")) {
    throw FileError(path, " is not a plugin; build it with caffe_add_plugin, or include ",
                    "caffe/plugin_stamp.hpp in one of its sources");
  }
  if (const std::string why = StampMismatch(stamp.substr(0, stamp.find('\0'))); !why.empty()) {
    throw FileError(AskToRebuild(path, why));
  }
  if (HandleIfLoaded(absolute) != nullptr) return;
  RequireSameLibraries(file, path);
  RequireNewTypes(file, path);

  void* handle = nullptr;
  const std::string error = core::RegisterAllOrNone([&] {
    handle = dlopen(absolute.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle == nullptr) throw FileError("cannot load the plugin ", path, ": ", dlerror());
  });
  if (!error.empty()) {
    throw Error(plugins.refusals[handle] = Text("cannot load the plugin ", path, ": ", error));
  }
  plugins.paths.push_back(absolute);
}

std::vector<std::string> LoadedPlugins() {
  const std::lock_guard lock(Plugins().mutex);
  return Plugins().paths;
}

}  // namespace caffe

// A linked plugin starts before main, where nobody could catch an exception.
extern "C" void CaffeCheckPlugin(const char* stamp) {
  const std::string why = caffe::StampMismatch(stamp);
  if (why.empty()) return;
  Dl_info plugin{};
  const char* path = dladdr(stamp, &plugin) != 0 ? plugin.dli_fname : "in this program";
  static_cast<void>(std::fprintf(stderr, "%s\n", caffe::AskToRebuild(path, why).c_str()));
  std::_Exit(1);
}

#include "caffe/diagnosis/doctor.hpp"

#include <filesystem>
#include <set>

#include "caffe/base/log.hpp"
#include "caffe/diagnosis/text_table.hpp"
#include "caffe/error.hpp"
#include "caffe/train/report/solver_log.hpp"

namespace caffe::core {
namespace {

using Lines = std::vector<std::string>;

constexpr int kAmpere = 80;  // The first with bf16 and tf32.

std::string Dotted(const Version& version) {
  return Text(version[0], '.', version[1], version[2] != 0 ? Text('.', version[2]) : "");
}

std::string Dotted(int capability) { return Text(capability / 10, '.', capability % 10); }

std::string Dotted(const std::vector<int>& capabilities) {
  const auto dotted = [](int capability) { return Dotted(capability); };
  return capabilities.empty() ? "none" : Joined(capabilities, " ", dotted);
}

/// What the driver picks for a GPU. A capability of 0 means that nothing runs there.
struct GpuCode {
  int capability = 0;
  bool from_ptx = false;
};

GpuCode CodeFor(const BuildFacts& build, const GpuFacts& gpu) {
  GpuCode code;
  for (const int each : build.ptx) {
    if (each <= gpu.capability) code = {each, true};
  }
  for (const int each : build.machine_code) {
    if (each <= gpu.capability && each / 10 == gpu.capability / 10) code = {each, false};
  }
  return code;
}

std::string LibraryWords(const LibraryFacts& library) {
  if (!library.compiled) return "no " + library.name;
  return Text(library.name, ' ', Dotted(*library.compiled),
              library.loaded ? Text(" (loaded ", Dotted(*library.loaded), ')') : " (not in use)");
}

std::string GpuLine(const SystemFacts& facts, const GpuFacts& gpu) {
  const GpuCode code = CodeFor(facts.build, gpu);
  return Text("Card ", gpu.id, ": ", gpu.name, ", ", gpu.memory_bytes >> 20,
              " MiB, compute capability ", Dotted(gpu.capability), "; runs ",
              code.capability == 0
                  ? "none of this build's code"
                  : Text(code.from_ptx ? "PTX" : "machine code", " for ", Dotted(code.capability)),
              gpu.capability >= kAmpere ? "; fp32, tf32, bf16 and fp16" : "; fp32 and fp16");
}

void WarnOfBuild(const BuildFacts& build, Lines& warnings) {
  if (!build.optimised) {
    warnings.push_back(Text("this is a debug build (type \"", build.type,
                            "\"), and many times slower; build without DEBUG, or with "
                            "CMAKE_BUILD_TYPE=Release"));
  }
  if (build.sanitised)
    warnings.emplace_back("this build has sanitizers, and is several times slower");
  if (build.device_debug) {
    warnings.emplace_back(
        "the GPU's kernels have debug symbols, and are many times slower; turn CUDA_DEBUG off");
  }
}

void WarnOfLibrary(const LibraryFacts& library, Lines& warnings) {
  if (!library.failure.empty()) warnings.push_back(library.failure);
  if (!library.compiled || !library.loaded) return;
  const auto release = [](const Version& version) { return std::pair(version[0], version[1]); };
  if (release(*library.loaded) != release(*library.compiled)) {
    const bool compatible =
        (*library.loaded)[0] == (*library.compiled)[0] && *library.loaded > *library.compiled;
    warnings.push_back(
        Text(library.name, ' ', Dotted(*library.loaded), " is loaded",
             library.files.empty() ? "" : " from " + library.files[0], ", but the build is for ",
             Dotted(*library.compiled),
             compatible ? "; its speed may differ" : "; it may lack what the build needs",
             ". LD_LIBRARY_PATH chooses another copy"));
  }
  std::set<std::string> folders;
  for (const std::string& file : library.files)
    folders.insert(std::filesystem::path(file).parent_path());
  if (folders.size() > 1) {
    warnings.push_back(
        Text("the parts of ", library.name,
             " come from several folders, and may not match: ", Joined(folders, ", ")));
  }
}

void WarnOfGpu(const SystemFacts& facts, const GpuFacts& gpu, Lines& warnings) {
  const GpuCode code = CodeFor(facts.build, gpu);
  const std::string remedy = Text("; build with CUDA_ARCH_BIN=", gpu.capability);
  if (code.capability == 0) {
    warnings.push_back(Text("the build has no code that the ", gpu.name, " can run", remedy));
  } else if (code.from_ptx) {
    warnings.push_back(
        Text("the build has no machine code for the ", gpu.name,
             ", so the driver compiles PTX for ", Dotted(code.capability), " at start-up",
             code.capability < kAmpere && gpu.capability >= kAmpere
                 ? ", which lacks our kernels for bf16 and tf32 tensor cores"
                 : (gpu.capability == 90 ? ", and Hopper's own kernels are missing" : ""),
             remedy));
  }
}

}  // namespace

Lines HeadLines(const SystemFacts& facts) {
  const BuildFacts& build = facts.build;
  Lines lines = {Text("Doppio ", build.version, ": a ", build.type, " build by ", build.compiler),
                 Text("Libraries: ", Joined(facts.libraries, ", ", LibraryWords), ", ",
                      build.mpi.empty() ? "no MPI" : "MPI " + build.mpi)};
  if (!build.machine_code.empty() || !build.ptx.empty()) {
    lines.push_back(Text("Compiled for: machine code ", Dotted(build.machine_code), "; PTX ",
                         Dotted(build.ptx), build.hopper_kernels ? "; Hopper's own kernels" : "",
                         build.fused_multiply_add ? "" : "; no fused multiply-add"));
  }
  if (facts.driver) lines.push_back("Driver: for CUDA up to " + Dotted(*facts.driver));
  for (const GpuFacts& gpu : facts.gpus) lines.push_back(GpuLine(facts, gpu));
  if (facts.asked_for_gpus && facts.gpus.empty()) lines.push_back("No GPU: " + facts.why_no_gpu);
  lines.push_back(Text("Processor: ", facts.processor, "; threads ", facts.threads, ", cores ",
                       facts.cores, facts.processor_has_bf16 ? "; fp32 and bf16" : "; fp32"));
  lines.push_back(Text("Decoders: ", facts.jpeg_library, ", threads ", facts.decoding_threads,
                       facts.nvjpeg ? "; nvJPEG where a layer asks for it" : "; no nvJPEG"));
  lines.push_back(Text("Settings: precision ", PrecisionName(facts.precision), ", engine ",
                       EngineName(facts.policy.engine), ", workspace ", facts.policy.workspace_mb,
                       " MiB", facts.policy.deterministic ? ", deterministic" : ""));
  return lines;
}

Lines Warnings(const SystemFacts& facts) {
  Lines warnings;
  WarnOfBuild(facts.build, warnings);
  for (const LibraryFacts& library : facts.libraries) {
    WarnOfLibrary(library, warnings);
    if (library.name == "CUDA" && library.compiled && facts.driver &&
        *facts.driver < *library.compiled) {
      warnings.push_back(Text("the driver supports CUDA up to ", Dotted(*facts.driver),
                              ", but the build is for ", Dotted(*library.compiled),
                              "; update the driver"));
    }
    if (library.name == "oneDNN" && !library.compiled && facts.gpus.empty()) {
      warnings.emplace_back(
          "the build has no oneDNN, so the CPU runs the BLAS and the slow reference kernels; turn "
          "USE_ONEDNN on");
    }
  }
  std::set<std::string> kinds;
  for (const GpuFacts& gpu : facts.gpus) {
    if (kinds.insert(gpu.name).second) WarnOfGpu(facts, gpu, warnings);
  }
  if (facts.threads > facts.cores) {
    warnings.push_back(Text(facts.threads, " threads share ", facts.cores,
                            " cores, and wait for each other; lower OMP_NUM_THREADS"));
  }
  for (const std::string& variable : facts.slowing_variables)
    warnings.push_back(variable + " is set, which may cost speed");
  return warnings;
}

std::string DoctorsReport() {
  const SystemFacts facts = GatherSystemFacts(FactsWanted::kEverything);
  Lines lines = HeadLines(facts);
  lines.emplace_back("\nLoaded files:");
  for (const LibraryFacts& library : facts.libraries) {
    for (const std::string& file : library.files) lines.push_back("  " + file);
  }
  if (lines.back().ends_with(':')) lines.pop_back();
  const Lines warnings = Warnings(facts);
  lines.emplace_back(warnings.empty() ? "\nNo warnings." : "");
  for (const std::string& warning : warnings) lines.push_back(Text("Warning: ", warning, '.'));
  return Joined(lines, "\n") + '\n';
}

void LogHeadLines(Precision precision) {
  SystemFacts facts = GatherSystemFacts(FactsWanted::kInUse);
  facts.precision = precision;
  for (const std::string& line : HeadLines(facts)) LOG(INFO) << line;
  for (const std::string& warning : Warnings(facts)) LOG(WARNING) << "Warning: " << warning << '.';
}

static const bool kSolversLogHeadLines = (log_system_facts = LogHeadLines) != nullptr;

}  // namespace caffe::core

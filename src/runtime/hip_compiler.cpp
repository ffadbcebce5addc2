#include <fmt/format.h>

#include <sstream>

#include "ir/error.h"
#include "runtime/cache.h"
#include "runtime/files.h"
#include "runtime/subprocess.h"
#include "runtime/toolchain.h"

namespace warploom {
namespace {

/// In the order in which they are tried.
std::vector<std::filesystem::path> find_clangs() {
  if (const auto chosen = environment("WARPLOOM_CLANG")) {
    if (const auto found = find_program(*chosen)) return {*found};
    throw Error(fmt::format("WARPLOOM_CLANG names {}, which is not a program", *chosen));
  }
  constexpr int newest = 26;
  constexpr int oldest = 19;
  std::vector<std::string> names = {environment("ROCM_PATH").value_or("/opt/rocm") + "/llvm/bin/clang++"};
  for (int version = newest; version >= oldest; --version) names.push_back(fmt::format("clang++-{}", version));
  names.emplace_back("clang++");
  std::vector<std::filesystem::path> clangs;
  for (const std::string& name : names) {
    if (const auto found = find_program(name)) clangs.push_back(*found);
  }
  if (!clangs.empty()) return clangs;
  throw Error("compiling for AMD needs clang and lld: install clang-22 and lld-22, or name a clang in WARPLOOM_CLANG");
}

std::vector<std::string> flags_for(const std::string& source, const Target& target, Artifact artifact) {
  // Version 5 of the code object format is one that ROCm 5.3 and all later releases load.
  std::vector<std::string> flags = {"-xhip",
                                    "-std=c++17",
                                    "-O3",
                                    "-ffp-contract=off",
                                    "-w",
                                    "--offload-device-only",
                                    "--offload-arch=" + target.architecture,
                                    "--no-gpu-bundle-output",
                                    "-fuse-cuid=none",
                                    "-mcode-object-version=5",
                                    artifact == Artifact::binary ? "-c" : "-S"};
  const bool needs_rocm = source.find("\n#include") != std::string::npos;
  if (!needs_rocm) flags.insert(flags.end(), {"-nogpuinc", "-nogpulib"});
  std::istringstream extra(environment("WARPLOOM_HIP_FLAGS").value_or(""));
  for (std::string flag; extra >> flag;) flags.push_back(flag);
  return flags;
}

}  // namespace

std::string compile_hip(const std::string& source, const Target& target, Artifact artifact) {
  const std::vector<std::filesystem::path> clangs = find_clangs();
  std::string identity;
  for (const std::filesystem::path& clang : clangs) identity += file_identity(clang);
  const std::vector<std::string> flags = flags_for(source, target, artifact);
  std::vector<std::string_view> key = {identity, source};
  key.insert(key.end(), flags.begin(), flags.end());

  const auto compile = [&](const std::filesystem::path& clang) {
    const TemporaryFolder folder;
    write_file(folder.path() / "kernel.hip", {source});
    std::vector<std::string> command = {clang};
    command.insert(command.end(), flags.begin(), flags.end());
    command.insert(command.end(), {folder.path() / "kernel.hip", "-o", folder.path() / "kernel.out"});
    const Finished finished = run_program(command);
    if (finished.status != 0) {
      throw Error(
          fmt::format("{} could not compile for {}, which takes clang and lld 19 or later (22 for gfx950), and "
                      "for mma=rocwmma the headers of ROCm and rocWMMA:\n{}",
                      clang.string(), target.name, finished.output.substr(0, 4000)));
    }
    return read_file(folder.path() / "kernel.out");
  };
  return cached(digest(key) + (artifact == Artifact::binary ? ".hsaco" : ".s"),
                [&] { return with_first_able(clangs, compile); });
}

}  // namespace warploom

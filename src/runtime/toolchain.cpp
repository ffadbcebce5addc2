#include "runtime/toolchain.h"

#include <fmt/format.h>

#include <fstream>

#include "ir/error.h"
#include "runtime/cache.h"
#include "runtime/files.h"
#include "runtime/subprocess.h"

namespace warploom {
namespace {

namespace fs = std::filesystem;

fs::path host_compiler() {
  if (const auto chosen = environment("WARPLOOM_CXX")) {
    if (const auto found = find_program(*chosen)) return *found;
    throw Error(fmt::format("WARPLOOM_CXX names {}, which is not a program", *chosen));
  }
  for (const char* name : {"c++", "g++", "clang++"}) {
    if (const auto found = find_program(name)) return *found;
  }
  throw Error("running on the CPU needs a C++ compiler: install g++, or name one in WARPLOOM_CXX");
}

/// What `-march=native` depends on, so that machines can share a cache.
std::string read_processor_identity() {
  std::ifstream file("/proc/cpuinfo");
  std::string identity;
  for (std::string line; std::getline(file, line) && !line.empty();) {
    for (const char* field : {"model", "flags", "Features", "CPU part"}) {
      if (line.starts_with(field)) identity += line;
    }
  }
  return identity;
}

}  // namespace

std::string compile_for_host(const std::string& source, const std::vector<std::string>& flags,
                             const std::string& depends_on) {
  static const std::string processor = read_processor_identity();
  const fs::path compiler = host_compiler();
  const std::string identity = file_identity(compiler);
  std::vector<std::string_view> key = {identity, processor, source, depends_on};
  key.insert(key.end(), flags.begin(), flags.end());

  return cached(digest(key) + ".host", [&] {
    const TemporaryFolder folder;
    write_file(folder.path() / "kernel.cpp", {source});
    std::vector<std::string> command = {compiler, folder.path() / "kernel.cpp", "-o", folder.path() / "kernel.out"};
    command.insert(command.end(), flags.begin(), flags.end());
    const Finished finished = run_program(command);
    if (finished.status != 0) {
      throw Error(fmt::format("{} failed on the generated source, with status {}:\n{}", compiler.string(),
                              finished.status, finished.output.substr(0, 4000)));
    }
    return read_file(folder.path() / "kernel.out");
  });
}

std::string compile_cpu(const std::string& source, Artifact artifact) {
  return compile_for_host(
      source, {"-std=c++20", "-O3", "-march=native",
#if defined(__x86_64__)
               "-mprefer-vector-width=512",
#endif
               "-fopenmp", "-fno-math-errno", "-fno-trapping-math", "-ffp-contract=off", "-fno-strict-aliasing", "-w",
               "-fPIC", artifact == Artifact::binary ? "-shared" : "-S"});
}

std::string with_first_able(const std::vector<std::filesystem::path>& tools,
                            const std::function<std::string(const std::filesystem::path&)>& use) {
  std::exception_ptr first_failure;
  for (const std::filesystem::path& tool : tools) {
    try {
      return use(tool);
    } catch (const Error&) {
      if (!first_failure) first_failure = std::current_exception();
    }
  }
  std::rethrow_exception(first_failure);
}

std::string file_identity(const fs::path& tool) {
  std::error_code ignored;
  return fmt::format("{} {} {}", fs::weakly_canonical(tool, ignored).string(), fs::file_size(tool, ignored),
                     fs::last_write_time(tool, ignored).time_since_epoch().count());
}

std::vector<std::string> environment_defines() {
  if (environment("WARPLOOM_WATCHDOG").value_or("0") == "0") return {};
  return {"-DWARPLOOM_WATCHDOG=1"};
}

}  // namespace warploom

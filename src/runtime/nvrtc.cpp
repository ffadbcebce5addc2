#include "runtime/nvrtc.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <memory>
#include <mutex>

#include "ir/error.h"
#include "ir/interrupt.h"
#include "runtime/cache.h"
#include "runtime/cuda_api.h"
#include "runtime/fork.h"
#include "runtime/library.h"
#include "runtime/once_map.h"
#include "runtime/subprocess.h"
#include "runtime/toolchain.h"
#include "target/fitting.h"

namespace warploom {
namespace {

namespace fs = std::filesystem;

constexpr int oldest_major = 12;
constexpr int newest_major = 13;

std::mutex packages_mutex;
std::vector<fs::path> package_folders;

std::vector<fs::path> folders_to_search(int major) {
  std::vector<fs::path> folders = search_path("LD_LIBRARY_PATH");
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH"}) {
    if (const auto toolkit = environment(variable)) folders.push_back(fs::path(*toolkit) / "lib64");
  }
  folders.emplace_back("/usr/local/cuda/lib64");

  const Lock lock(packages_mutex);
  std::vector<fs::path> packages = package_folders;
  // A wheel puts this code in site-packages/warploom or one folder below; `make` links its own NVRTC beside it.
  std::error_code ignored;
  fs::path own = file_holding(&packages_mutex);
  if (!own.is_absolute()) own = fs::read_symlink("/proc/self/exe", ignored);
  for (int level = 0; level < 3; ++level) {
    own = own.parent_path();
    packages.push_back(own);
  }
  for (const fs::path& folder : packages) {
    folders.push_back(folder / "nvidia" / fmt::format("cu{}", major) / "lib");
    folders.push_back(folder / "nvidia" / "cuda_nvrtc" / "lib");
  }
  return folders;
}

/// A driver cannot load what a later major version compiled.
int newest_usable_major() {
  const int version = cuda::driver_version();
  return version == 0 ? newest_major : std::max(version / 1000, oldest_major);
}

/// Every NVRTC that the driver can use, in the order in which they are tried. None is loaded where that can be avoided.
std::vector<fs::path> search() {
  std::error_code ignored;
  if (const auto chosen = environment("WARPLOOM_NVRTC")) {
    if (fs::is_regular_file(*chosen, ignored)) return {fs::absolute(*chosen)};
    throw Error(fmt::format("WARPLOOM_NVRTC names {}, which is not a file", *chosen));
  }
  const int newest = newest_usable_major();
  std::vector<fs::path> found;
  for (int major = newest; major >= oldest_major; --major) {
    const std::string name = fmt::format("libnvrtc.so.{}", major);
    for (const fs::path& folder : folders_to_search(major)) {
      const auto is_same = [&](const fs::path& other) { return fs::equivalent(other, folder / name, ignored); };
      if (fs::is_regular_file(folder / name, ignored) && std::ranges::none_of(found, is_same))
        found.push_back(fs::absolute(folder / name));
    }
    if (const auto library = found.empty() ? Library::open({name}) : std::nullopt)
      found.push_back(file_holding(library->require("nvrtcVersion")));
  }
  if (!found.empty()) return found;
  throw Error(fmt::format(
      "NVRTC (libnvrtc.so.{}) was not found: install the CUDA toolkit, or `pip install nvidia-cuda-nvrtc{}`, or give "
      "the library's path in WARPLOOM_NVRTC",
      newest, newest == oldest_major ? "-cu12" : ""));
}

const std::vector<fs::path>& found_nvrtcs() {
  static const std::vector<fs::path> found = search();
  return found;
}

/// Only source that uses a fragment library includes anything.
fs::path toolkit_headers(const fs::path& nvrtc) {
  std::error_code ignored;
  std::vector<fs::path> toolkits = {nvrtc.parent_path().parent_path(), "/usr/local/cuda", "/usr"};
  if (const auto toolkit = environment("CUDA_HOME")) toolkits.insert(toolkits.begin() + 1, *toolkit);
  for (const fs::path& toolkit : toolkits) {
    if (fs::exists(toolkit / "include" / "crt" / "mma.h", ignored)) return toolkit / "include";
  }
  throw Error("mma=wmma needs the CUDA toolkit's <mma.h>, which was not found: set CUDA_HOME");
}

std::pair<int, int> version_of(const cuda::Nvrtc& nvrtc) {
  std::pair<int, int> version;
  nvrtc.nvrtcVersion(&version.first, &version.second);
  return version;
}

cuda::Nvrtc load_nvrtc(const fs::path& path) {
  const Library library = Library::from_file(path);
  cuda::Nvrtc nvrtc;
#define WARPLOOM_BIND(name, ...) library.bind(nvrtc.name, #name);
  WARPLOOM_NVRTC_FUNCTIONS(WARPLOOM_BIND)
#undef WARPLOOM_BIND
  if (library.find("nvrtcSetFlowCallback") != nullptr) library.bind(nvrtc.nvrtcSetFlowCallback, "nvrtcSetFlowCallback");
  // NVRTC asks the loader for this by name alone, which fails in a folder that the loader does not search.
  const auto [major, minor] = version_of(nvrtc);
  Library::open({path.parent_path() / fmt::format("libnvrtc-builtins.so.{}.{}", major, minor)});
  return nvrtc;
}

const cuda::Nvrtc& loaded_nvrtc(const fs::path& path) {
  static auto* loaded = new OnceMap<std::string, cuda::Nvrtc>;
  return loaded->get(path.string(), [&] { return load_nvrtc(path); });
}

template <class Size, class Read>
std::string fetch(void* program, Size size_of, Read read) {
  std::size_t size = 0;
  if (size_of(program, &size) != 0) return {};
  std::string bytes(size, '\0');
  return read(program, bytes.data()) == 0 ? bytes : std::string();
}

std::string without_terminator(std::string text) {
  if (text.ends_with('\0')) text.pop_back();
  return text;
}

std::string compile(const cuda::Nvrtc& nvrtc, const std::string& source, const std::vector<std::string>& flags,
                    Artifact artifact) {
  void* program = nullptr;
  int status = nvrtc.nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr);
  if (status != 0) throw Error(fmt::format("NVRTC cannot start: {}", nvrtc.nvrtcGetErrorString(status)));
  const auto destroy = [&](void* handle) { nvrtc.nvrtcDestroyProgram(&handle); };
  const std::unique_ptr<void, decltype(destroy)> owner(program, destroy);

  std::vector<const char*> words;
  words.reserve(flags.size());
  for (const std::string& flag : flags) words.push_back(flag.c_str());
  // From 12.9 NVRTC starts the driver for a cache of its own, which takes time and rules out a later fork.
  if (version_of(nvrtc) >= std::pair(12, 9)) words.push_back("--no-cache");
  if (is_interruptible() && nvrtc.nvrtcSetFlowCallback != nullptr) {
    const auto cancels = [](void* flag, void*) { return *static_cast<const InterruptFlag*>(flag) != 0 ? 1 : 0; };
    nvrtc.nvrtcSetFlowCallback(program, cancels, const_cast<InterruptFlag*>(&interrupt_flag()));
  }
  status = nvrtc.nvrtcCompileProgram(program, static_cast<int>(words.size()), words.data());
  if (status != 0) check_interrupt();
  std::string result = artifact == Artifact::binary
                           ? fetch(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
                           : without_terminator(fetch(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX));
  if (status == 0 && !result.empty()) return result;
  const std::string log = without_terminator(fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog));
  if (status == cuda::nvrtc_invalid_option) {
    const auto [major, minor] = version_of(nvrtc);
    throw Error(fmt::format("NVRTC {}.{} does not take {}: install a newer one, or name one in WARPLOOM_NVRTC\n{}",
                            major, minor, fmt::join(flags, " "), log));
  }
  throw Error(fmt::format("NVRTC failed on the generated source ({}):\n{}", nvrtc.nvrtcGetErrorString(status),
                          log.substr(0, 4000)));
}

using Compilation = std::function<std::string(const cuda::Nvrtc&, std::vector<std::string>& flags)>;

/// Through the cache, with the first NVRTC that succeeds. `request` tells one `compilation` from another.
std::string compile_with_any(const std::string& source, const std::string& request, const char* extension,
                             const Compilation& compilation) {
  std::vector<std::string> common = environment_defines();
  common.insert(common.end(), {"-std=c++17", "--fmad=false"});
  const bool needs_headers = source.find("#include <mma.h>") != std::string::npos;
  std::string identity = fmt::format("{} {}", request, common);
  for (const fs::path& nvrtc : found_nvrtcs()) identity += file_identity(nvrtc);
  if (needs_headers) identity += toolkit_headers(found_nvrtcs()[0]).string();
  return cached(digest({identity, source}) + extension, [&] {
    return with_first_able(found_nvrtcs(), [&](const fs::path& nvrtc) {
      std::vector<std::string> flags = common;
      if (needs_headers) flags.push_back("-I" + toolkit_headers(nvrtc).string());
      return compilation(loaded_nvrtc(nvrtc), flags);
    });
  });
}

/// A driver compiles the PTX of no later release than its own.
std::string ptx_for_driver(const std::string& source, const Target& target) {
  const std::string architecture = fmt::format("-arch=compute_{}", capability_of(target));
  const int driver = cuda::driver_version();
  return compile_with_any(source, fmt::format("{} {}", architecture, driver), ".ptx",
                          [&](const cuda::Nvrtc& nvrtc, std::vector<std::string>& flags) {
                            const auto [major, minor] = version_of(nvrtc);
                            if (1000 * major + 10 * minor > driver)
                              throw Error(fmt::format("the driver is older than NVRTC {}.{}", major, minor));
                            flags.push_back(architecture);
                            return compile(nvrtc, source, flags, Artifact::assembly);
                          });
}

}  // namespace

void search_for_nvrtc_in(const fs::path& site_packages) {
  const Lock lock(packages_mutex);
  package_folders.push_back(site_packages);
}

std::string compile_cuda(const std::string& source, const Target& target, Artifact artifact) {
  return compile_with_any(source, target.architecture, artifact == Artifact::binary ? ".cubin" : ".ptx",
                          [&](const cuda::Nvrtc& nvrtc, std::vector<std::string>& flags) {
                            flags.push_back("-arch=" + target.architecture);
                            return compile(nvrtc, source, flags, artifact);
                          });
}

std::string compile_for_driver(const std::string& source, const Target& target, bool native) {
  const auto cubin = [&] { return compile_cuda(source, target, Artifact::binary); };
  const auto ptx = [&] { return ptx_for_driver(source, target); };
  if (is_for_one_chip(target)) return cubin();
  try {
    return native ? cubin() : ptx();
  } catch (const Error&) {
    return native ? ptx() : cubin();
  }
}

}  // namespace warploom

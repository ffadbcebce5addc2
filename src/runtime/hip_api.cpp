#include "runtime/hip_api.h"

#include <fmt/format.h>

#include <filesystem>

#include "ir/error.h"
#include "runtime/library.h"
#include "runtime/subprocess.h"

namespace warploom::hip {
namespace {

Library open_library() {
  if (const auto chosen = environment("WARPLOOM_HIP_LIBRARY")) {
    if (const auto library = Library::open({*chosen})) return *library;
    throw Error(fmt::format("WARPLOOM_HIP_LIBRARY names {}, which cannot be loaded", *chosen));
  }
  // ROCm is slow to load, so it is left alone where it could find no GPU.
  std::error_code ignored;
  if (!std::filesystem::exists("/dev/kfd", ignored))
    throw Error("there is no AMD GPU driver here (/dev/kfd is missing)");
  // Streams belong to one copy of HIP, so one that PyTorch has loaded under any of these names is taken.
  const auto library = Library::open({"libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5",
                                      environment("ROCM_PATH").value_or("/opt/rocm") + "/lib/libamdhip64.so"});
  if (!library) throw Error("HIP is not installed (libamdhip64.so was not found); install ROCm 5.3 or later");
  return *library;
}

Runtime load() {
  const Library library = open_library();
  Runtime api;
#define WARPLOOM_BIND(name, ...) library.bind(api.name, #name);
  WARPLOOM_HIP_FUNCTIONS(WARPLOOM_BIND)
#undef WARPLOOM_BIND
  const std::string versioned = "hipGetDevicePropertiesR0000";
  library.bind(api.hipGetDeviceProperties, library.find(versioned) != nullptr ? versioned : "hipGetDeviceProperties");
  library.bind(api.hipGetErrorString, "hipGetErrorString");
  return api;
}

}  // namespace

const Runtime& runtime() {
  static const Runtime api = load();
  return api;
}

void check(int status, std::string_view action) {
  if (status != 0)
    throw Error(fmt::format("HIP cannot {}: {} ({})", action, runtime().hipGetErrorString(status), status));
}

}  // namespace warploom::hip

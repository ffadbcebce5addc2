#include "runtime/cuda_api.h"

#include <fmt/format.h>

#include "ir/error.h"
#include "runtime/library.h"

namespace warploom::cuda {
namespace {

constexpr int oldest_version = 12000;

const std::optional<Library>& library() {
  static const std::optional<Library> found = Library::open({"libcuda.so.1"});
  return found;
}

[[noreturn]] void fail(const Driver& api, int status, const char* action) {
  const char* name = nullptr;
  const char* meaning = nullptr;
  api.cuGetErrorName(status, &name);
  api.cuGetErrorString(status, &meaning);
  const char* hint = status == error_not_initialized ? "; CUDA cannot be used after a fork, so spawn the process" : "";
  throw Error(fmt::format("CUDA cannot {}: {} ({}){}", action, meaning != nullptr ? meaning : "unknown error",
                          name != nullptr ? name : std::to_string(status), hint));
}

Driver start() {
  if (!library()) throw Error("there is no NVIDIA driver here (libcuda.so.1 was not found)");
  if (const int version = driver_version(); version < oldest_version) {
    throw Error(fmt::format("the NVIDIA driver supports CUDA {}.{}, and warploom needs 12.0", version / 1000,
                            version % 1000 / 10));
  }
  Driver api;
#define WARPLOOM_BIND(name, ...) library()->bind(api.name, #name);
  WARPLOOM_DRIVER_FUNCTIONS(WARPLOOM_BIND)
#undef WARPLOOM_BIND
  if (const int status = api.cuInit(0)) fail(api, status, "start");
  return api;
}

}  // namespace

int driver_version() {
  if (!library()) return 0;
  int (*get_version)(int*) = nullptr;
  library()->bind(get_version, "cuDriverGetVersion");
  int version = 0;
  return get_version(&version) == 0 ? version : 0;
}

const Driver& driver() {
  static const Driver api = start();
  return api;
}

void check(int status, const char* action) {
  if (status != 0) fail(driver(), status, action);
}

}  // namespace warploom::cuda

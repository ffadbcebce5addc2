#include "api/backend.h"

#include <fmt/format.h>

#include "sim/emulator/emulator.h"

namespace warploom {

namespace {

bool names_a_platform(const std::string& target) { return target == "auto" || target == "cuda" || target == "hip"; }

Platform platform_of(const Target& target) {
  if (!is_gpu(target)) return Platform::host;
  return target.dialect == Dialect::cuda ? Platform::cuda : Platform::hip;
}

bool has_target(const Device& device) {
  try {
    return !device.native_target().empty();
  } catch (const Error&) {
    return false;
  }
}

Platform platform_for(const std::string& target, Location location) {
  if (target == "cuda") return Platform::cuda;
  if (target == "hip") return Platform::hip;
  if (target != "auto") return platform_of(target_named(target));
  if (location.platform != Platform::host) return location.platform;
  static const Platform present = cuda_device_count() > 0 && has_target(cuda_device(0)) ? Platform::cuda
                                  : hip_device_count() > 0 && has_target(hip_device(0)) ? Platform::hip
                                                                                        : Platform::host;
  return present;
}

Device& open_device(Platform platform, int ordinal, const std::string& target) {
  if (platform == Platform::host) return cpu_device();
  try {
    return platform == Platform::cuda ? cuda_device(ordinal) : hip_device(ordinal);
  } catch (const Error& error) {
    throw Error(fmt::format("cannot run target {}: {}\n  hint: --emulate (emulate=True) runs its code on the CPU",
                            target, error.what()));
  }
}

Backend emulated(const std::string& name) {
  const std::string chosen = !names_a_platform(name) ? name : name == "hip" ? "gfx942" : "sm_90";
  Device& device = emulator_device();
  return {device.fit(target_named(chosen)), &device};
}

}  // namespace

void check_target(const ProgramOptions& options) {
  if (names_a_platform(options.target)) return;
  const bool gpu = options.target != "interpreter" && is_gpu(target_named(options.target));
  if (options.emulate && !gpu) throw Error(fmt::format("only a GPU target can be emulated, not {}", options.target));
}

Backend resolve_backend(const ProgramOptions& options, Location location, Purpose purpose) {
  const std::string& name = options.target;
  const bool simulated = name == "interpreter" || options.emulate;
  const Platform platform = simulated ? Platform::host : platform_for(name, location);
  const bool reachable = location.platform == Platform::host || location.platform == platform;
  if (!reachable && purpose == Purpose::run) {
    throw Error(fmt::format("the arrays are on {}, which {}target {} cannot reach; move them to the host",
                            describe(location), options.emulate ? "the emulated " : "", name));
  }
  if (name == "interpreter") return {};
  if (options.emulate) return emulated(name);

  // Code that is asked for by a target's name must not depend on the GPU that happens to be here.
  const bool named = !names_a_platform(name);
  if (named && purpose == Purpose::inspect && platform != location.platform && platform != Platform::host) {
    return {target_named(name)};
  }
  Device& device = open_device(platform, reachable ? location.ordinal : 0, name);
  return {device.fit(target_named(named ? name : device.native_target())), &device};
}

std::string describe(const Backend& backend) {
  if (!backend.target) return "interpreter";
  if (backend.device == nullptr || !is_gpu(*backend.target)) return backend.target->name;
  return fmt::format("{} on {}", backend.target->name, backend.device->name());
}

}  // namespace warploom

#include <sched.h>

#include "ir/interrupt.h"
#include "runtime/device.h"
#include "runtime/fork.h"
#include "runtime/library.h"
#include "runtime/toolchain.h"

namespace warploom {
namespace {

class CpuModule : public Module {
 public:
  CpuModule(const Library& library, const Source& source)
      : set_threads_(reinterpret_cast<void (*)(int)>(library.find("omp_set_num_threads"))) {
    for (const LaunchSignature& launch : source.launches) library.bind(functions_.emplace_back(), launch.symbol);
  }

  void launch(std::size_t index, const LaunchShape& /*shape*/, void** arguments, Stream /*stream*/) const override {
    // OpenMP's threads do not survive a fork, and a parallel loop in the child would wait for them for ever.
    if (fork_generation() > 0 && set_threads_ != nullptr) set_threads_(1);
    const InterruptFlag& flag = interrupt_flag();
    functions_[index](arguments, &flag);
    check_interrupt(flag);
  }

 private:
  void (*set_threads_)(int);
  std::vector<void (*)(void**, const InterruptFlag*)> functions_;
};

class CpuDevice : public HostDevice {
 public:
  std::string name() const override { return "the CPU"; }
  std::string native_target() const override { return "cpu"; }

  Target fit(const Target& target) const override {
    Target fitted = target;
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) fitted.multiprocessors = CPU_COUNT(&allowed);
    return fitted;
  }

  std::shared_ptr<const Module> load(const Source& source, const Kernel& /*threads*/,
                                     const Target& /*target*/) override {
    return std::make_shared<CpuModule>(Library::from_image(compile_cpu(source.text, Artifact::binary)), source);
  }
};

}  // namespace

Device& cpu_device() {
  static CpuDevice device;
  return device;
}

}  // namespace warploom

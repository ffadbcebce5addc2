#include "sim/emulator/emulator.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <charconv>
#include <cstring>
#include <mutex>
#include <utility>

#include "ir/traverse.h"
#include "runtime/fork.h"
#include "runtime/subprocess.h"
#include "sim/emulator/counts.h"
#include "sim/emulator/machine.h"
#include "sim/emulator/tensor_map.h"

namespace warploom {
namespace {

template <class Number>
void read_setting(const char* name, Number& value) {
  const std::optional<std::string> text = environment(name);
  if (!text) return;
  const char* end = text->data() + text->size();
  const std::from_chars_result result = std::from_chars(text->data(), end, value);
  if (result.ec != std::errc() || result.ptr != end || text->starts_with('-')) {
    throw Error(fmt::format("{} must be a whole number, not '{}'", name, *text));
  }
}

std::mutex options_mutex;
std::optional<EmulatorOptions> chosen_options;

/// What a real driver refuses to launch.
void check_shape(const LaunchShape& shape, const Target& target, const std::string& symbol) {
  const auto require = [&](bool holds, const std::string& problem) {
    if (!holds) throw Error(fmt::format("emulator: {} cannot launch {}: {}", target.name, symbol, problem));
  };
  const std::int64_t threads = std::int64_t{shape.block[0]} * shape.block[1] * shape.block[2];
  const bool cuda = target.dialect == Dialect::cuda;
  require(threads >= 1 && threads <= target.max_block_threads && (!cuda || shape.block[2] <= 64),
          fmt::format("its blocks have ({}) threads", fmt::join(shape.block, ", ")));
  require(shape.grid[0] < 1U << 31 && shape.grid[1] < 1U << 16 && shape.grid[2] < 1U << 16,
          fmt::format("its grid has ({}) blocks", fmt::join(shape.grid, ", ")));
  require(shape.shared_bytes <= target.shared_bytes,
          fmt::format("it needs {} bytes of shared memory, of {}", shape.shared_bytes, target.shared_bytes));
  require(shape.cluster >= 1 && std::cmp_less_equal(shape.cluster, target.max_cluster) &&
              shape.grid[0] % shape.cluster == 0,
          fmt::format("its {} blocks come in clusters of {}", shape.grid[0], shape.cluster));
}

/// A thread's stack holds its registers, and has room for the most that a GPU gives a thread.
void check_private_memory(const Launch& launch) {
  std::int64_t bytes = 0;
  visit(launch.body, [&](const Stmt& stmt) {
    const auto* decl = as<Decl>(stmt);
    if (decl == nullptr || decl->buffer.space != Space::registers) return;
    std::int64_t size = bytes_of(decl->buffer.type);
    for (const Expr& extent : decl->buffer.shape) size *= as_integer(extent).value_or(1);
    bytes += size;
  });
  if (std::cmp_greater(bytes, emulator::stack_bytes / 2)) {
    throw Error(fmt::format("emulator: a thread of {} needs {} bytes of its own, of {}", launch.name, bytes,
                            emulator::stack_bytes / 2));
  }
}

class EmulatedModule final : public Module {
 public:
  EmulatedModule(const Source& source, const Kernel& threads, const Target& target) : target_(target) {
    visit(threads.body, [&](const Stmt& stmt) {
      if (const auto* launch = as<Launch>(stmt)) {
        check_private_memory(*launch);
        residents_.push_back(std::max(launch->resident, 1));
      }
    });
    residents_.resize(source.launches.size(), 1);
    code_ = std::make_shared<const emulator::Code>(source, target);
  }

  bool checks_bounds() const override { return true; }

  void launch(std::size_t index, const LaunchShape& shape, void** arguments, Stream /*stream*/) const override {
    const LaunchSignature& signature = code_->source().launches.at(index);
    check_shape(shape, target_, signature.symbol);
    emulator::Job job{*code_, target_, index, shape, arguments, {}, residents_[index], emulator_options().seed};
    for (std::size_t at = 0; at < shape.arrays.size(); ++at) {
      if (shape.arrays[at].data == nullptr) continue;
      const LaunchArgument& argument = signature.arguments[at];
      job.regions.emplace_back(argument.name, shape.arrays[at], argument.is_written || !argument.is_buffer);
    }
    emulator::run(job, emulator::counts_of(code_, index));
  }

 private:
  Target target_;
  std::shared_ptr<const emulator::Code> code_;
  std::vector<int> residents_;
};

class Emulator final : public HostDevice {
 public:
  std::string name() const override { return "emulator"; }
  std::string native_target() const override { return "sm_90"; }

  Target fit(const Target& target) const override {
    Target fitted = target;
    if (const int count = emulator_options().multiprocessors; count != 0) fitted.multiprocessors = count;
    return fitted;
  }

  std::shared_ptr<const Module> load(const Source& source, const Kernel& threads, const Target& target) override {
    return std::make_shared<const EmulatedModule>(source, threads, target);
  }

  void* allocate(std::size_t bytes, Stream stream) override {
    return std::memset(HostDevice::allocate(bytes, stream), emulator::poison, bytes);
  }

  EncodedTensorMap encode_tensor_map(const TensorMapShape& shape, void* address) override {
    return emulator::encode(shape, address);
  }
  void repoint_tensor_map(EncodedTensorMap& map, void* address) override { emulator::repoint(map, address); }
};

}  // namespace

Device& emulator_device() {
  static Emulator device;
  return device;
}

EmulatorOptions emulator_options() {
  const Lock lock(options_mutex);
  if (!chosen_options) {
    EmulatorOptions options;
    read_setting("WARPLOOM_EMULATOR_SEED", options.seed);
    read_setting("WARPLOOM_EMULATOR_MULTIPROCESSORS", options.multiprocessors);
    chosen_options = options;
  }
  return *chosen_options;
}

void set_emulator_options(const EmulatorOptions& options) {
  if (options.multiprocessors < 0) {
    throw Error(fmt::format("an emulated device cannot have {} multiprocessors", options.multiprocessors));
  }
  const Lock lock(options_mutex);
  chosen_options = options;
}

}  // namespace warploom

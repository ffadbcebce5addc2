#pragma once

#include <unordered_map>

#include "api/pipeline.h"
#include "api/slow_calls.h"

namespace warploom {

/// Runs calls. The first with some sizes, strides and alignment goes through the pipeline; later ones find what it
/// worked out, check for overlap, and launch.
class Caller {
 public:
  explicit Caller(const Pipeline& pipeline) : pipeline_(pipeline) {}

  void call(std::span<Argument> arguments, const CallOptions& options);
  void check(Stream stream);
  std::string take_warning() { return slow_calls_.take(); }

 private:
  struct Route;
  using Key = std::vector<std::int64_t>;
  struct KeyHash {
    std::size_t operator()(const Key& key) const;
  };

  /// `device` stands in for the one that the target and the arrays choose.
  std::shared_ptr<const Route> find_route(std::span<const Argument> arguments, const CallOptions& options,
                                          Device* device = nullptr);
  std::shared_ptr<const Route> make_route(std::span<const Argument> arguments, const CallOptions& options,
                                          Device* device);
  std::int32_t* watch(const Executable& executable);
  void raise_earlier_faults();
  void run_staged(const Route& route, std::span<Argument> arguments, const CallOptions& options);

  const Pipeline& pipeline_;
  SlowCalls slow_calls_;
  std::mutex mutex_;
  std::unordered_map<Key, std::shared_ptr<const Route>, KeyHash> routes_;
  std::map<std::pair<Device*, const Kernel*>, std::int32_t*> fault_flags_;  ///< For calls that do not wait.
};

/// Runs a plan to its end, and throws an `Error` if an index was out of range.
void run_and_wait(const Plan& plan, std::span<const Argument> arguments, Stream stream);

}  // namespace warploom

#pragma once

#include <span>

#include "runtime/host_program.h"

namespace warploom {

/// A Threads kernel, loaded on a device.
struct Executable {
  Device* device = nullptr;
  std::shared_ptr<const Kernel> threads;
  std::shared_ptr<const Source> source;
  std::shared_ptr<const Module> module;
};

/// All that is the same for calls with equal sizes, strides and alignment.
class Plan {
 public:
  /// `values` holds every size, integer scalar and stride variable. Throws an `Error` if a check fails.
  Plan(Executable executable, Integers values);

  const Executable& executable() const { return executable_; }
  std::size_t workspace_bytes() const { return scratch_.workspace; }

  /// Queues the launches. Every result is present, and `workspace` holds `workspace_bytes()`.
  void run(std::span<const Argument> arguments, void* workspace, std::int32_t* fault_flag, Stream stream) const;

 private:
  void launch(const Step& step, std::span<const Argument> arguments, std::byte* const* bases, Stream stream) const;

  Executable executable_;
  Integers values_;
  ScratchBytes scratch_;
  std::vector<Step> steps_;
  bool recorded_ = true;  ///< False if the steps are too many or depend on data; each call then runs the host program.
};

}  // namespace warploom

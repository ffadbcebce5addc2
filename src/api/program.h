#pragma once

#include <memory>
#include <span>

#include "ir/kernel.h"
#include "runtime/device.h"
#include "runtime/overlap.h"
#include "schedule/schedule.h"

namespace warploom {

class Pipeline;

struct ProgramOptions {
  /// A target's name, `interpreter`, `cuda` or `hip` (the first such GPU, unless the arrays are on another), or `auto`:
  /// the GPU that holds the arrays, and for host arrays the GPU present, else `cpu`.
  std::string target = "auto";
  bool emulate = false;
  Settings settings;
  bool use_tuned = true;  ///< Whether to add the settings that `tune` stored for a call.
};

/// The caller's own memory. Both functions may throw.
class Allocator {
 public:
  virtual ~Allocator() = default;
  /// Memory for the result that is parameter number `parameter`: dense and row-major, at `result.location`.
  /// `result` is complete but for its address.
  virtual void* allocate_result(std::size_t parameter, const Tensor& result) = 0;
  /// Device memory, aligned to 256 bytes, that may be freed in stream order once the call returns.
  /// Null leaves it to the device's own stream-ordered allocator.
  virtual void* allocate_workspace(std::size_t /*bytes*/, Location /*location*/) { return nullptr; }
  /// Brackets compiling, and running on the host or on host arrays: the time to let go of an interpreter's lock.
  /// Nothing is allocated in between. Only work that `may_be_long` is worth making interruptible.
  virtual void begin_wait(bool /*may_be_long*/) {}
  virtual void end_wait() noexcept {}
};

struct CallOptions {
  Stream stream = nullptr;
  Allocator* allocator = nullptr;   ///< Needed if a result is left out.
  const Integers* sizes = nullptr;  ///< For sizes that no argument binds; others must agree with the arguments.
};

/// One set of sizes, strides and a device, to compile for without running.
struct Example {
  Problem problem;
  Location location;
  Integers assumed;  ///< The sizes in `problem` that nobody gave.
};

enum class Output : std::uint8_t { source, assembly, binary, loops, tiles, threads, json, html };

/// A kernel that compiles itself for the calls that it gets. Many threads may use one at once.
class Program {
 public:
  /// Throws if the target is unknown.
  explicit Program(Kernel kernel, ProgramOptions options = {});
  ~Program();
  Program(Program&&) noexcept;
  Program& operator=(Program&&) noexcept;

  const Kernel& kernel() const;
  const ProgramOptions& options() const;
  /// The name of the target that arrays at `location` run on.
  std::string target_name(Location location = {}) const;

  /// `arguments` has one entry for each parameter. Results that are left empty are allocated and filled in.
  /// On device arrays this only queues work on the stream; on host arrays the work is done when it returns.
  void call(std::span<Argument> arguments, const CallOptions& options = {}) const;
  /// Waits for `stream`, and throws if an earlier call on device arrays met an index that was out of range.
  /// After calls on several GPUs, it waits for all the work on each.
  void check(Stream stream = nullptr) const;
  /// After the first large call for which `explain` has warnings, their text. Before it, and ever after, empty.
  std::string take_warning() const;

  /// What `call` would compile for. The data is not read.
  Example example(std::span<const Argument> arguments, const Integers& sizes = {}) const;
  /// Dense arrays of these sizes; a size that is not given takes a default.
  Example example(const Integers& sizes) const;

  /// Compiles and loads, so that a call like `example` need not.
  void prepare(const Example& example) const;
  std::vector<RegionReport> decisions(const Example& example) const;
  /// Settings that are worth timing, each including the program's own.
  std::vector<Settings> candidates(const Example& example) const;
  std::string output(Output what, const Example& example) const;
  /// What was proven and decided, and why.
  std::string explain(const Example& example) const;

  /// The stages behind these, for the tuner, the exporter and reports.
  const Pipeline& pipeline() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Reads a file, and takes a kernel from it as `parse_kernel` does.
Kernel load_kernel(const std::string& path, const std::string& name);

}  // namespace warploom

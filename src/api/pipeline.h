#pragma once

#include <mutex>

#include "api/backend.h"
#include "runtime/once_map.h"
#include "runtime/plan.h"

namespace warploom {

/// A schedule for one problem, with what it was chosen from.
struct Choice {
  Backend backend;
  std::optional<Schedule> schedule;             ///< Empty if the kernel came already scheduled.
  bool tuned = false;                           ///< Whether the tuner's stored settings were used.
  std::string key;                              ///< Equal only for choices that give the same code.
  std::shared_ptr<const Target> scheduled_for;  ///< The schedule points to its atoms.
};

struct Generated {
  std::shared_ptr<const Kernel> threads;
  std::shared_ptr<const Source> source;
};

/// The way down from a kernel to loaded code, doing each step once:
///
///   fix sizes -> analyse -> choose a schedule -> Tiles -> Threads -> source -> module -> plan
///
/// A kernel that is already Tiles or Threads joins part of the way down. Many threads may use one at once.
class Pipeline {
 public:
  Pipeline(Kernel kernel, ProgramOptions options);

  const Kernel& kernel() const { return kernel_; }
  const ProgramOptions& options() const { return options_; }
  Backend backend(Location location, Purpose purpose) const { return resolve_backend(options_, location, purpose); }

  /// The sizes and integer scalars whose values are compiled in.
  const std::vector<std::string>& fixed_names() const { return fixed_names_; }
  const Kernel& analysed(const Integers& sizes) const;

  /// With the program's settings, or the tuner's if it stored any for this problem.
  Choice choose(const Backend& backend, const Problem& problem) const;
  Choice choose(const Backend& backend, const Problem& problem, const Settings& settings) const;
  std::vector<Settings> candidates(const Backend& backend, const Problem& problem) const;
  /// The cache entries that hold the tuner's settings for this problem. The first goes by the kernel's IR, and outlasts
  /// an edit to a comment. The second goes by its source text, and outlasts a release that translates that differently.
  std::vector<std::string> tuning_entries(const Backend& backend, const Problem& problem) const;

  Kernel tiles(const Choice& choice) const;
  const Generated& code(const Choice& choice) const;
  /// The choice must have a device.
  Plan plan(const Choice& choice, const Problem& problem) const;
  /// The kernel as it stands at `stage`.
  Kernel at_stage(Stage stage, const Example& example) const;

 private:
  std::optional<Settings> find_tuned(const Backend& backend, const Problem& problem) const;
  enum class Shapes : std::uint8_t { of_parameters, of_all_arrays };
  /// Without the scalars that a schedule must not depend on: those that are neither compiled in nor in such a shape.
  Problem visible(Problem problem, Shapes shapes = Shapes::of_all_arrays) const;
  /// Those of `fixed_names`, and then the rows in a chunk if the kernel runs in chunks.
  std::vector<std::int64_t> fixed_values(const Integers& sizes) const;

  Kernel kernel_;
  ProgramOptions options_;
  std::vector<std::string> fixed_names_;
  std::vector<Expr> temporary_extents_;
  std::vector<std::string> digests_;
  mutable OnceMap<std::vector<std::int64_t>, Kernel> analysed_;
  /// The last choice and what it was asked for. Estimating a call, compiling it and making it each ask for the same.
  mutable std::mutex last_mutex_;
  mutable std::pair<std::string, Choice> last_choice_;
  mutable OnceMap<std::string, Generated> code_;
  mutable OnceMap<std::pair<const Device*, std::string>, std::shared_ptr<const Module>> modules_;
};

}  // namespace warploom

#pragma once

#include <dlpack/dlpack.h>

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <variant>
#include <vector>

/// Write the math, get the kernel. Bad input throws `std::runtime_error`, with a message that is ready to show.
namespace warploom {

class Program;

struct Options {
  /// `auto` is the GPU that holds the arrays; for host arrays it is the GPU present, else `cpu`.
  std::string target = "auto";
  bool emulate = false;                    ///< Runs a GPU target's source on the CPU.
  std::map<std::string, std::string> set;  ///< Overrides scheduling decisions, as `--set` does.
};

using Sizes = std::map<std::string, std::int64_t>;

/// An array, or a number for a scalar parameter.
using Value = std::variant<DLTensor, std::int64_t, double>;

/// A kernel, compiled on the first call that needs it. Copies share their code, and many threads may call at once.
class Function {
 public:
  /// `name` picks one of several kernels.
  static Function parse(const std::string& text, const Options& options = {}, const std::string& name = {});
  static Function load(const std::string& path, const Options& options = {}, const std::string& name = {});
  /// Such as `("ik,kj->ij", "bf16")`: the operands, then the result.
  static Function einsum(const std::string& subscripts, const std::string& type, const Options& options = {});

  /// Takes the parameters in order, then the results. On device arrays this only queues work on `stream`, a
  /// `cudaStream_t` or `hipStream_t`. `sizes` gives those that no shape binds.
  void operator()(const std::vector<Value>& arguments, void* stream = nullptr, const Sizes& sizes = {}) const;
  /// Waits for `stream`, and throws if an earlier call on device arrays met an index that was out of range.
  /// After calls on several GPUs, it waits for all the work on each.
  void check(void* stream = nullptr) const;

  /// The shape of each result, given the parameters alone.
  std::vector<std::vector<std::int64_t>> result_shapes(const std::vector<Value>& parameters,
                                                       const Sizes& sizes = {}) const;
  /// The generated CUDA, HIP or C++ for dense arrays of these sizes.
  std::string source(const Sizes& sizes = {}) const;
  /// What was proven and decided, and why.
  std::string explain(const Sizes& sizes = {}) const;

 private:
  explicit Function(std::shared_ptr<const Program> program) : program_(std::move(program)) {}
  std::shared_ptr<const Program> program_;
};

}  // namespace warploom

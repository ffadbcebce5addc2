#pragma once

#include <optional>
#include <vector>

#include "api/program.h"
#include "array_library.h"
#include "ctrl_c.h"

namespace warploom::python {

/// One call's Python arguments as the runtime wants them, and the source of its results and workspace.
class Call final : public Allocator {
 public:
  /// `inputs` is a tuple of the parameters. `out` is `None`, an array, or a tuple with an array or `None` per result.
  Call(const Kernel& kernel, PyObject* inputs, PyObject* out);

  std::span<const Argument> arguments() const { return arguments_; }
  const ArrayLibrary& library() const { return *library_; }
  Location location() const { return location_; }

  /// Returns `None`, the one result, or a tuple of them.
  Object run(const Program& program, const Integers& sizes);

 private:
  void* allocate_result(std::size_t parameter, const Tensor& result) override;
  void* allocate_workspace(std::size_t bytes, Location location) override;
  void begin_wait(bool may_be_long) override;
  void end_wait() noexcept override;

  void bind_array(std::size_t parameter, PyObject* array);
  void bind_results(std::size_t first, PyObject* out);

  struct Held {
    Object array;
    Object owner;
    const ArrayLibrary* library = nullptr;
  };

  const Kernel& kernel_;
  std::vector<Argument> arguments_;
  std::vector<Held> held_;  ///< One for each parameter.
  std::vector<Object> workspace_;
  ArrayLibrary* library_ = nullptr;  ///< That of the first array.
  Location location_;
  PyThreadState* thread_ = nullptr;
  std::optional<CtrlC> ctrl_c_;
};

}  // namespace warploom::python

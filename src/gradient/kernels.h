#pragma once

#include "gradient/steps.h"

namespace warploom::gradient {

/// A kernel as steps that write only temporaries, and the way back to a kernel.
class SteppedKernel {
 public:
  /// Throws an `Error` if the kernel has no such form.
  explicit SteppedKernel(const Kernel& kernel);

  /// A new array for a signature, of the model's type and shape.
  Buffer like(const Buffer& model, const std::string& stem);
  Step copy_of(const std::string& array, const Buffer& copy);
  /// The temporaries that hold the results after the last step.
  [[nodiscard]] NameSet final_arrays() const;

  /// A kernel that reads the source's parameters and `given`, and runs those of the steps that `outputs` depend on.
  Kernel kernel_of(const std::string& name, const std::vector<Buffer>& given, const std::vector<Buffer>& outputs,
                   Steps own);

  Kernel source;
  Symbols symbols;
  Steps steps;
  std::vector<Buffer> inputs;
  std::vector<Buffer> results;                 ///< The source's, and then one for each `inout` array's final value.
  std::map<std::string, std::string> finals;   ///< From each of those to its temporary.
  std::map<std::string, std::string> updated;  ///< From each `inout` array to its result.

 private:
  Block without_checks();
  Stmt copying(const Buffer& from, const Buffer& to, const SourceSpan& span);
};

}  // namespace warploom::gradient

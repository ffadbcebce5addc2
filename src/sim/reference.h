#pragma once

#include "sim/machine.h"

namespace warploom::sim {

/// The interpreter on demand: an element of a result is computed when it is read, with only what it needs.
///
/// Each outermost statement gives the arrays that it writes a new version. Reading an element of a version runs the
/// statement, or only the iterations that own the element where the subscripts show which those are.
class Reference {
 public:
  /// Results among `arguments` are not used, and nothing is written to any of them.
  Reference(const Kernel& kernel, std::span<const Argument> arguments, const Integers& sizes, Precision precision,
            Liberties liberties = {});
  ~Reference();

  /// An element of a result or an `inout` array after the call.
  Value element(const std::string& name, const Extents& subscripts);
  std::int64_t stores() const { return machine_.stores(); }

 private:
  struct Step;
  class Version;

  void add(const std::string& name, std::unique_ptr<Memory> memory);
  void defer(const Stmt& stmt);

  Machine machine_;
  std::map<std::string, Memory*> latest_;
  std::vector<std::unique_ptr<Memory>> memories_;
  std::vector<std::unique_ptr<Step>> steps_;
};

}  // namespace warploom::sim

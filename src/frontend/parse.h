#pragma once

#include "ir/kernel.h"

namespace warploom {

/// Every kernel in `text` that is not generic, checked and verified: the language, or printed IR of any stage, or IR
/// JSON. `path` is for messages. Throws an `Error` that points at the fault.
std::vector<Kernel> parse(const std::string& text, const std::string& path = "<text>");

/// The kernel called `name`, whatever faults the others have. With no name, the one that no other kernel calls.
/// A generic kernel's name is followed by its types and then the number of axes in `...`, as in `rms<bf16, 2>`.
Kernel parse_kernel(const std::string& text, const std::string& path, const std::string& name);

/// What `parse_kernel` throws for a generic kernel whose name has no `<...>`.
class GenericKernelError : public Error {
 public:
  struct Declared {
    std::string name;
    std::string type;  ///< Perhaps one of `type_parameters`.
    std::size_t named_axes = 0;
    bool has_ellipsis = false;
    Passing passing = Passing::in;
  };
  struct Signature {
    std::string name;
    std::vector<std::string> type_parameters;
    std::vector<Declared> parameters;
    std::shared_ptr<const SourceFile> file;
  };

  GenericKernelError(const Error& error, Signature found)
      : Error(error), signature(std::make_shared<const Signature>(std::move(found))) {}

  std::shared_ptr<const Signature> signature;
};

/// Statements as `print` writes them, not verified; for tests of passes. A buffer that is not declared holds `f32`,
/// and such a variable is an index of the stage's usual type.
Block parse_block(const std::string& text, Stage stage = Stage::loops);

}  // namespace warploom

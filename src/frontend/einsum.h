#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ir/evaluate.h"

namespace warploom {

struct EinsumOperand {
  Type type = Type::f32;
  /// Where it is not known, the operand has an axis for each letter and one for an ellipsis.
  std::optional<std::vector<std::int64_t>> shape;
  bool complex = false;  ///< Its elements are pairs of `type`.
};

/// An operand of the type with this name in the language. Throws an `Error` if there is none.
EinsumOperand einsum_operand(std::string_view type);

/// How many operands the subscripts speak of.
std::size_t count_einsum_operands(std::string_view subscripts);

/// NumPy's einsum as a kernel of the language, named `einsum`: operands `x0`, `x1`, ..., result `y`, and a size for
/// each letter (`y_` for the letter y, and `dots0`, `dots1`, ... for the axes of an ellipsis).
/// Shapes decide only ranks, which axes broadcast and the order of the contractions, so the text is a good cache key.
/// `sizes` guides that order where shapes are not known. The result has NumPy's promoted type unless `result` says
/// otherwise (`bf16` for `f8` operands). Throws an `Error` with the reason for whatever NumPy rejects.
std::string einsum_source(std::string_view subscripts, std::span<const EinsumOperand> operands,
                          const std::optional<EinsumOperand>& result = std::nullopt, const Integers& sizes = {});

}  // namespace warploom

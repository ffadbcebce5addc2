#pragma once

#include "ir/simplify.h"

namespace warploom {

/// A 16-bit float that is made from a few bits, in steps that are exact or round as the expression does. Arithmetic on
/// pairs of such floats can take those steps.
///
///   f16(((word >> shift & 15) + addend) * scale), or bf16(byte), where `byte` is an 8-bit float
struct Decoding {
  Expr word;     ///< An integer, or the 8-bit float.
  Expr shift;    ///< A multiple of `bits`, so the field lies within one byte.
  int bits = 0;  ///< 0 for an 8-bit float.
  Expr addend;
  Expr scale;  ///< Of the result's type; absent if there is none.
};

std::optional<Decoding> decoding_of(const Expr& value, const Ranges& ranges);

}  // namespace warploom

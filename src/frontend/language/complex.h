#pragma once

#include "frontend/language/context.h"

namespace warploom::frontend {

// The IR has no complex numbers. A value is a pair of expressions, and an array has a last axis of length 2.

/// Either part may be any real number.
Value complex_of(const Value& real, const Value& imaginary, const Numbers& numbers);
Value real_part(const Value& value);
/// Zero for a real number.
Value imaginary_part(const Value& value);
/// As a store or a cast leaves it. Throws an `Error` if that would drop an imaginary part.
Value convert(Element element, const Value& value, const SourceSpan& span);

/// An operator with a complex operand. Statements that it needs join `before`.
Value complex_operation(Op op, const Value& a, const Value& b, const SourceSpan& span, Context& context, Block& before);

/// Gives each part of these temporaries an array of its own, which passes then treat as any other.
/// The new names join `zeroed` where the old one is in it.
///
///   before: decl t: f32[N, 2]; t[i, 0] = a; t[i, 1] = b
///   after:  decl t_re: f32[N]; decl t_im: f32[N]; t_re[i] = a; t_im[i] = b
Kernel split_pairs(Kernel kernel, const std::set<std::string>& temporaries, std::set<std::string>& zeroed);

}  // namespace warploom::frontend

#include "ir/digits.h"

#include <algorithm>

#include "ir/linear.h"

namespace warploom {
namespace {

/// Calls `use(digit, value)` for each digit of `coordinate`. The top digit takes no remainder.
void split(const Digits& digits, const Expr& coordinate, const auto& use) {
  std::int64_t radix = extent_of(digits);
  for (const Digit& digit : digits) {
    radix /= digit.size;
    const Expr quotient = udiv(coordinate, radix);
    use(digit, &digit == digits.data() ? quotient : umod(quotient, digit.size));
  }
}

Digits joined(const Digits& digits) {
  Digits result;
  for (const Digit& digit : digits) {
    if (digit.size == 1) continue;
    const bool continues = !result.empty() && result.back().place == digit.place && digit.place != Place::opaque &&
                           result.back().stride == digit.size * digit.stride;
    if (continues) {
      result.back() = {digit.place, result.back().size * digit.size, digit.stride};
    } else {
      result.push_back(digit);
    }
  }
  return result;
}

}  // namespace

Digits without_units(Digits digits) {
  std::erase_if(digits, [](const Digit& digit) { return digit.size == 1; });
  return digits;
}

std::int64_t extent_of(const Digits& digits) {
  std::int64_t extent = 1;
  for (const Digit& digit : digits) extent *= digit.size;
  return extent;
}

std::int64_t opaque_slots(const Layout& layout) {
  for (const Digits& digits : layout.dimensions) {
    if (!digits.empty() && digits.back().place == Place::opaque) return digits.back().stride;
  }
  return 1;
}

std::int64_t slots_of(const Layout& layout) {
  std::int64_t slots = opaque_slots(layout);
  for (const Digits& digits : layout.dimensions) {
    for (const Digit& digit : digits) slots *= digit.place == Place::slot ? digit.size : 1;
  }
  return slots;
}

std::int64_t bytes_per_group(const Layout& layout) {
  std::int64_t bytes = 0;
  for (const Digits& digits : layout.dimensions) {
    for (const Digit& digit : digits) {
      if (digit.place == Place::byte) bytes = std::max(bytes, digit.size * digit.stride);
    }
  }
  return bytes;
}

std::int64_t bytes_of(const Layout& layout) {
  std::int64_t bytes = bytes_per_group(layout);
  for (const Digits& digits : layout.dimensions) {
    for (const Digit& digit : digits) bytes *= digit.place == Place::warp ? digit.size : 1;
  }
  return bytes;
}

std::vector<Expr> coordinates_of(const Layout& layout, const Holder& holder) {
  std::vector<Expr> coordinates;
  for (const Digits& digits : layout.dimensions) {
    Expr coordinate = 0;
    std::int64_t radix = extent_of(digits);
    for (const Digit& digit : digits) {
      radix /= digit.size;
      const Expr& id = digit.place == Place::warp   ? holder.warp
                       : digit.place == Place::lane ? holder.lane
                                                    : holder.slot;
      const Expr value = digit.place == Place::opaque ? holder.opaque.at(coordinates.size())
                                                      : umod(udiv(id, digit.stride), digit.size);
      coordinate = coordinate + value * radix;
    }
    coordinates.push_back(coordinate);
  }
  return coordinates;
}

Expr slot_at(const Layout& layout, const std::vector<Expr>& coordinates) {
  Expr slot = 0;
  for (std::size_t dimension = 0; dimension < coordinates.size(); ++dimension) {
    split(layout.dimensions[dimension], coordinates[dimension], [&](const Digit& digit, const Expr& value) {
      if (digit.place == Place::slot) slot = slot + value * digit.stride;
    });
  }
  return slot;
}

Expr byte_at(const Layout& layout, const std::vector<Expr>& coordinates) {
  Expr group = 0;
  Expr byte = 0;
  for (std::size_t dimension = 0; dimension < coordinates.size(); ++dimension) {
    split(layout.dimensions[dimension], coordinates[dimension], [&](const Digit& digit, const Expr& value) {
      if (digit.place == Place::warp) group = group * digit.size + value;
      if (digit.place == Place::byte) byte = byte + value * digit.stride;
    });
  }
  return group * bytes_per_group(layout) + byte;
}

Expr swizzled(const Expr& offset, const Swizzle& swizzle, int unit, const Ranges& ranges) {
  if (swizzle.bits == 0) return offset;
  const std::int64_t period = (std::int64_t{1} << (swizzle.from + swizzle.bits)) / unit;
  Linear outside = linear_form(offset);
  Linear inside = {.constant = outside.constant % period};
  outside.constant -= inside.constant;
  std::erase_if(outside.terms, [&](const Linear::Term& term) {
    if (term.coefficient % period != 0) inside.terms.push_back(term);
    return term.coefficient % period != 0;
  });
  const Expr low = to_expr(inside, Type::i32);
  const Expr row = umod(udiv(low, (std::int64_t{1} << swizzle.from) / unit), std::int64_t{1} << swizzle.bits);
  const Expr flip = simplify(row * ((std::int64_t{1} << swizzle.into) / unit), ranges);
  return to_expr(outside, Type::i32) + binary(Op::bit_xor, low, flip);
}

std::optional<Digits> leading_part(const Digits& digits, std::int64_t extent) {
  Digits part;
  for (auto digit = digits.rbegin(); digit != digits.rend() && extent > 1; ++digit) {
    const std::int64_t size = std::min(extent, digit->size);
    if (extent % size != 0 || digit->size % size != 0) return std::nullopt;
    part.insert(part.begin(), {digit->place, size, digit->stride});
    extent /= size;
  }
  return extent == 1 ? std::optional(part) : std::nullopt;
}

Layout compacted(Layout layout) {
  std::vector<Digit*> slots;
  for (Digits& digits : layout.dimensions) {
    for (Digit& digit : digits) {
      if (digit.place == Place::slot && digit.size > 1) slots.push_back(&digit);
    }
  }
  std::ranges::sort(slots, {}, &Digit::stride);
  std::int64_t stride = opaque_slots(layout);
  for (Digit* digit : slots) {
    digit->stride = stride;
    stride *= digit->size;
  }
  for (Digits& digits : layout.dimensions) digits = joined(digits);
  return layout;
}

std::int64_t slot_run(const Layout& layout, std::size_t dimension) {
  const Digits digits = joined(layout.dimensions[dimension]);
  return !digits.empty() && digits.back().place == Place::slot && digits.back().stride == 1 ? digits.back().size : 1;
}

std::size_t contiguous_dimension(const Layout& layout) {
  const auto innermost = [](const Digits& digits) {
    return digits.empty() || digits.back().place != Place::byte ? Range::unbounded : digits.back().stride;
  };
  return std::ranges::min_element(layout.dimensions, {}, innermost) - layout.dimensions.begin();
}

std::int64_t sharing_warps(const Layout& layout) {
  for (const Digits& digits : layout.dimensions) {
    for (const Digit& digit : digits) {
      if (digit.place == Place::warp) return digit.stride;
    }
  }
  return 0;
}

bool same_threads(const Digits& a, const Digits& b) {
  const auto thread_digits = [](const Digits& digits) {
    std::vector<std::pair<Digit, std::int64_t>> found;
    std::int64_t radix = extent_of(digits);
    for (const Digit& digit : joined(digits)) {
      radix /= digit.size;
      if (digit.place != Place::slot) found.emplace_back(digit, radix);
    }
    return found;
  };
  return thread_digits(a) == thread_digits(b);
}

}  // namespace warploom
